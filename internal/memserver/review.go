package memserver

import (
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func (s *Server) review(r *request) (object, error) {
	var err error
	decide := func(u user, resource *authorizationv1.ResourceAttributes, url *authorizationv1.NonResourceAttributes) bool {
		if (resource == nil) == (url == nil) || u.Username == "" && len(u.Groups) == 0 {
			err = r.invalid(r.object, field.Required(field.NewPath("spec"), "a user or a group, and one kind of attributes"))
			return false
		}
		return resource != nil && s.allows(u, *resource) || url != nil && s.allowsURL(u, url.Verb, url.Path)
	}
	switch o := r.object.(type) {
	case *authenticationv1.TokenReview:
		if holder, ok := s.tokenHolder(o.Spec.Token); ok {
			o.Status = authenticationv1.TokenReviewStatus{Authenticated: true, User: holder}
		} else {
			o.Status = authenticationv1.TokenReviewStatus{Error: "invalid bearer token"}
		}
	case *authenticationv1.SelfSubjectReview:
		o.Status.UserInfo = *r.user.DeepCopy()
	case *authorizationv1.SubjectAccessReview:
		o.Status.Allowed = decide(user{Username: o.Spec.User, Groups: o.Spec.Groups}, o.Spec.ResourceAttributes, o.Spec.NonResourceAttributes)
	case *authorizationv1.SelfSubjectAccessReview:
		o.Status.Allowed = decide(r.user, o.Spec.ResourceAttributes, o.Spec.NonResourceAttributes)
	case *authorizationv1.SelfSubjectRulesReview:
		for _, rule := range s.heldBy(r.user, o.Spec.Namespace) {
			if len(rule.Resources) == 0 {
				o.Status.NonResourceRules = append(o.Status.NonResourceRules, authorizationv1.NonResourceRule{Verbs: rule.Verbs, NonResourceURLs: rule.NonResourceURLs})
				continue
			}
			o.Status.ResourceRules = append(o.Status.ResourceRules,
				authorizationv1.ResourceRule{Verbs: rule.Verbs, APIGroups: rule.APIGroups, Resources: rule.Resources, ResourceNames: rule.ResourceNames})
		}
	}
	return r.object, err
}

// seedRBAC makes those of Kubernetes' own roles and bindings that registration depends on.
func (s *Server) seedRBAC() {
	resources := func(group, names, verbs string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: strings.Fields(names), Verbs: strings.Fields(verbs)}
	}
	urls := func(paths, verb string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{NonResourceURLs: strings.Fields(paths), Verbs: []string{verb}}
	}
	add := func(name string, groups []string, rules ...rbacv1.PolicyRule) {
		meta := metav1.ObjectMeta{
			Name: name, Labels: map[string]string{"kubernetes.io/bootstrapping": "rbac-defaults"},
			Annotations: map[string]string{rbacv1.AutoUpdateAnnotationKey: "true"},
		}
		s.seed(clusterRoles, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules})
		binding := &rbacv1.ClusterRoleBinding{ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: name}}
		for _, group := range groups {
			binding.Subjects = append(binding.Subjects, rbacv1.Subject{Kind: rbacv1.GroupKind, Name: group})
		}
		if len(groups) > 0 {
			s.seed(clusterRoleBindings, binding)
		}
	}
	const public = "/healthz /livez /readyz /version /version/"
	add("cluster-admin", []string{mastersGroup}, resources("*", "*", "*"), urls("*", "*"))
	add("system:public-info-viewer", []string{authenticatedGroup, unauthenticatedGroup}, urls(public, "get"))
	add("system:discovery", []string{authenticatedGroup}, urls(public+" /api /api/* /apis /apis/* /openapi /openapi/*", "get"))
	add("system:basic-user", []string{authenticatedGroup},
		resources(authorizationv1.GroupName, "selfsubjectaccessreviews selfsubjectrulesreviews", "create"),
		resources(authenticationv1.GroupName, "selfsubjectreviews", "create"))
	add("system:node-bootstrapper", nil, resources(csrs.Group, csrs.Resource, "create get list watch"))
}
