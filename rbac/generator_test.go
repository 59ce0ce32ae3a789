package rbac_test

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/fake"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

var modes = []rbac.Mode{rbac.None, rbac.Confined, rbac.Wildcard}

func TestARunThatNamesNoModeKeepsTheRecordedOne(t *testing.T) {
	cp := tu.Shared(t)
	for _, mode := range modes {
		report := run(t, cp.Client, rbac.Generator(rbac.GeneratorOptions{Mode: mode, ClusterNamespace: "members"}))
		tu.Equal(t, strings.Contains(report.String(), "already issued gain these rights"), mode != rbac.None)
		report = run(t, cp.Client, generator(""))
		tu.Omits(t, report.String(), "created", "updated", "deleted", "warning")
		tu.Equal(t, tu.Must(rbac.RecordedGenerator(t.Context(), cp.Client))(t).Mode, mode)
	}
	tu.Equal(t, slices.Sorted(maps.Keys(cp.Snapshot(t))), []string{
		"clusterrolebindings//" + generatorRole, "clusterroles//" + generatorRole, "configmaps/kube-system/karmada-bootstrap-generator",
		"namespaces//karmada-cluster", "namespaces//members",
	})
}

func TestADamagedRecordIsNeverTakenForWildcard(t *testing.T) {
	cp := tu.Shared(t)
	run(t, cp.Client, generator(rbac.None))
	cp.Patch(t, tu.Named("ConfigMap", "kube-system", "karmada-bootstrap-generator"), "data: {mode: confimed}")
	report, err := workflow.Run(t.Context(), cp.Client, []workflow.Task{generator("")})
	tu.Fails(t, err, "damaged", "confimed", "name a mode")
	tu.Equal(t, report.Changed(), false)
	tu.Equal(t, run(t, cp.Client, generator(rbac.None)).Changed(), true)
}

func TestADeletedRecordWidensNothingUntilAsked(t *testing.T) {
	cp := tu.Shared(t)
	record := tu.Named("ConfigMap", "kube-system", "karmada-bootstrap-generator")
	for _, mode := range []rbac.Mode{rbac.None, rbac.Confined} {
		want := rbac.GeneratorOptions{Mode: mode, ClusterNamespace: "members"}
		run(t, cp.Client, rbac.Generator(want))
		for _, named := range []rbac.GeneratorOptions{{}, {Mode: mode}, {ClusterNamespace: "members"}} {
			cp.Delete(t, record)
			tu.Contains(t, run(t, cp.Client, rbac.Generator(named)).String(), "had lost the choice")
			tu.Equal(t, holding(t, cp), mode)
			tu.Equal(t, tu.Must(rbac.RecordedGenerator(t.Context(), cp.Client))(t), want)
		}
	}

	// The first stored format has no stamp to go by.
	cp.Delete(t, record)
	cp.Patch(t, tu.Named("ClusterRole", "", generatorRole), "metadata: {annotations: null}")
	for _, named := range []rbac.GeneratorOptions{{}, {ClusterNamespace: "members"}} {
		_, err := workflow.Run(t.Context(), cp.Client, []workflow.Task{rbac.Generator(named)})
		tu.Fails(t, err, "is missing; name a mode")
	}
	tu.Equal(t, holding(t, cp), rbac.Confined)
	tu.Contains(t, run(t, cp.Client, generator(rbac.Wildcard)).String(), "is widened")
	tu.Equal(t, holding(t, cp), rbac.Wildcard)

	run(t, cp.Client, generator(rbac.Confined))
	cp.Delete(t, record)
	tu.Must(workflow.Remove(t.Context(), cp.Client, []workflow.Task{generator("")}, workflow.All()))(t)
	tu.Equal(t, slices.Sorted(maps.Keys(cp.Snapshot(t))), []string{"namespaces//karmada-cluster", "namespaces//members"})
}

