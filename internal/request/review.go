package request

import (
	"context"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// Review asks the authorizer, once, about a resource or a URL.
func Review(ctx context.Context, client kubernetes.Interface, spec authorizationv1.SubjectAccessReviewSpec) (bool, error) {
	review, err := Once(client).AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: spec}, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}

// Allowed is Review for a user in these groups, and a resource.
func Allowed(ctx context.Context, client kubernetes.Interface, user string, groups []string, attributes *authorizationv1.ResourceAttributes) (bool, error) {
	return Review(ctx, client, authorizationv1.SubjectAccessReviewSpec{User: user, Groups: groups, ResourceAttributes: attributes})
}

// SelfAllowed is Allowed for the client's own identity.
func SelfAllowed(ctx context.Context, client kubernetes.Interface, attributes *authorizationv1.ResourceAttributes) (bool, error) {
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: attributes}}
	review, err := Once(client).AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}
