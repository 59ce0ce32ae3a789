package test

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

func TestWithKarmadaAFleetIsKeptByEnroll(t *testing.T) {
	s := newSite(t)
	first, second := tu.NewBalancer(t, s.karmada.Server), tu.NewBalancer(t, s.karmada.Server)
	s.admin("init --generator none --endpoint " + first.URL)
	tu.Contains(t, s.admin("enroll member1 --member-kubeconfig "+s.member.Kubeconfig+agentImage), "enrolled")
	s.works("member1")
	tu.Contains(t, s.admin("enroll --all"), "unchanged")

	t.Log("The fleet is upgraded, and an agent that exits is put back.")
	tu.Contains(t, s.admin("enroll --all --agent-image docker.io/karmada/karmada-agent:v1.18.1 --cluster-region north"), "updated")
	tu.Equal(t, s.read().Options.Image, "docker.io/karmada/karmada-agent:v1.18.1")
	_, output := s.sh(s.karmada.Kubeconfig, 1, "karmada-bootstrap enroll --all --cluster-region south --agent-arg --no-such-flag --wait 5s")
	tu.Contains(t, output, "unknown flag", "reverted")
	s.works("member1")

	t.Log("The control plane moves.")
	s.admin("init --endpoint " + second.URL)
	tu.Contains(t, s.admin("doctor"), "enroll member1")
	s.admin("enroll --all")
	first.Set("https://127.0.0.1:1")
	tu.Equal(t, s.read().Credentials.Server, second.URL)
	s.works("member1")
	s.wasNeverRefused()

	t.Log("The CA is rotated.")
	old, next := s.karmada.CA, tu.NewCA(t)
	s.karmada.SetPKI(t, tu.PKI{Serving: old, Signer: next, Clients: []tu.KeyPair{old, next}})
	s.admin("init --ca-file " + tu.File(t, "both.crt", slices.Concat(old.Cert, next.Cert)))
	s.admin("enroll --all")
	s.karmada.SetPKI(t, tu.PKI{Serving: next, Signer: next, Clients: []tu.KeyPair{next}})
	s.admin("init --ca-file " + tu.File(t, "new.crt", next.Cert))
	s.works("member1")
	s.admin("enroll --all")
	tu.Equal(t, s.read().Credentials.CA, next.Cert)
	s.works("member1")

	t.Log("An agent keeps an endpoint of its own when it renews by itself.")
	before := s.read().Credentials.Certificate
	s.admin("enroll member1 --endpoint " + s.karmada.Server + " --agent-arg --cert-rotation-remaining-time-threshold=1")
	tu.Eventually(t, func() error {
		if bytes.Equal(s.read().Credentials.Certificate, before) {
			return errors.New("the agent has not renewed")
		}
		return nil
	})
	tu.Equal(t, s.read().Credentials.OwnEndpoint, true)

	t.Log("The member is rebuilt, and declared on a host cluster.")
	s.buildMember()
	host := tu.SharedWith(t, tu.Options{NotKarmada: true, NoControllers: true})
	members := tu.NewMembers(t, host.Admin())
	_, metrics := startController(t, s.karmada.Kubeconfig, "--members", "--watch-namespace=default", "--host-kubeconfig="+host.Kubeconfig)
	members.SetKubeconfig(t, "member1", s.member.Admin())
	host.Kubectl(t, documentedMember(t), "apply", "-n", "default", "-f", "-")
	host.Kubectl(t, "", "patch", "member", "member1", "--type=merge", "-p", `{"spec": {"rejoin": true}}`)
	host.Kubectl(t, "", "wait", "member/member1", "--for=condition=Ready", "--timeout=3m")
	s.works("member1")
	tu.Eventually(t, func() error { return s.workload("web-1") })
	tu.AwaitPage(t, metrics, `member_ready{control_plane="",member="member1"} 1`, "member_heartbeat_age_seconds{", "member_certificate_expiry_timestamp_seconds{")
	s.wasNeverRefused()
}
