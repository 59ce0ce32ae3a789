package test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// drift damages one object at random, and returns what other people's data must survive on it.
func drift(t *testing.T, cp *tu.ControlPlane, random *mathrand.Rand, obj *unstructured.Unstructured) *unstructured.Unstructured {
	kind := obj.GetKind()
	theirs := []string{"{}", "metadata: {labels: {theirs: stays}}", "metadata: {annotations: {theirs: stays}}"}
	var damage []string
	switch {
	case kind == "Namespace":
		damage = []string{"metadata: {labels: {karmada.io/system: null}}"}
	case kind == "ConfigMap":
		theirs = append(theirs, "data: {theirs: stays}")
		damage = []string{"data: {kubeconfig: null}", "data: {kubeconfig: '{{'}"}
	case strings.HasPrefix(kind, "ValidatingAdmissionPolicy"):
		// A change to what a policy does takes a run seconds, and has tests of its own.
		want := tu.Patched(t, obj, theirs[random.IntN(len(theirs))])
		cp.Patch(t, obj, "metadata: {labels: {theirs: null}, annotations: {theirs: null}}")
		cp.Patch(t, obj, string(tu.Must(want.MarshalJSON())(t)))
		cp.Patch(t, obj, "metadata: {labels: {team: null}}")
		return want
	case strings.HasSuffix(kind, "Role"):
		damage = []string{"rules: null", `rules: [{apiGroups: [""], resources: [secrets], verbs: ["*"]}]`}
	default:
		damage = []string{"subjects: null", "subjects: [{kind: Group, name: guests}]", "roleRef: {kind: ClusterRole, name: view}"}
	}
	damage = append(damage, "{}", "metadata: {labels: {team: null}}")

	want := tu.Patched(t, obj, theirs[random.IntN(len(theirs))])
	patch := damage[random.IntN(len(damage))]
	if kind == "Namespace" {
		cp.Patch(t, obj, string(tu.Must(want.MarshalJSON())(t)))
		cp.Patch(t, obj, patch)
		return want
	}
	cp.Delete(t, obj)
	if random.IntN(5) == 0 {
		return obj
	}
	cp.Create(t, tu.Patched(t, want, patch))
	return want
}

func TestFromADriftedStateOneRunConverges(t *testing.T) { convergesFromDrift(t, 6) }

func TestLongFromAnyDriftedStateOneRunConverges(t *testing.T) {
	tu.Long(t)
	convergesFromDrift(t, 40)
}

func convergesFromDrift(t *testing.T, rounds uint64) {
	t.Parallel()
	cp := tu.Shared(t)
	// The signer would write between the dry run and the real one.
	cp.StopControllers()
	cfg := fullConfig(t, cp)
	cfg.Labels = map[string]string{"team": "a"}
	tu.Must(bootstrap.Ensure(t.Context(), cp.Client, cfg))(t)
	want, actions := settled(t, cp), map[workflow.Action]bool{}

	for seed := range rounds {
		random := mathrand.New(mathrand.NewPCG(seed, 0))
		for _, key := range slices.Sorted(maps.Keys(want)) {
			// The record of choices is what a run repairs the rest from. Its loss has tests of its own.
			// karmada-system is the installer's, and a run only makes it if it is missing.
			if random.IntN(3) == 0 && key != recordKey && key != "namespaces//karmada-system" {
				// What is deleted takes other people's data along, so each drift starts without any.
				clean := tu.Patched(t, want[key], "metadata: {labels: {theirs: null}, annotations: {theirs: null}}")
				if len(clean.GetAnnotations()) == 0 {
					clean.SetAnnotations(nil)
				}
				unstructured.RemoveNestedField(clean.Object, "data", "theirs")
				if clean.GetKind() == "Namespace" {
					clean = want[key]
				}
				want[key] = drift(t, cp, random, clean)
			}
		}
		token := tu.Named("Secret", "kube-system", "bootstrap-token-"+cfg.Tokens[0].Token.ID())
		cp.Patch(t, token, []string{"{}", "data: {expiration: null}", "stringData: {auth-extra-groups: x}", "data: {token-secret: null}"}[random.IntN(4)])

		var traffic tu.Traffic
		client := traffic.Client(t, cp.Admin())
		dry := tu.Must(bootstrap.Ensure(t.Context(), client, cfg, workflow.DryRun()))(t)
		tu.Equal(t, traffic.Take().Writes(), 0)
		report := tu.Must(bootstrap.Ensure(t.Context(), client, cfg))(t)
		tu.Equal(t, report.Entries, dry.Entries)
		tu.Equal(t, settled(t, cp), want)

		traffic.Take()
		tu.Equal(t, tu.Must(bootstrap.Ensure(t.Context(), client, cfg))(t).Changed(), false)
		tu.Equal(t, traffic.Take().Writes(), 0)
		for _, e := range report.Entries {
			actions[e.Action] = true
		}
	}
	tu.Equal(t, len(actions), 4)
}

