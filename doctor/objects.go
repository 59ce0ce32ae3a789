package doctor

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/audit"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/bulk"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// checkObjects fails on whatever a plain run of the recipe would change.
func (c *checker) checkObjects(ctx context.Context, f *findings) error {
	report, err := c.drift(ctx)
	for _, entry := range report.Entries {
		switch diff := strings.Join(entry.Diff, "; "); {
		case entry.Action == workflow.Created:
			f.fail(runInit, "%s is missing", entry.Ref)
		case entry.Action == workflow.Deleted:
			f.fail(runInit, "%s is left over from another choice", entry.Ref)
		case entry.Changed():
			f.fail(runInit, "%s has drifted; init would make: %s", entry.Ref, diff)
		case entry.Action == workflow.Kept && diff != "":
			f.warn("remove that annotation, and run "+runInit, "%s has drifted, and %s; init would make: %s", entry.Ref, entry.Note, diff)
		}
	}
	if errors.Is(err, rbac.ErrModeUnknown) {
		f.fail(runInit+" --generator MODE", "%v", err)
	} else if err != nil {
		return err
	}
	f.ok("the bootstrap objects are as they were chosen")
	return nil
}

// drift is a dry run of the recipe that names nothing. A task that fails hides no other: the error joins the failures.
func drift(ctx context.Context, client kubernetes.Interface) (workflow.Report, error) {
	var failures []error
	report, err := workflow.Run(ctx, client, []workflow.Task{workflow.Func("drift", func(ctx context.Context, step *workflow.Step) error {
		noAddress := false
		for _, task := range bootstrap.Tasks(bootstrap.Config{ClusterInfo: &clusterinfo.Options{}}) {
			if task.Name() == bootstrap.CheckServerTask {
				continue
			}
			if _, err := step.Run(ctx, []workflow.Task{task}); is(err, clusterinfo.ErrNoEndpoint, clusterinfo.ErrNoCA) {
				noAddress = true
			} else {
				failures = append(failures, err)
			}
		}
		if !noAddress {
			return nil
		}
		// The recipe has nothing to put in cluster-info, but init has its kubeconfig's address.
		entry := workflow.Entry{Ref: workflow.Ref{Kind: "ConfigMap", Namespace: metav1.NamespacePublic, Name: bootstrapapi.ConfigMapClusterInfo}, Action: workflow.Created}
		live, err := api.Find[*corev1.ConfigMap](ctx, client, entry.Namespace, entry.Name)
		if live != nil {
			entry.Action, entry.Diff = workflow.Updated, []string{"a usable endpoint and CA"}
		}
		if err == nil {
			step.Record(entry)
		}
		return err
	})}, workflow.DryRun())
	return report, errors.Join(append(failures, err)...)
}

func (c *checker) checkPermissions(ctx context.Context, f *findings) error {
	choices, err := c.choices(ctx)
	if err != nil {
		return err
	}
	denials, err := rbac.NotInForce(ctx, c.admin, choices.Rights()...)
	if err != nil {
		return err
	}
	refused := map[string][]string{}
	for _, denial := range denials {
		subject := denial.Subject.Kind + " " + denial.Subject.Name
		refused[subject] = append(refused[subject], denial.Permission.String())
	}
	fix := runInit
	if report, _ := c.drift(ctx); !report.Changed() {
		fix = "the objects are right, so check that kube-apiserver's --authorization-mode has RBAC and that its built-in roles are whole"
	}
	for _, subject := range slices.Sorted(maps.Keys(refused)) {
		f.fail(fix, "%s may not %s", subject, bulk.Some(refused[subject]))
	}
	f.ok("every bootstrap permission is in force")
	return nil
}

// leftovers are what Karmada 1.11 and earlier made, and no upgrade removes.
func leftovers() workflow.Task {
	public := metav1.ObjectMeta{Namespace: metav1.NamespacePublic, Name: "karmada:bootstrap-signer-clusterinfo"}
	objs := []workflow.Object{
		&rbacv1.Role{ObjectMeta: public}, &rbacv1.RoleBinding{ObjectMeta: public},
		&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "system:karmada:agent"}},
	}
	for _, name := range []string{"karmada:agent-bootstrap", "karmada:agent-autoapprove-bootstrap", "karmada:agent-autoapprove-certificate-rotation", "system:karmada:agent"} {
		objs = append(objs, &rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	return workflow.Objects("leftovers", objs...)
}

func (c *checker) checkLeftovers(ctx context.Context, f *findings) error {
	report, err := workflow.Remove(ctx, c.admin, []workflow.Task{leftovers()}, workflow.All(), workflow.DryRun())
	if err != nil {
		return err
	}
	var found []string
	for _, entry := range report.Entries {
		if entry.Changed() {
			found = append(found, entry.Ref.String())
		}
	}
	if len(found) > 0 {
		f.warn("register the old agents again, and then kubectl delete these", "objects from Karmada 1.11 or earlier remain, on which old agents may live: %s", strings.Join(found, ", "))
	}
	f.ok("nothing remains from Karmada 1.11 or earlier")
	return nil
}

func (c *checker) checkGenerator(ctx context.Context, f *findings) error {
	recorded, err := audit.Recorded(ctx, c.admin)
	if errors.Is(err, rbac.ErrModeUnknown) {
		f.fail(runInit+" --generator MODE", "%v", err)
		return nil
	}
	if errors.Is(err, choices.ErrDamagedRules) {
		f.fail(runInit+" --agent-rules FILE, or --reset agent-rules", "%v", err)
		return nil
	}
	if err != nil {
		return err
	}
	if err := rbac.ValidateClusterNamespace(recorded.ClusterNamespace); errors.Is(err, rbac.ErrUnsafeNamespace) {
		f.fail(runInit+" --cluster-namespace "+rbac.DefaultClusterNamespace, "the recorded %v", err)
		// The audit would refuse that namespace too.
		return nil
	}
	if recorded.Mode == rbac.Wildcard {
		f.warn(runInit+" --reset generator", "the generator's mode is wildcard, so any plain token can gain every right")
	}
	problems, err := audit.Generator(ctx, c.admin, recorded)
	if err != nil {
		return err
	}
	fix := runInit
	if report, _ := c.drift(ctx); !report.Changed() {
		fix += ", and delete any binding of your own that is named here"
	}
	for _, problem := range problems {
		f.fail(fix, "%s", problem)
	}
	f.ok("the generator is held to its mode, %s", recorded.Mode)
	return nil
}
