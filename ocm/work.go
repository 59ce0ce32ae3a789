package ocm

import (
	"context"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
	"github.com/karmadabootstrap/karmada-bootstrap/manifests"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// WorkAgentRights returns a task for a managed cluster. Once run, it keeps
// a ClusterRole of this name, which OCM aggregates into the
// work agent's, with what applying and removing the manifests takes: create on
// their resources, and get, update, patch and delete on their names. Roles add
// escalate, and bindings add bind.
//
// Aggregation is cluster-wide, so the rights hold in every namespace. Status
// feedback by watch also needs list and watch, which the role does not grant.
func WorkAgentRights(name string, objects []manifests.Manifest) workflow.Task {
	const task = "work-agent-rights"
	// The namespace makes no difference to the role, but every object must have one.
	opts := manifests.Options{Namespace: metav1.NamespaceDefault}
	if _, err := workflow.Permissions([]workflow.Task{manifests.Task("manifests", nil, objects, opts)}); err != nil {
		return workflow.Invalid(task, err)
	}
	declare := func(ctx context.Context, client kubernetes.Interface) workflow.Task {
		resolved, err := manifests.Resolve(ctx, client, objects, opts)
		if i := slices.IndexFunc(resolved, func(m manifests.Manifest) bool { return m.Ref.Resource == "" }); i >= 0 {
			resolved, err = nil, fmt.Errorf("%s: only a server or its CRD can say what the resource of a %s is", resolved[i].Source, resolved[i].Ref.Kind)
		}
		// The error stops a run or a rendering. A removal and the permissions depend on the name alone.
		return workflow.ObjectWithRule(task, workRole(name, resolved), func(_, _ *rbacv1.ClusterRole) ([]string, error) { return nil, err })
	}
	return workflow.Func(task, func(ctx context.Context, step *workflow.Step) error {
		_, err := step.Run(ctx, []workflow.Task{declare(ctx, step.Client)})
		return err
	}, declare(context.Background(), nil))
}

func workRole(name string, resolved []manifests.Manifest) *rbacv1.ClusterRole {
	var needed []rbacv1.PolicyRule
	for _, m := range resolved {
		on := func(verb, resource, name string) {
			needed = append(needed, rules.One(verb, m.Ref.Group, resource, name))
		}
		// A create is authorized before its name is known, and so is its escalate.
		on("create", m.Ref.Resource, "")
		for _, verb := range []string{"get", "update", "patch", "delete"} {
			on(verb, m.Ref.Resource, m.Ref.Name)
		}
		if m.Ref.Group != rbacv1.GroupName {
			continue
		}
		if role, isBinding, _ := unstructured.NestedStringMap(m.Object.Object, "roleRef"); isBinding {
			on("bind", strings.ToLower(role["kind"])+"s", role["name"])
		} else {
			on("escalate", m.Ref.Resource, "")
		}
	}
	return &rbacv1.ClusterRole{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"open-cluster-management.io/aggregate-to-work": "true"}},
		Rules:      rules.Merge(needed),
	}
}