// holding returns what the generator can do at this moment: nothing, an agent's objects, or anything.
func holding(t *testing.T, cp *tu.ControlPlane) rbac.Mode {
	ctx, api := t.Context(), cp.Client.RbacV1()
	role, roleErr := api.ClusterRoles().Get(ctx, generatorRole, metav1.GetOptions{})
	_, bindingErr := api.ClusterRoleBindings().Get(ctx, generatorRole, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(roleErr) || apierrors.IsNotFound(bindingErr) || len(role.Rules) == 0:
		return rbac.None
	case role.Rules[0].Verbs[0] == "*":
		return rbac.Wildcard
	}
	// As an admin by group, so that only admission can refuse.
	_, err := tu.Client(t, cp.As(t, tu.Generator, "system:masters")).RbacV1().ClusterRoles().Create(ctx,
		&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "wide"}}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	tu.Fails(t, err, "confine-generator")
	tu.Must(cp.Client.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().Get(ctx, "karmada-bootstrap-confine-generator", metav1.GetOptions{}))(t)
	return rbac.Confined
}

func TestAChangeOfModeCutOffAfterAnyWriteIsSafe(t *testing.T) {
	cp := tu.Shared(t)
	for _, from := range modes {
		for _, to := range slices.DeleteFunc(slices.Clone(modes), func(m rbac.Mode) bool { return m == from }) {
			for writes, finished := 1, false; !finished; writes++ {
				run(t, cp.Client, generator(from))
				ctx, cancel := context.WithCancel(t.Context())
				left := writes
				traffic := tu.Traffic{Fault: func(_ int, r *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
					response, err := send()
					if tu.Verb(r) != "ask" && r.Method != http.MethodGet {
						if left--; left == 0 {
							cancel()
						}
					}
					return response, err
				}}
				_, err := workflow.Run(ctx, traffic.Client(t, cp.Admin()), []workflow.Task{generator(to)})
				cancel()
				if finished = left > 0; finished {
					tu.Check(t, err)
					tu.Equal(t, holding(t, cp), to)
				} else if now := holding(t, cp); now != from && now != to && now != rbac.None {
					t.Fatalf("%s to %s, cut off after %d writes: the generator is %s", from, to, writes, now)
				}

				run(t, cp.Client, generator(""))
				recorded := tu.Must(rbac.RecordedGenerator(t.Context(), cp.Client))(t).Mode
				tu.Equal(t, holding(t, cp), recorded)
				tu.Contains(t, string(from+" "+to), string(recorded))
			}
		}
	}
}

func TestADryRunPredictsEachChangeOfMode(t *testing.T) {
	cp := tu.Shared(t)
	for _, mode := range []rbac.Mode{rbac.Wildcard, rbac.Confined, rbac.None, rbac.Confined, rbac.Wildcard, rbac.None, rbac.Wildcard} {
		var traffic tu.Traffic
		dry := tu.Must(workflow.Run(t.Context(), traffic.Client(t, cp.Admin()), []workflow.Task{generator(mode)}, workflow.DryRun()))(t)
		tu.Equal(t, traffic.Take().Writes(), 0)
		// A role that is emptied on the way shows other diffs in between.
		tu.Equal(t, dry.Entries, run(t, cp.Client, generator(mode)).Entries, cmpopts.IgnoreFields(workflow.Entry{}, "Diff"))
	}
}

func TestAWeakenedPolicyIsRepairedBeforeTheGeneratorIsBoundAgain(t *testing.T) {
	cp, _ := confined(t)
	policies := cp.Client.AdmissionregistrationV1().ValidatingAdmissionPolicies()
	policy := tu.Must(policies.Get(t.Context(), "karmada-bootstrap-confine-generator", metav1.GetOptions{}))(t)
	policy.Spec.Validations = policy.Spec.Validations[:1]
	tu.Must(policies.Update(t.Context(), policy, metav1.UpdateOptions{}))(t)
	tu.Eventually(t, func() error {
		return tu.Create(t, tu.Must(dynamic.NewForConfig(cp.As(t, tu.Generator)))(t), tu.Named("Namespace", "", "proof-of-the-hole"))
	})
	run(t, cp.Client, generator(""))
	tu.Equal(t, holding(t, cp), rbac.Confined)
}

