package agentcsr

import (
	"context"

	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Karmada approves a CSR whose requester may create one of these subresources.
const (
	Approval = "clusteragent"
	Renewal  = "selfclusteragent"
)

// Creating describes the creation of a CSR, or of a subresource, to an authorizer.
func Creating(subresource string) *authorizationv1.ResourceAttributes {
	return &authorizationv1.ResourceAttributes{Verb: "create", Group: certificatesv1.GroupName, Resource: Ref("").Resource, Subresource: subresource}
}

// MayCreate makes the review that Karmada's approver does.
func MayCreate(ctx context.Context, client kubernetes.Interface, user string, groups []string, subresource string) (allowed bool, err error) {
	ask := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: user, Groups: groups, ResourceAttributes: Creating(subresource)}}
	err = workflow.Do(ctx, "create", workflow.Ref{Group: authorizationv1.GroupName, Resource: "subjectaccessreviews"}, func() error {
		review, err := client.AuthorizationV1().SubjectAccessReviews().Create(ctx, ask, metav1.CreateOptions{})
		allowed = err == nil && review.Status.Allowed
		return err
	})
	return allowed, err
}
