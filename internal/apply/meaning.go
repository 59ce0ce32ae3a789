package apply

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
)

// bootstrapKinds are compared by what they mean, so they need no record on the object, and Karmada's own stay unwritten.
var bootstrapKinds = []string{
	"Namespace", "ConfigMap", "Secret", "ServiceAccount", "Role", "ClusterRole", "RoleBinding", "ClusterRoleBinding",
	"ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding",
}

// planUpdate decides on a live object of a bootstrap kind. labels are those to keep up on it.
func (d Declaration) planUpdate(live Object, labels map[string]string, beforeUpdate func(live, next Object)) (change, error) {
	matches := matchesWhole(live, d.want)
	// A fleet has thousands of roles and bindings that are right, and they need no copy.
	if matches && d.Rule == nil && hasAll(live.GetLabels(), Overlay(labels, d.want.GetLabels())) && hasAll(live.GetAnnotations(), d.want.GetAnnotations()) &&
		len(d.want.GetOwnerReferences())+len(d.want.GetFinalizers()) == 0 {
		return unchanged, nil
	}
	next, want := clone(live), clone(d.want)
	mergeMeta(next, want, labels)
	if !matches {
		mergeContent(next, want)
	}
	same := equality.Semantic.DeepEqual
	explained, err := d.applyRule(live, next)
	if err == nil && beforeUpdate != nil && !same(live, next) {
		beforeUpdate(live, next)
	}
	if err != nil || same(live, next) {
		return unchanged, err
	}

	c := change{action: Updated, next: next, diff: append(d.diff(live, next), explained...)}
	switch {
	case TakenOver(d.gvk.Group, live) && !TakenOver(d.gvk.Group, d.want):
		c.action, c.note = Kept, TakenOverNote
	case frozen(live, next):
		return change{}, fmt.Errorf("it is immutable and differs (%s); to replace it, run `kubectl delete %s %s -n %s` and then this again",
			strings.Join(c.diff, ", "), d.resource, live.GetName(), live.GetNamespace())
	case needsRecreate(live, next):
		// Deleting it would leave it neither gone nor right.
		if finalizers := live.GetFinalizers(); len(finalizers) > 0 {
			return change{}, fmt.Errorf("it must be replaced (%s), but the finalizers %q hold it; remove them and run again", strings.Join(c.diff, ", "), finalizers)
		}
		c.action = Recreated
		clearIdentity(next)
	}
	return c, nil
}

// complete fills in what the server would, so that it is no difference.
func complete(obj Object) {
	switch obj := obj.(type) {
	case *corev1.Secret:
		// Fake clientsets do not convert StringData, and no server returns it.
		for key, value := range obj.StringData {
			obj.Data = Overlay(obj.Data, map[string][]byte{key: []byte(value)})
		}
		obj.StringData = nil
	case *admissionv1.ValidatingAdmissionPolicy:
		obj.Spec.FailurePolicy = cmp.Or(obj.Spec.FailurePolicy, ptr.To(admissionv1.Fail))
		completeMatch(obj.Spec.MatchConstraints)
	case *admissionv1.ValidatingAdmissionPolicyBinding:
		completeMatch(obj.Spec.MatchResources)
	}
	if role, subjects := binding(obj); role != nil {
		role.APIGroup = cmp.Or(role.APIGroup, rbacv1.GroupName)
		for i, s := range *subjects {
			if s.APIGroup == "" && s.Kind != rbacv1.ServiceAccountKind {
				(*subjects)[i].APIGroup = rbacv1.GroupName
			}
		}
	}
}

func completeMatch(m *admissionv1.MatchResources) {
	if m == nil {
		return
	}
	m.MatchPolicy = cmp.Or(m.MatchPolicy, ptr.To(admissionv1.Equivalent))
	m.NamespaceSelector = cmp.Or(m.NamespaceSelector, &metav1.LabelSelector{})
	m.ObjectSelector = cmp.Or(m.ObjectSelector, &metav1.LabelSelector{})
	for _, rules := range [][]admissionv1.NamedRuleWithOperations{m.ResourceRules, m.ExcludeResourceRules} {
		for i := range rules {
			rules[i].Scope = cmp.Or(rules[i].Scope, ptr.To(admissionv1.AllScopes))
		}
	}
}

// matchesWhole reports whether live is a Namespace, or a role or a binding that means what want
// does, however it is spelled. The other kinds have one spelling, so they are merged and then compared.
func matchesWhole(live, want Object) bool {
	switch live := live.(type) {
	case *corev1.Namespace:
		return true
	case *rbacv1.Role:
		return rules.Equal(live.Rules, want.(*rbacv1.Role).Rules)
	case *rbacv1.ClusterRole:
		want := want.(*rbacv1.ClusterRole)
		return live.AggregationRule == nil && want.AggregationRule == nil && rules.Equal(live.Rules, want.Rules)
	}
	liveRole, liveSubjects := binding(live)
	wantRole, wantSubjects := binding(want)
	return liveRole != nil && (*liveRole == *wantRole && slices.Equal(*liveSubjects, *wantSubjects) || len(diffSets(describeBinding(live), describeBinding(want))) == 0)
}