func TestThePolicyStaysWhileAnotherBindingGrantsEscalate(t *testing.T) {
	cp, _ := confined(t)
	extra := rbac.Grant("extra", rbacv1.Subject{Kind: "Group", Name: rbac.AgentGroup}, []workflow.Permission{{Verb: "escalate", Group: rbacv1.GroupName, Resource: "clusterroles"}})
	run(t, cp.Client, extra, rbac.WaitInForce(time.Minute, extra))
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	_, err := workflow.Run(ctx, cp.Client, []workflow.Task{generator(rbac.None)})
	tu.Fails(t, err, "may still escalate")
	tu.Equal(t, len(tu.Must(cp.Client.AdmissionregistrationV1().ValidatingAdmissionPolicies().List(t.Context(), metav1.ListOptions{}))(t).Items), 2)
}

func TestRemoveKeepsThePoliciesOfAGeneratorThatItKeeps(t *testing.T) {
	cp := tu.Shared(t)
	cp.Create(t, tu.BootstrapObjects(t, tu.AsChart, "", nil)[8])
	run(t, cp.Client, generator(rbac.Confined))
	cp.Patch(t, tu.Named("ClusterRoleBinding", "", generatorRole), "metadata: {labels: null}")
	tu.Contains(t, tu.Must(workflow.Remove(t.Context(), cp.Client, []workflow.Task{generator("")}))(t).String(), "stay too")
	tu.Equal(t, holding(t, cp), rbac.Confined)
}

func TestATakenOverWildcardIsNotCalledConfined(t *testing.T) {
	cp := tu.Shared(t)
	run(t, cp.Client, generator(rbac.Wildcard))
	cp.Patch(t, tu.Named("ClusterRole", "", generatorRole), `metadata: {annotations: {rbac.authorization.kubernetes.io/autoupdate: "false"}}`)
	_, err := workflow.Run(t.Context(), cp.Client, []workflow.Task{generator(rbac.Confined)})
	tu.Fails(t, err, "remove that annotation")
	tu.Equal(t, holding(t, cp), rbac.None)
}

func TestConfinedNeverFallsBack(t *testing.T) {
	cp := tu.Start(t, tu.Options{NoControllers: true, NotKarmada: true, APIServerFlags: []string{
		"--disable-admission-plugins=ValidatingAdmissionPolicy",
		"--runtime-config=admissionregistration.k8s.io/v1/validatingadmissionpolicies=false,admissionregistration.k8s.io/v1/validatingadmissionpolicybindings=false",
	}})
	report, err := workflow.Run(t.Context(), cp.Client, []workflow.Task{generator(rbac.Confined)})
	tu.Fails(t, err, "needs admission policies")
	tu.Equal(t, report.Changed(), false)
	run(t, cp.Client, generator(rbac.None))

	cp.RestartAPIServer(t, "--disable-admission-plugins=ValidatingAdmissionPolicy")
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	_, err = workflow.Run(ctx, cp.Client, []workflow.Task{generator(rbac.Confined)})
	tu.Fails(t, err, "not in force", "plugin")
	tu.Equal(t, holding(t, cp), rbac.None)
}

func TestOnAFakeOnlyConfinedNeedsTelling(t *testing.T) {
	client := fake.NewClientset()
	for range 3 {
		run(t, client, generator(rbac.None))
	}
	run(t, client, generator(rbac.Wildcard))
	_, err := workflow.Run(t.Context(), client, []workflow.Task{generator(rbac.Confined)})
	tu.Fails(t, err, "AssumeInForce")
}
