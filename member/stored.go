package member

import (
	"bytes"
	"context"
	"errors"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/bulk"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// staleSecrets hold credentials for the member that no longer work. An agent makes
// such a Secret when it starts and finds none, and never refreshes it.
type staleSecrets struct{ member, controlPlane []bulk.Deletion }

// findStale tries the cluster proxy. If the member's credentials on the control plane are why that fails,
// it returns the Secrets to delete, and has the agent restart. It acts as the control plane's admin.
func (a *Agent) findStale(ctx context.Context, step, controlPlane *workflow.Step, cluster *clusters.Cluster) (stale staleSecrets, err error) {
	if !cluster.IsReady() || cluster.Spec.ID != a.ID || cluster.Spec.APIEndpoint == "" || !a.reports(reportable[1]) {
		return stale, nil
	}
	failure := clusters.TryProxy(ctx, controlPlane.Client, cluster.Name, cluster.Spec.APIEndpoint)
	if !errors.Is(failure, clusters.ErrStale) && !errors.Is(failure, clusters.ErrUntrusted) {
		return stale, nil
	}
	const note = "it no longer works, and the agent makes another"
	namespace, accounts, missing := a.Options.clusterNamespace(), []string{"karmada-" + cluster.Name, impersonator}, false
	for i, name := range clusters.SecretNames(cluster.Name) {
		if !a.reports(reportable[i]) {
			continue
		}
		stored, storedErr := api.Find[*corev1.Secret](ctx, controlPlane.Client, namespace, name)
		source, sourceErr := api.Find[*corev1.Secret](ctx, a.client, namespace, accounts[i])
		storedRejected, storedReviewErr := a.rejects(ctx, stored)
		sourceRejected, sourceReviewErr := a.rejects(ctx, source)
		if err := errors.Join(storedErr, sourceErr, storedReviewErr, sourceReviewErr); err != nil {
			return stale, err
		}
		// Other control planes may share the member's Secret, but lose nothing with a token that is rejected.
		if sourceRejected && source.Type == corev1.SecretTypeServiceAccountToken {
			stale.member = append(stale.member, bulk.Deletion{Object: source, Note: note})
		}
		// A CA that is not the member's, and works, is an admin's for a load balancer.
		otherCA := i == 0 && hasOtherCA(stored, source)
		if storedRejected && !otherCA || otherCA && errors.Is(failure, clusters.ErrUntrusted) {
			stale.controlPlane = append(stale.controlPlane, bulk.Deletion{Object: stored, Note: note})
		}
		// A run that was cut off has deleted it already.
		missing = missing || stored == nil
	}
	if missing || len(slices.Concat(stale.member, stale.controlPlane)) > 0 {
		a.forceRestart()
	} else if a.Options.APIEndpoint == cluster.Spec.APIEndpoint {
		step.Warnf("the cluster proxy fails; it needs the member's own API server as its endpoint, and an agent that reports %s, which holds the CA: %v", reportable[0], failure)
	}
	return stale, nil
}

// rejects asks the member about the token in a Secret, which may be nil or not filled in yet.
func (a Agent) rejects(ctx context.Context, secret *corev1.Secret) (bool, error) {
	if secret == nil || len(secret.Data[clusters.TokenKey]) == 0 {
		return false, nil
	}
	review, err := api.Create(ctx, a.client, &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: string(secret.Data[clusters.TokenKey])}})
	return err == nil && !review.Status.Authenticated, err
}

// hasOtherCA goes by the member's Secret, in which Kubernetes keeps the CA up to date.
func hasOtherCA(stored, source *corev1.Secret) bool {
	return stored != nil && source != nil && len(source.Data[corev1.ServiceAccountRootCAKey]) > 0 &&
		!bytes.Equal(stored.Data[clusters.CAKey], source.Data[corev1.ServiceAccountRootCAKey])
}

// remove takes the member's first, or an agent that restarts in between would store the same token again.
func (s staleSecrets) remove(ctx context.Context, member, controlPlane *workflow.Step) error {
	if err := bulk.Delete(ctx, member, s.member); err != nil {
		return err
	}
	return bulk.Delete(ctx, controlPlane, s.controlPlane)
}
