package rbac_test

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/audit"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const confinePolicy = "karmada-bootstrap-confine-generator"

var modes = []rbac.Mode{rbac.None, rbac.Confined, rbac.Wildcard}

func TestARunThatNamesNoModeKeepsTheRecordedOne(t *testing.T) {
	t.Parallel()
	cp := tu.Shared(t)
	for _, mode := range modes {
		report := run(t, cp.Client, rbac.Generator(rbac.GeneratorOptions{Mode: mode, ClusterNamespace: "members"}))
		tu.Equal(t, strings.Contains(report.String(), "already issued gain these rights"), mode != rbac.None)
		report = run(t, cp.Client, generator(""))
		tu.Omits(t, report.String(), "created", "updated", "deleted", "warning")
		tu.Equal(t, tu.Must(audit.Recorded(t.Context(), cp.Client))(t).Mode, mode)
	}
	tu.Equal(t, slices.Sorted(maps.Keys(cp.Snapshot(t))), []string{
		"clusterrolebindings//" + generatorRole, "clusterroles//karmada-bootstrap:generator", "clusterroles//" + generatorRole,
		"configmaps/kube-system/karmada-bootstrap-generator", "namespaces//karmada-cluster", "namespaces//members",
		"validatingadmissionpolicies//" + confinePolicy, "validatingadmissionpolicybindings//" + confinePolicy,
	})
}

func TestADamagedRecordIsNeverTakenForWildcard(t *testing.T) {
	t.Parallel()
	cp := tu.Shared(t)
	run(t, cp.Client, generator(rbac.None))
	cp.Patch(t, tu.Named("ConfigMap", "kube-system", "karmada-bootstrap-generator"), "data: {generator: confimed}")
	report, err := workflow.Run(t.Context(), cp.Client, []workflow.Task{generator("")})
	tu.Fails(t, err, "damaged", "confimed", "name a mode")
	tu.Equal(t, report.Changed(), false)
	tu.Equal(t, run(t, cp.Client, generator(rbac.None)).Changed(), true)
}

func TestADeletedRecordWidensNothingUntilAsked(t *testing.T) {
	t.Parallel()
	cp := tu.Shared(t)
	record := tu.Named("ConfigMap", "kube-system", "karmada-bootstrap-generator")
	for _, mode := range modes {
		chosen := rbac.GeneratorOptions{Mode: mode, ClusterNamespace: "members"}
		run(t, cp.Client, rbac.Generator(chosen))
		for _, named := range []rbac.GeneratorOptions{{}, {ClusterNamespace: "members"}, {TokenApprover: rbac.KarmadaApprover}} {
			// Nothing else was chosen with the default mode, so naming the namespace loses nothing.
			if mode == rbac.Confined && named.ClusterNamespace != "" {
				continue
			}
			cp.Delete(t, record)
			_, err := workflow.Run(t.Context(), cp.Client, []workflow.Task{rbac.Generator(named)})
			tu.Fails(t, err, "has lost; name a mode")
			tu.Equal(t, holding(t, cp), mode)
			run(t, cp.Client, rbac.Generator(chosen))
		}
		cp.Delete(t, record)
		tu.Contains(t, run(t, cp.Client, generator(mode)).String(), "had lost clusterNamespace=members")
		tu.Equal(t, holding(t, cp), mode)
		tu.Equal(t, run(t, cp.Client, generator("")).Changed(), false)
	}

	run(t, cp.Client, generator(rbac.Confined))
	cp.Delete(t, record)
	tu.Must(workflow.Remove(t.Context(), cp.Client, []workflow.Task{generator("")}, workflow.All()))(t)
	tu.Equal(t, slices.Sorted(maps.Keys(cp.Snapshot(t))), []string{"namespaces//karmada-cluster", "namespaces//members"})
}