func TestNoSecretReachesALogAnErrorAReportOrADiff(t *testing.T) {
	t.Parallel()
	cp := tu.Shared(t)
	cp.StartApprover(t)
	// From verbosity 8, client-go itself logs request bodies.
	logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.Verbosity(7), ktesting.BufferLogs(true)))
	ctx := klog.NewContext(t.Context(), logger)
	var seen strings.Builder
	// any, since everything that a caller could print is under test.
	show := func(values ...any) {
		for _, value := range values {
			fmt.Fprintf(&seen, "%v\n%+v\n%#v\n", value, value, value)
			_ = json.NewEncoder(&seen).Encode(value)
		}
	}

	cfg := fullConfig(t, cp)
	token := cfg.Tokens[0].Token
	cfg.Info.CA = slices.Concat(cp.CA.Key, cp.CA.Cert)
	show(cfg.Tokens)
	show(bootstrap.Ensure(ctx, flaky(1).Client(t, cp.Admin()), cfg))
	show(workflow.Run(ctx, cp.Client, bootstrap.WaitReady(token, time.Minute)))
	show(bootstrap.Render(&seen, cfg))
	show(bootstrap.Reconcile(ctx, cp.Client, cfg))
	show(tokens.List(ctx, cp.Client))
	show(cp.Snapshot(t)["configmaps/kube-public/cluster-info"], tu.Must(clusterinfo.Read(ctx, cp.Client))(t))
	creds := tu.Must(join.Run(ctx, join.Options{Endpoint: cp.Server, Token: token, CA: cfg.Info.CA, ClusterName: "a"}))(t)
	show(creds)
	show(workflow.Run(ctx, cp.Client, []workflow.Task{creds.SecretTask("default")}))
	invitation, report, err := invite.Create(ctx, cp.Client, invite.Options{Cluster: "d"})
	show(invitation, report, err)

	// Secrets in the wrong places, and every error path that holds one.
	leaked := cp.WithToken(token.Reveal())
	leaked.KeyData = cp.CA.Key
	cp.Patch(t, tu.Named("ConfigMap", "kube-public", "cluster-info"), "data: {kubeconfig: "+strconv.Quote(string(tu.Kubeconfig(t, leaked)))+"}")
	cp.Patch(t, tu.Named("Secret", "kube-system", "bootstrap-token-"+token.ID()), "data: {token-secret: null}")
	show(doctor.Run(ctx, doctor.Options{Admin: cp.Admin(), Token: token}))
	show(bootstrap.Ensure(ctx, cp.Client, cfg))
	show(bootstrap.Ensure(ctx, tu.Client(t, cp.WithToken(token.Reveal())), cfg))
	show(bootstrap.Ensure(ctx, cp.Client, bootstrap.Config{Info: clusterinfo.Info{Server: token.Reveal() + "@a", CA: cp.CA.Key}, Agents: []string{token.Reveal()}}))
	show(tokens.Parse(token.Reveal() + "!"))
	stored := tu.Must(tokens.List(ctx, cp.Client))(t)
	show(bootstrap.Remove(ctx, cp.Client, cfg))

	var secrets []string
	for _, s := range stored {
		secrets = append(secrets, s.Token.Reveal()[7:])
	}
	for _, key := range [][]byte{cp.CA.Key, tu.Must(clientcmd.RESTConfigFromKubeConfig(tu.Must(creds.Kubeconfig())(t)))(t).KeyData} {
		secrets = append(secrets, strings.Split(string(key), "\n")[1], string(key[:60]))
	}
	logs := logger.GetSink().(ktesting.Underlier).GetBuffer().String()
	tu.Contains(t, logs, "Changed an object", "Retrying a request")
	tu.Equal(t, len(secrets), 7)
	for _, secret := range secrets {
		tu.Omits(t, seen.String()+logs, secret, base64.StdEncoding.EncodeToString([]byte(secret))[:20], strings.Trim(fmt.Sprintf("%d", []byte(secret)), "[]"))
	}
}
