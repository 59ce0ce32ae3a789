package agentcsr

import (
	"context"

	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Creating describes the creation of a CSR, or of a subresource, to an authorizer.
func Creating(subresource string) *authorizationv1.ResourceAttributes {
	return &authorizationv1.ResourceAttributes{Verb: "create", Group: certificatesv1.GroupName, Resource: Ref("").Resource, Subresource: subresource}
}

// MayCreate makes the review that Karmada's approver does.
func MayCreate(ctx context.Context, client kubernetes.Interface, user string, groups []string, subresource string) (allowed bool, err error) {
	err = workflow.Do(ctx, "create", workflow.Ref{Group: authorizationv1.GroupName, Resource: "subjectaccessreviews"}, func() (err error) {
		allowed, err = request.Allowed(ctx, client, user, groups, Creating(subresource))
		return err
	})
	return allowed, err
}
