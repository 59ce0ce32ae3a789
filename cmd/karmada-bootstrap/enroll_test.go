package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
)

func TestEnrollOneMember(t *testing.T) {
	invitable(t, "")
	_, onMember, _ := newMember(t)
	enroll := "enroll a --member-kubeconfig " + tu.Flag(onMember, "--kubeconfig")
	tu.Contains(t, call(t, 2, enroll).stderr, "hint: pass --agent-image")
	tu.Contains(t, call(t, 1, "enroll a").stderr, "hint: pass --member-kubeconfig")
	got := call(t, 0, enroll+deployImage+" --dry-run")
	tu.Contains(t, got.stdout, "a certificate would be issued", "on the control plane, for a:\n  Namespace", "on a:\n  Namespace karmada-system created")
	tu.Contains(t, got.stderr, "nothing was written")

	got = call(t, 0, enroll+deployImage)
	tu.Contains(t, got.stderr, "a: cluster a is Ready")
	tu.Contains(t, squeezed(got.stdout), "Deployment karmada-system/karmada-agent created", "a enrolled registry.example/karmada-agent:v1.18.0", "(in 364d)")
	got = call(t, 0, enroll)
	tu.Equal(t, []int{strings.Count(got.stdout, "\n"), len(got.stderr)}, []int{2, 0})
	tu.Equal(t, decode[[]enrolled](t, call(t, 0, enroll+" -o json").stdout)[0].Result, "unchanged")
	tu.Contains(t, squeezed(call(t, 0, "agent list -o wide").stdout), "IMAGE ENDPOINT", "(in 364d)", "registry.example/karmada-agent:v1.18.0 https://127.0.0.1:")

	_, onOther, _ := newMember(t)
	tu.Contains(t, call(t, 1, "enroll a --member-kubeconfig "+tu.Flag(onOther, "--kubeconfig")+deployImage).stderr, "the name is taken", "pass --rejoin")
	for line, want := range map[string]string{
		"enroll": "no cluster is named", "enroll a --all": "takes no names", "enroll --all --rejoin": "rejoin", "enroll A": `cluster name "A"`, enroll + " b": "a cluster has one name",
		enroll + " --member-context typo": `context "typo"`, "enroll a --endpoint http://a": "not https", "enroll a b --cluster-api-endpoint https://a.example": "the address of another",
	} {
		tu.Contains(t, call(t, 2, line).stderr, want)
	}
}

func TestOneTableServesEnrollAndInvite(t *testing.T) {
	invitable(t, "--generator none")
	dir, clusters := t.TempDir(), map[string]*bootstraptest.Server{}
	for _, name := range []string{"a", "b"} {
		clusters[name], _, _ = newMember(t)
		tu.Check(t, os.WriteFile(filepath.Join(dir, name+".config"), tu.Kubeconfig(t, clusters[name].Config()), 0o600))
	}
	table := filepath.Join(dir, "fleet.csv")
	tu.Check(t, os.WriteFile(table, []byte("\ufeffName;Kubeconfig;Context;Cluster zones;agent-arg;Agent_Arg;Owner\r\n"+
		"a;a.config;karmada;\"z1, z2\";\"--v=4\r\n--x=$(y)\";--z;me\r\nb;b.config;;;;;\r\n"), 0o600))
	flags := " --from-file " + table + " --cluster-zones z0 --agent-arg --v=1" + deployImage

	lines := strings.Split(call(t, 0, "invite --deploy"+flags).stdout, "\n")
	tu.Contains(t, lines[0], "--cluster-name a ", "--cluster-zones z1,z2 --agent-arg '--v=4' --agent-arg '--x=$(y)' --agent-arg --z")
	tu.Contains(t, lines[1], "--cluster-name b ", "--cluster-zones z0 --agent-arg '--v=1'")
	tu.Contains(t, call(t, 2, "invite --from-file "+table).stderr, "the column cluster-zones needs --deploy")

	got := call(t, 0, "enroll"+flags)
	tu.Contains(t, got.stderr, `["Owner"]`, "(2 of 2)")
	tu.Contains(t, squeezed(got.stdout), "a enrolled", "b enrolled")
	for name, want := range map[string][]string{"a": {"z1", "z2"}, "b": {"z0"}} {
		tu.Equal(t, tu.Must(member.Read(t.Context(), clusters[name], ""))(t).Options.Zones, want)
	}
	tu.Contains(t, call(t, 0, "agent add --from-file "+table).stderr, "were not read")
	tu.Contains(t, callWith(t, "name,agent-limits\na,\nb,lots", 2, "enroll --from-file -").stderr, "cluster b: --agent-limits")
}

func TestAFleetMovesAndThoseOutOfReachAreToldHow(t *testing.T) {
	cp := invitable(t, "--generator none")
	inBackground(t, "approve --watch")
	near, onNear, _ := newMember(t)
	_, onFar, _ := newMember(t)
	call(t, 0, "enroll near --member-kubeconfig "+tu.Flag(onNear, "--kubeconfig")+deployImage)
	// Its record comes from its CSR alone.
	call(t, 0, invitedLine(t, "far --deploy"+deployImage)+onFar)
	proxied := " --kubeconfig " + tu.File(t, "config", tu.Kubeconfig(t, tu.WithClusterProxy(t, cp.Config(), map[string]*rest.Config{"near": near.Config()})))
	// lagging returns the members of which a doctor says the phrase.
	lagging := func(flags, phrase string) (names []string) {
		for _, f := range decode[doctor.Report](t, call(t, 0, "doctor -o json --timeout 30s"+flags).stdout).Findings {
			if f.Status == doctor.Warn && strings.Contains(f.Cause, phrase) {
				names = append(names, f.Cluster)
			}
		}
		return names
	}
	const moved, rotated = "the published endpoint is", "lacks a CA"
	tu.Equal(t, lagging("", "its agent"), nil)

	next := tu.NewBalancer(t, cp.Info.Server).URL
	call(t, 0, "init --endpoint "+next+" --ca-file "+tu.File(t, "both.crt", string(cp.Info.CA)+string(tu.NewCA(t).Cert)))
	for _, phrase := range []string{moved, rotated} {
		tu.Equal(t, lagging("", phrase), []string{"far", "near"})
		tu.Equal(t, lagging(" --member --wait 1m"+onFar, phrase), []string{"far"})
	}
	tu.Contains(t, call(t, 0, "member renew --dry-run"+onFar).stderr, "now publishes "+next)

	got := call(t, 1, "enroll --all --agent-image agent:v1.18.1"+proxied)
	command := fmt.Sprintf("karmada-bootstrap member renew --endpoint %s && karmada-bootstrap member deploy --agent-image agent:v1.18.1", next)
	tu.Contains(t, squeezed(got.stdout), "far unreachable - - "+command, "near updated agent:v1.18.1")
	for line := range strings.SplitSeq(strings.ReplaceAll(command, "karmada-bootstrap", ""), "&&") {
		call(t, 0, line+onFar)
	}
	tu.Equal(t, lagging(" --member --wait 1m"+onFar, "the agent"), nil)
	tu.Eventually(t, func() error {
		if names := lagging("", "its agent"); names != nil {
			return fmt.Errorf("%q still lag", names)
		}
		return nil
	})

	// An address that is not the published one is the member's own, also after a renewal.
	call(t, 0, "member renew --endpoint "+cp.Info.Server+onFar)
	tu.Omits(t, call(t, 0, "member renew"+onFar).stderr, "now publishes")
	tu.Equal(t, lagging(" --member --wait 1m"+onFar, moved), nil)
}