// mergeContent lays want over next, which is a copy of the live object.
func mergeContent(next, want Object) {
	switch next := next.(type) {
	case *corev1.ConfigMap:
		want := want.(*corev1.ConfigMap)
		next.Data = Overlay(next.Data, want.Data)
		next.BinaryData = Overlay(next.BinaryData, want.BinaryData)
		next.Immutable = cmp.Or(want.Immutable, next.Immutable)
	case *corev1.Secret:
		want := want.(*corev1.Secret)
		if want.Type != secretType(next) {
			next.Type = cmp.Or(want.Type, next.Type)
		}
		next.Data = Overlay(next.Data, want.Data)
		next.Immutable = cmp.Or(want.Immutable, next.Immutable)
	case *corev1.ServiceAccount:
		// Controllers add to these lists, and what they added stays.
		want := want.(*corev1.ServiceAccount)
		next.Secrets = union(next.Secrets, want.Secrets)
		next.ImagePullSecrets = union(next.ImagePullSecrets, want.ImagePullSecrets)
		next.AutomountServiceAccountToken = cmp.Or(want.AutomountServiceAccountToken, next.AutomountServiceAccountToken)
	case *rbacv1.Role:
		next.Rules = want.(*rbacv1.Role).Rules
	case *rbacv1.ClusterRole:
		want := want.(*rbacv1.ClusterRole)
		next.AggregationRule = want.AggregationRule
		// The rules of an aggregated role belong to the aggregation controller.
		if want.AggregationRule == nil {
			next.Rules = want.Rules
		}
	case *admissionv1.ValidatingAdmissionPolicy:
		// Anything that is added to a policy can weaken it.
		next.Spec = want.(*admissionv1.ValidatingAdmissionPolicy).Spec
	case *admissionv1.ValidatingAdmissionPolicyBinding:
		next.Spec = want.(*admissionv1.ValidatingAdmissionPolicyBinding).Spec
	default:
		role, subjects := binding(next)
		wantRole, wantSubjects := binding(want)
		*role, *subjects = *wantRole, *wantSubjects
	}
}

func mergeMeta(next, want Object, labels map[string]string) {
	next.SetLabels(Overlay(next.GetLabels(), Overlay(labels, want.GetLabels())))
	next.SetAnnotations(Overlay(next.GetAnnotations(), want.GetAnnotations()))
	next.SetFinalizers(union(next.GetFinalizers(), want.GetFinalizers()))
	owners := next.GetOwnerReferences()
	for _, owner := range want.GetOwnerReferences() {
		// An owner that was made anew has the same name and another UID.
		i := slices.IndexFunc(owners, func(o metav1.OwnerReference) bool {
			return o.Name == owner.Name && (o.UID == owner.UID || o.APIVersion == owner.APIVersion && o.Kind == owner.Kind)
		})
		if i >= 0 {
			owners[i] = owner
		} else {
			owners = append(owners, owner)
		}
	}
	next.SetOwnerReferences(owners)
}

// binding returns the fields that both kinds of binding have, or nil for any other kind.
func binding(obj Object) (*rbacv1.RoleRef, *[]rbacv1.Subject) {
	switch b := obj.(type) {
	case *rbacv1.RoleBinding:
		return &b.RoleRef, &b.Subjects
	case *rbacv1.ClusterRoleBinding:
		return &b.RoleRef, &b.Subjects
	}
	return nil, nil
}

// describeBinding leaves out the API groups, which follow from the kinds.
func describeBinding(obj Object) []string {
	role, subjects := binding(obj)
	lines := []string{"roleRef " + role.Kind + " " + role.Name}
	for _, s := range *subjects {
		if s.Kind == rbacv1.ServiceAccountKind {
			s.Name = cmp.Or(s.Namespace, obj.GetNamespace()) + "/" + s.Name
		}
		lines = append(lines, "subject "+s.Kind+" "+s.Name)
	}
	return lines
}

func secretType(s *corev1.Secret) corev1.SecretType { return cmp.Or(s.Type, corev1.SecretTypeOpaque) }

// frozen reports whether next changes the data of an object that is marked immutable.
func frozen(live, next Object) bool {
	same := equality.Semantic.DeepEqual
	switch live := live.(type) {
	case *corev1.ConfigMap:
		next := next.(*corev1.ConfigMap)
		return ptr.Deref(live.Immutable, false) && (!same(live.Immutable, next.Immutable) || !same(live.Data, next.Data) || !same(live.BinaryData, next.BinaryData))
	case *corev1.Secret:
		next := next.(*corev1.Secret)
		return ptr.Deref(live.Immutable, false) && (!same(live.Immutable, next.Immutable) || !same(live.Data, next.Data) || needsRecreate(live, next))
	}
	return false
}

// needsRecreate reports whether next changes a field that no update can.
func needsRecreate(live, next Object) bool {
	if secret, ok := live.(*corev1.Secret); ok {
		return secretType(secret) != secretType(next.(*corev1.Secret))
	}
	from, _ := binding(live)
	to, _ := binding(next)
	return from != nil && (from.Kind != to.Kind || from.Name != to.Name)
}

func hasAll(live, want map[string]string) bool {
	for key, value := range want {
		if got, ok := live[key]; !ok || got != value {
			return false
		}
	}
	return true
}

func union[T comparable](base, more []T) []T {
	for _, item := range more {
		if !slices.Contains(base, item) {
			base = append(base, item)
		}
	}
	return base
}
