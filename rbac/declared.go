package rbac

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// declaredRBAC is the roles and bindings that some tasks would apply.
type declaredRBAC struct{ inventory }

func declaredBy(tasks []workflow.Task) (declaredRBAC, error) {
	d := declaredRBAC{newInventory(clusterRole(csrPosterRole, rule(certificatesv1.GroupName, "certificatesigningrequests", "create", "get", "watch")))}
	for _, t := range tasks {
		objs, err := t.Declared()
		if err != nil {
			return d, err
		}
		for _, obj := range objs {
			// An aggregated role that declares no rules gets them on the server.
			if role, ok := obj.(*rbacv1.ClusterRole); !ok || role.AggregationRule == nil || len(role.Rules) > 0 {
				d.add(obj)
			}
		}
	}
	return d, nil
}

// undeclared returns the roles that are bound, and whose rules only the server knows.
func (d declaredRBAC) undeclared() []workflow.Ref {
	missing := map[workflow.Ref]bool{}
	for _, b := range d.bindings {
		if _, known := d.roles[b.role]; !known {
			missing[b.role] = true
		}
	}
	return sortedRefs(missing)
}

func (d declaredRBAC) reads() []workflow.Permission {
	var needs []workflow.Permission
	for _, ref := range d.undeclared() {
		needs = append(needs, workflow.Permission{Verb: "get", Group: ref.Group, Resource: ref.Resource, Namespace: ref.Namespace, Name: ref.Name})
	}
	return needs
}

// rights is granted, once the undeclared roles are read from the server.
func (d declaredRBAC) rights(ctx context.Context, client kubernetes.Interface) ([]Denial, error) {
	whole, api := declaredRBAC{inventory{maps.Clone(d.roles), d.bindings}}, request.Once(client).RbacV1()
	var failures []error
	for _, ref := range d.undeclared() {
		failures = append(failures, workflow.Do(ctx, "get", ref, func() (err error) {
			var role workflow.Object
			if ref.Kind == "ClusterRole" {
				role, err = api.ClusterRoles().Get(ctx, ref.Name, metav1.GetOptions{})
			} else {
				role, err = api.Roles(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
			}
			if err == nil {
				whole.add(role)
			}
			return err
		}))
	}
	if err := errors.Join(failures...); err != nil {
		return nil, err
	}
	return whole.granted(), nil
}

// granted returns every right that the bindings give, as the Denial that its absence would be.
func (d declaredRBAC) granted() []Denial {
	var rights []Denial
	for _, ref := range sortedRefs(d.bindings) {
		b := d.bindings[ref]
		for _, subject := range b.subjects {
			if subject.Kind == rbacv1.ServiceAccountKind {
				subject.Namespace = cmp.Or(subject.Namespace, ref.Namespace)
			}
			for _, atom := range rules.Expand(d.roles[b.role]) {
				p := workflow.Permission{Verb: atom.Verb, Group: atom.Group, Resource: atom.Resource, Namespace: ref.Namespace, Name: atom.Name}
				if atom.URL != "" {
					// A RoleBinding grants no URL.
					if ref.Namespace != "" {
						continue
					}
					p.Resource = "/" + strings.TrimPrefix(atom.URL, "/")
				}
				rights = append(rights, Denial{subject, p})
			}
		}
	}
	return rights
}

func sortedRefs[V any](byRef map[workflow.Ref]V) []workflow.Ref {
	return slices.SortedFunc(maps.Keys(byRef), func(a, b workflow.Ref) int { return strings.Compare(a.String(), b.String()) })
}