// holding returns what the generator can do at this moment: nothing, an agent's objects, or anything.
func holding(t *testing.T, cp *tu.ControlPlane) (mode rbac.Mode) {
	t.Helper()
	ctx, api := t.Context(), cp.Client.RbacV1()
	// The aggregation controller and the authorizer may each be a moment behind the last write.
	tu.Eventually(t, func() error {
		role, roleErr := api.ClusterRoles().Get(ctx, generatorRole, metav1.GetOptions{})
		_, bindingErr := api.ClusterRoleBindings().Get(ctx, generatorRole, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(roleErr) || apierrors.IsNotFound(bindingErr) || len(role.Rules[0].Resources) == 0:
			mode = rbac.None
			return nil
		case role.Rules[0].Verbs[0] == "*":
			mode = rbac.Wildcard
			return nil
		}
		mode = rbac.Confined
		tu.Must(cp.Client.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().Get(ctx, confinePolicy, metav1.GetOptions{}))(t)
		err := createWideRole(t, cp.As(t, tu.Generator))
		if err == nil && !holdsWildcard(t, cp) {
			// Only a wildcard that the authorizer had until just now can excuse this.
			tu.Fails(t, createWideRole(t, cp.As(t, tu.Generator)))
		}
		if err == nil || !strings.Contains(err.Error(), confinePolicy) {
			return errors.Join(errors.New("the policy has not refused a wide role"), err)
		}
		return nil
	})
	return mode
}

func holdsWildcard(t *testing.T, cp *tu.ControlPlane) bool {
	_, err := tu.Client(t, cp.As(t, tu.Generator)).CoreV1().Secrets("default").List(t.Context(), metav1.ListOptions{})
	return err == nil
}

// createWideRole tries, in a dry run, what would make the generator an admin.
func createWideRole(t *testing.T, generator *rest.Config) error {
	wide := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "wide"}, Rules: []rbacv1.PolicyRule{{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"*"}}}}
	_, err := tu.Client(t, generator).RbacV1().ClusterRoles().Create(t.Context(), wide, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}

func TestTheWildcardWorksBesideThePolicyThatStays(t *testing.T) {
	tu.Versioned(t)
	t.Parallel()
	cp, config := confined(t)
	run(t, cp.Client, generator(rbac.Wildcard))
	tu.Eventually(t, func() error { return createWideRole(t, config) })
	// The policy has been in force all along, so confining again needs no probe.
	var traffic tu.Traffic
	run(t, traffic.Client(t, cp.Admin()), generator(rbac.Confined))
	tu.Equal(t, traffic.Take().Count("ask"), 0)
	tu.Equal(t, holding(t, cp), rbac.Confined)
}

func TestTwoReplicasNeverLetTheGeneratorOut(t *testing.T) {
	t.Parallel()
	changeOnTwoReplicas(t, []rbac.Mode{rbac.Confined})
}

// Each round has a new policy: a first install, and then one that none has only just made.
func TestLongTwoReplicasNeverLetTheGeneratorOut(t *testing.T) {
	tu.Long(t)
	none, confined := rbac.None, rbac.Confined
	changeOnTwoReplicas(t, [][]rbac.Mode{{confined}, {none, confined}, {confined}, {none, confined, none, confined}}...)
}

func changeOnTwoReplicas(t *testing.T, rounds ...[]rbac.Mode) {
	cp := tu.Start(t, tu.Options{})
	ctx, stop := context.WithCancel(t.Context())
	var trying sync.WaitGroup
	for _, server := range []string{cp.Server, cp.StartReplica(t)} {
		config := cp.As(t, tu.Generator, rbac.AgentGroup)
		config.Host = server
		trying.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
				if createWideRole(t, config) == nil {
					t.Errorf("the generator could create a wildcard role on %s", server)
					return
				}
			}
		})
	}
	defer trying.Wait()
	defer stop()
	for _, round := range rounds {
		for _, mode := range round {
			run(t, cp.Client, generator(mode))
		}
		tu.Equal(t, holding(t, cp), rbac.Confined)
		tu.Must(workflow.Remove(t.Context(), cp.Client, []workflow.Task{generator("")}))(t)
		// Both replicas drop the deleted policy within a second.
		time.Sleep(1300 * time.Millisecond)
	}
}

