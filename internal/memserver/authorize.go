package memserver

import (
	"fmt"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/component-helpers/auth/rbac/validation"
)

func (s *Server) authorize(r *request) error {
	if r.path != "" {
		if !s.allowsURL(r.user, r.verb, r.path) {
			return apierrors.NewForbidden(schema.GroupResource{}, "", fmt.Errorf("User %q cannot %s path %q", r.user.Username, r.verb, r.path)) //nolint:staticcheck // The server's words.
		}
		return nil
	}
	return s.require(r.user, r.attributes())
}

// require refuses in the API server's words, which callers look for.
func (s *Server) require(u user, a authorizationv1.ResourceAttributes) error {
	if s.allows(u, a) {
		return nil
	}
	scope := "at the cluster scope"
	if a.Namespace != "" {
		scope = fmt.Sprintf("in the namespace %q", a.Namespace)
	}
	return apierrors.NewForbidden(schema.GroupResource{Group: a.Group, Resource: a.Resource}, a.Name,
		fmt.Errorf("User %q cannot %s resource %q in API group %q %s", u.Username, a.Verb, ruleResource(a), a.Group, scope)) //nolint:staticcheck // The server's words.
}

func ruleResource(a authorizationv1.ResourceAttributes) string {
	return strings.TrimSuffix(a.Resource+"/"+a.Subresource, "/")
}

func (s *Server) allows(u user, a authorizationv1.ResourceAttributes) bool {
	rule := rbacv1.PolicyRule{Verbs: []string{a.Verb}, APIGroups: []string{a.Group}, Resources: []string{ruleResource(a)}}
	if a.Name != "" {
		rule.ResourceNames = []string{a.Name}
	}
	return s.holds(u, a.Namespace, rule)
}

func (s *Server) allowsURL(u user, verb, path string) bool {
	return s.holds(u, "", rbacv1.PolicyRule{Verbs: []string{verb}, NonResourceURLs: []string{path}})
}

// holds reports whether the user has all of the rules in a namespace, or cluster-wide.
func (s *Server) holds(u user, namespace string, rules ...rbacv1.PolicyRule) bool {
	if slices.Contains(u.Groups, mastersGroup) {
		return true
	}
	covered, _ := validation.Covers(s.heldBy(u, namespace), rules)
	return covered
}

func (s *Server) heldBy(u user, namespace string) []rbacv1.PolicyRule {
	var held []rbacv1.PolicyRule
	add := func(namespace string, role rbacv1.RoleRef, subjects []rbacv1.Subject) {
		if slices.ContainsFunc(subjects, func(subject rbacv1.Subject) bool { return names(subject, u) }) {
			granted, _ := s.rulesOf(namespace, role)
			held = append(held, granted...)
		}
	}
	for _, obj := range s.objects[clusterRoleBindings] {
		binding := obj.(*rbacv1.ClusterRoleBinding)
		add("", binding.RoleRef, binding.Subjects)
	}
	for at, obj := range s.objects[roleBindings] {
		if binding := obj.(*rbacv1.RoleBinding); at.namespace == namespace {
			add(namespace, binding.RoleRef, binding.Subjects)
		}
	}
	return held
}

func names(subject rbacv1.Subject, u user) bool {
	switch subject.Kind {
	case rbacv1.GroupKind:
		return slices.Contains(u.Groups, subject.Name)
	case rbacv1.ServiceAccountKind:
		return u.Username == "system:serviceaccount:"+subject.Namespace+":"+subject.Name
	}
	return u.Username == subject.Name
}

func (s *Server) rulesOf(namespace string, ref rbacv1.RoleRef) ([]rbacv1.PolicyRule, error) {
	resource := roleResource(ref)
	if resource == clusterRoles {
		namespace = ""
	}
	role, found := s.objects[resource][key{namespace, ref.Name}]
	if !found {
		return nil, apierrors.NewNotFound(resource, ref.Name)
	}
	return fieldOf(role, "Rules").([]rbacv1.PolicyRule), nil
}

func roleResource(ref rbacv1.RoleRef) schema.GroupResource {
	if ref.Kind == "ClusterRole" {
		return clusterRoles
	}
	return roles
}

// checkEscalation refuses a write that would grant more than its sender has.
func (s *Server) checkEscalation(r *request, obj, old object) error {
	may := func(verb string, resource schema.GroupResource, name string) bool {
		return s.allows(r.user, authorizationv1.ResourceAttributes{Verb: verb, Group: resource.Group, Resource: resource.Resource, Namespace: r.namespace, Name: name})
	}
	var granted []rbacv1.PolicyRule
	switch resource := r.resource.GroupResource(); resource {
	case roles, clusterRoles:
		// The URL of a create has no name, so a right for some names does not help it.
		if !may("escalate", resource, r.name) {
			granted = fieldOf(obj, "Rules").([]rbacv1.PolicyRule)
		}
	case roleBindings, clusterRoleBindings:
		if ref := fieldOf(obj, "RoleRef").(rbacv1.RoleRef); !may("bind", roleResource(ref), ref.Name) {
			var err error
			granted, err = s.rulesOf(r.namespace, ref)
			if err != nil {
				return err
			}
		}
	case csrs:
		signer, signers := obj.(*certificatesv1.CertificateSigningRequest).Spec.SignerName, certificatesv1.Resource("signers")
		domain, _, _ := strings.Cut(signer, "/")
		verb := map[string]string{"approval": "approve", "status": "sign"}[r.subresource]
		if verb != "" && !equality.Semantic.DeepEqual(old, obj) && !may(verb, signers, signer) && !may(verb, signers, domain+"/*") {
			return apierrors.NewForbidden(resource, r.name, fmt.Errorf("user not permitted to %s requests with signerName %q", verb, signer))
		}
	}
	if len(granted) > 0 && !s.holds(r.user, r.namespace, granted...) {
		return apierrors.NewForbidden(r.resource.GroupResource(), obj.GetName(), fmt.Errorf("user %q is attempting to grant RBAC permissions not currently held", r.user.Username))
	}
	return nil
}
