package doctor

import (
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

// checkObjects fails on whatever a plain run of the recipe would change.
func (c *checker) checkObjects(ctx context.Context, f *findings) error {
	report, err := bootstrap.Drift(ctx, c.admin)
	for _, entry := range report.Entries {
		switch diff := strings.Join(entry.Diff, "; "); {
		case entry.Action == workflow.Created:
			f.add(Fail, runInit, "%s is missing", entry.Ref)
		case entry.Action == workflow.Deleted:
			f.add(Fail, runInit, "%s is left over from another choice", entry.Ref)
		case entry.Changed():
			f.add(Fail, runInit, "%s has drifted; init would make: %s", entry.Ref, diff)
		case entry.Action == workflow.Kept && diff != "":
			f.add(Warn, "remove that annotation, and run "+runInit, "%s has drifted, and %s; init would make: %s", entry.Ref, entry.Note, diff)
		}
	}
	if errors.Is(err, rbac.ErrModeUnknown) {
		f.add(Fail, runInit+" --generator MODE", "%v", err)
	} else if err != nil {
		return err
	}
	f.okIfNone("the bootstrap objects are as they were chosen")
	return nil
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
		f.add(Warn, "register the old agents again, and then kubectl delete these", "objects from Karmada 1.11 or earlier remain, on which old agents may live: %s", strings.Join(found, ", "))
	}
	f.okIfNone("nothing remains from Karmada 1.11 or earlier")
	return nil
}