func TestAChangeOfModeCutOffAfterAnyWriteIsSafe(t *testing.T) {
	t.Parallel()
	cutOffAfterEachWrite(t, rbac.Wildcard, rbac.Confined)
}

func TestLongEveryChangeOfModeCutOffAfterAnyWriteIsSafe(t *testing.T) {
	tu.Long(t)
	cutOffAfterEachWrite(t, modes...)
}

func cutOffAfterEachWrite(t *testing.T, modes ...rbac.Mode) {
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
						left--
						if left == 0 {
							cancel()
						}
					}
					return response, err
				}}
				_, err := workflow.Run(ctx, traffic.Client(t, cp.Admin()), []workflow.Task{generator(to)})
				cancel()
				finished = left > 0
				if finished {
					tu.Check(t, err)
					tu.Equal(t, holding(t, cp), to)
				} else if now := holding(t, cp); now != from && now != to {
					t.Fatalf("%s to %s, cut off after %d writes: the generator is %s", from, to, writes, now)
				}

				run(t, cp.Client, generator(""))
				recorded := tu.Must(audit.Recorded(t.Context(), cp.Client))(t).Mode
				tu.Equal(t, holding(t, cp), recorded)
				tu.Contains(t, string(from+" "+to), string(recorded))
			}
		}
	}
}

func TestADryRunPredictsEachChangeOfMode(t *testing.T) {
	t.Parallel()
	cp := tu.Shared(t)
	for _, mode := range []rbac.Mode{rbac.Wildcard, rbac.Confined, rbac.None, rbac.Confined, rbac.Wildcard, rbac.None, rbac.Wildcard} {
		var traffic tu.Traffic
		dry := tu.Must(workflow.Run(t.Context(), traffic.Client(t, cp.Admin()), []workflow.Task{generator(mode)}, workflow.DryRun()))(t)
		tu.Equal(t, traffic.Take().Writes(), 0)
		// The revision in a stamp is random, and the aggregation controller may be first with a role's rules.
		tu.Equal(t, dry.Entries, run(t, cp.Client, generator(mode)).Entries, cmpopts.IgnoreFields(workflow.Entry{}, "Diff"))
	}
}

func TestAWeakenedPolicyIsRepairedBeforeTheGeneratorIsBoundAgain(t *testing.T) {
	t.Parallel()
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
	t.Parallel()
	cp, _ := confined(t)
	extra := rbac.Grant("extra", rbacv1.Subject{Kind: "Group", Name: rbac.AgentGroup}, []workflow.Permission{{Verb: "escalate", Group: rbacv1.GroupName, Resource: "clusterroles"}})
	run(t, cp.Client, extra, rbac.WaitInForce(time.Minute, extra))
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	_, err := workflow.Remove(ctx, cp.Client, []workflow.Task{generator("")})
	tu.Fails(t, err, "may still escalate")
	tu.Must(cp.Client.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().Get(t.Context(), confinePolicy, metav1.GetOptions{}))(t)
	// A plain run takes over from the removal that failed.
	run(t, cp.Client, generator(""))
	tu.Equal(t, holding(t, cp), rbac.Confined)
}

