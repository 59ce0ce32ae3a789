package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// recipe returns the RBAC tasks that every control plane has, whatever its mode.
func recipe() []workflow.Task {
	return slices.DeleteFunc(bootstrap.Tasks(bootstrap.Config{}), func(t workflow.Task) bool { return t.Name() == "generator" || t.Name() == "cluster-info" })
}

func (e *exam) checkObjects(ctx context.Context, f *findings) error {
	tasks := recipe()
	// In the other modes the generator's objects are checkGenerator's.
	recorded, recordErr := e.generator(ctx)
	if recorded.Mode == rbac.Wildcard {
		tasks = append(tasks, rbac.Generator(rbac.GeneratorOptions{}))
	}
	failures := []error{recordErr}
	for _, task := range tasks {
		report, err := workflow.Run(ctx, e.admin, []workflow.Task{task}, workflow.DryRun())
		failures = append(failures, err)
		for _, entry := range report.Entries {
			switch diff := strings.Join(entry.Diff, "; "); entry.Action {
			case workflow.Unchanged:
			case workflow.Created:
				f.add(Fail, runInit, "%s is missing", entry.Ref)
			case workflow.Kept:
				f.add(Warn, "remove that annotation, and run "+runInit, "%s has drifted, and %s; init would make: %s", entry.Ref, entry.Note, diff)
			default:
				f.add(Fail, runInit, "%s has drifted; init would make: %s", entry.Ref, diff)
			}
		}
	}
	if err := cmp.Or(failures...); err != nil {
		return err
	}
	f.okIfNone("the bootstrap RBAC is as it should be")
	return nil
}

func (e *exam) checkPermissions(ctx context.Context, f *findings) error {
	tasks := recipe()
	if recorded, err := e.generator(ctx); err == nil && recorded.Mode != rbac.None {
		// What the confined generator may do is what register needs of any generator.
		_, needs := rbac.ConfinedStages("")
		tasks = append(tasks, needs)
	}
	denials, err := rbac.NotInForce(ctx, e.admin, tasks...)
	if err != nil {
		return err
	}
	for len(denials) > 0 {
		subject := denials[0].Subject
		var refused []string
		denials = slices.DeleteFunc(denials, func(d rbac.Denial) bool {
			if d.Subject == subject {
				refused = append(refused, d.Permission.String())
			}
			return d.Subject == subject
		})
		f.add(Fail, runInit+"; if that changes nothing, check that kube-apiserver's --authorization-mode has RBAC and that its built-in roles are whole",
			"%s %s may not %s", subject.Kind, subject.Name, some(refused, ", "))
	}
	f.okIfNone("every bootstrap permission is in force")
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

func (e *exam) checkLeftovers(ctx context.Context, f *findings) error {
	report, err := workflow.Remove(ctx, e.admin, []workflow.Task{leftovers()}, workflow.All(), workflow.DryRun())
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
		f.add(Warn, "register the old agents again, and then kubectl delete these", "objects from Karmada 1.11 or earlier remain, on which old agents may live: %s", strings.Join(found, ", "))
	}
	f.okIfNone("nothing remains from Karmada 1.11 or earlier")
	return nil
}

func (e *exam) checkGenerator(ctx context.Context, f *findings) error {
	recorded, err := e.generator(ctx)
	if err != nil && !errors.As(err, new(*workflow.Error)) {
		f.add(Fail, runInit+" --generator MODE", "%v", err)
		return nil
	}
	if err != nil {
		return err
	}
	if recorded.Mode == rbac.Wildcard {
		f.add(Warn, runInit+" --generator confined (or none)", "the generator's mode is wildcard, so any bootstrap token can gain every right")
	}
	problems, err := rbac.AuditGenerator(ctx, e.admin, recorded)
	if err != nil {
		return err
	}
	for _, problem := range problems {
		f.add(Fail, runInit+", and delete any binding of your own that is named here", "%s", problem)
	}
	f.okIfNone("the generator is held to its mode, %s", recorded.Mode)
	return nil
}
