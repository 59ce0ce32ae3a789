// Package roles declares the roles, bindings and admission policies that the rbac package
// applies, so that those who list or audit them compare with the same. It uses workflow.
package roles

import (
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Grant returns a role and a binding of one name; with no namespace, cluster-wide ones.
func Grant(namespace, name string, to rbacv1.Subject, rules ...rbacv1.PolicyRule) []workflow.Object {
	if namespace == "" {
		return []workflow.Object{ClusterRole(name, rules...), ClusterBinding(name, name, to)}
	}
	meta := metav1.ObjectMeta{Namespace: namespace, Name: name}
	return []workflow.Object{
		&rbacv1.Role{ObjectMeta: meta, Rules: rules},
		&rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: roleRef("Role", name), Subjects: []rbacv1.Subject{to}},
	}
}

// ClusterRole returns a role with nothing but a name and rules.
func ClusterRole(name string, rules ...rbacv1.PolicyRule) *rbacv1.ClusterRole {
	return &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}, Rules: rules}
}

// ClusterBinding gives a ClusterRole to one subject.
func ClusterBinding(name, role string, to rbacv1.Subject) *rbacv1.ClusterRoleBinding {
	return &rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: name}, RoleRef: roleRef("ClusterRole", role), Subjects: []rbacv1.Subject{to}}
}

func roleRef(kind, name string) rbacv1.RoleRef {
	return rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: name}
}

// Rule allows the verbs on every object of a resource.
func Rule(apiGroup, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{apiGroup}, Resources: []string{resource}, Verbs: verbs}
}

// User returns a subject as the server stores it.
func User(name string) rbacv1.Subject {
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: name}
}

// Group returns a subject as the server stores it.
func Group(name string) rbacv1.Subject {
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: name}
}

// Needs returns a permission in every namespace for each verb on each resource. Both lists have spaces between their words.
func Needs(verbs, group, resources string) []workflow.Permission {
	var needs []workflow.Permission
	for resource := range strings.FieldsSeq(resources) {
		for verb := range strings.FieldsSeq(verbs) {
			needs = append(needs, workflow.Permission{Verb: verb, Group: group, Resource: resource})
		}
	}
	return needs
}

// AllKinds are the four resources of RBAC, for [Needs].
const AllKinds = "clusterroles clusterrolebindings roles rolebindings"

// Key names a role or a binding. Without a namespace, it is a cluster-wide one.
type Key = types.NamespacedName

// Set is roles and bindings, reduced to who may do what.
type Set struct {
	Roles    map[Key][]rbacv1.PolicyRule
	Bindings map[Key]Binding
}

// Binding is the content of either kind of binding.
type Binding struct {
	Role     Key
	Subjects []rbacv1.Subject
}

// NewSet returns the roles and bindings among objs.
func NewSet(objs ...workflow.Object) Set {
	s := Set{map[Key][]rbacv1.PolicyRule{}, map[Key]Binding{}}
	for _, obj := range objs {
		s.Add(obj)
	}
	return s
}

// Add ignores any kind but those of RBAC.
func (s Set) Add(obj workflow.Object) {
	key := Key{Namespace: obj.GetNamespace(), Name: obj.GetName()}
	switch o := obj.(type) {
	case *rbacv1.ClusterRole:
		s.Roles[key] = o.Rules
	case *rbacv1.Role:
		s.Roles[key] = o.Rules
	case *rbacv1.ClusterRoleBinding:
		s.Bindings[key] = Binding{Key{Name: o.RoleRef.Name}, o.Subjects}
	case *rbacv1.RoleBinding:
		role := Key{Name: o.RoleRef.Name}
		if o.RoleRef.Kind == "Role" {
			role.Namespace = o.Namespace
		}
		s.Bindings[key] = Binding{role, o.Subjects}
	}
}