func TestRemoveKeepsThePoliciesOfAGeneratorThatItKeeps(t *testing.T) {
	t.Parallel()
	cp := tu.Shared(t)
	cp.Create(t, tu.BootstrapObjects(t, tu.AsChart, "", nil)[8])
	run(t, cp.Client, generator(rbac.Confined))
	cp.Patch(t, tu.Named("ClusterRoleBinding", "", generatorRole), "metadata: {labels: null}")
	tu.Contains(t, tu.Must(workflow.Remove(t.Context(), cp.Client, []workflow.Task{generator("")}))(t).String(), confinePolicy+" kept (another installer's generator depends on it)")
	tu.Equal(t, holding(t, cp), rbac.Confined)

	// A binding of ours goes, and the choice stays with the role.
	cp.Delete(t, tu.Named("ClusterRoleBinding", "", generatorRole))
	run(t, cp.Client, generator(rbac.None))
	tu.Contains(t, tu.Must(workflow.Remove(t.Context(), cp.Client, []workflow.Task{generator("")}))(t).String(), "Binding "+generatorRole+" deleted")
	run(t, cp.Client, generator(""))
	tu.Equal(t, holding(t, cp), rbac.None)
}

func TestATakenOverWildcardIsNotCalledConfined(t *testing.T) {
	t.Parallel()
	cp := tu.Shared(t)
	run(t, cp.Client, generator(rbac.Wildcard))
	cp.Patch(t, tu.Named("ClusterRole", "", generatorRole), `metadata: {annotations: {rbac.authorization.kubernetes.io/autoupdate: "false"}}`)
	_, err := workflow.Run(t.Context(), cp.Client, []workflow.Task{generator(rbac.Confined)})
	tu.Fails(t, err, "remove that annotation")
	tu.Equal(t, holding(t, cp), rbac.Wildcard)
}

func TestConfinedNeverFallsBack(t *testing.T) {
	t.Parallel()
	cp := tu.Start(t, tu.Options{NoControllers: true, NotKarmada: true, APIServerFlags: []string{
		"--disable-admission-plugins=ValidatingAdmissionPolicy",
		"--runtime-config=admissionregistration.k8s.io/v1/validatingadmissionpolicies=false,admissionregistration.k8s.io/v1/validatingadmissionpolicybindings=false",
	}})
	for _, task := range []workflow.Task{generator(""), rbac.RestrictAgents(rbac.RestrictOptions{})} {
		report, err := workflow.Run(t.Context(), cp.Client, []workflow.Task{task})
		tu.Fails(t, err, rbac.ErrNoPolicies.Error())
		tu.Equal(t, report.Changed(), false)
	}
	run(t, cp.Client, generator(rbac.Wildcard), generator(rbac.None), rbac.RestrictAgents(rbac.RestrictOptions{On: new(bool)}))

	cp.RestartAPIServer(t, "--disable-admission-plugins=ValidatingAdmissionPolicy")
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	_, err := workflow.Run(ctx, cp.Client, []workflow.Task{generator(rbac.Confined)})
	tu.Fails(t, err, "not in force", "plugin")
	tu.Equal(t, holding(t, cp), rbac.None)

	// A policy that was never in force must not pass for one on the next run.
	restrict := []workflow.Task{rbac.RestrictAgents(rbac.RestrictOptions{On: ptr.To(true)})}
	_, err = workflow.Run(t.Context(), cp.Client, restrict)
	tu.Fails(t, err, "not in force")
	tu.Contains(t, tu.Must(workflow.Run(t.Context(), cp.Client, restrict, workflow.DryRun()))(t).String(), "restrict-agents created")
}

func TestEachModeWorksOnAFakeWithNothingSet(t *testing.T) {
	t.Parallel()
	for _, client := range []*fake.Clientset{fake.NewClientset(), fake.NewSimpleClientset()} {
		for _, mode := range []rbac.Mode{"", rbac.None, rbac.Confined, rbac.Wildcard, rbac.Confined} {
			tu.Equal(t, run(t, client, generator(mode)).Changed(), true)
			tu.Equal(t, run(t, client, generator("")).Changed(), false)
		}
		tu.Equal(t, tu.Must(audit.Generator(t.Context(), client, rbac.GeneratorOptions{}))(t), nil)
		tu.Contains(t, tu.Must(workflow.Remove(t.Context(), client, []workflow.Task{generator("")}))(t).String(), "Policy "+confinePolicy+" deleted")
	}
}
