package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/route"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// CheckCluster makes the checks that the agent makes when it starts, and returns
// why it would exit or lose its heartbeat. It acts as the agent.
// The error may match [ErrRebuilt], [ErrClusterChanged], [ErrWouldUpload],
// [ErrNotPrepared] or join.ErrAlreadyMember.
func (a Agent) CheckCluster(ctx context.Context) error {
	controlPlane, err := a.Credentials.Client()
	if err != nil {
		return err
	}
	name := a.Options.ClusterName
	cluster, err := clusters.ForAgent(ctx, controlPlane, name, a.ID)
	switch {
	case err != nil, cluster == nil:
	case cluster.DeletionTimestamp != nil:
		err = fmt.Errorf("the Cluster %s is being deleted", name)
	case cluster.Spec.ID != a.ID:
		err = fmt.Errorf("%w: the Cluster %s has the ID %q, and this cluster has %q", ErrRebuilt, name, cluster.Spec.ID, a.ID)
	default:
		err = a.checkSpec(ctx, controlPlane, cluster)
	}
	if err != nil {
		return err
	}

	var problems []error
	needed := []string{karmada.ClusterNamespace, a.Options.clusterNamespace(), a.LeaseNamespace()}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(needed))) {
		switch namespace, err := api.Find[*corev1.Namespace](ctx, controlPlane, "", name); {
		case err != nil:
			return err
		case namespace == nil:
			problems = append(problems, fmt.Errorf("%w: it has no namespace %s; create that there", ErrNotPrepared, name))
		case namespace.DeletionTimestamp != nil:
			problems = append(problems, fmt.Errorf("%w: its namespace %s is being deleted", ErrNotPrepared, name))
		}
	}
	return errors.Join(problems...)
}

// check is CheckCluster for an agent whose credentials have been verified.
func (a Agent) check(ctx context.Context) error {
	if a.Credentials.Removed {
		return fmt.Errorf("%s: %w", a.Credentials.User, rbac.ErrRemoved)
	}
	if lacks := a.Credentials.Lacks; len(lacks) > 0 {
		return fmt.Errorf("%w: %s lacks rights, such as %s", ErrNotPrepared, a.Credentials.User, lacks[0])
	}
	return a.CheckCluster(ctx)
}

// reportable are the values of flagReportSecrets that name a Secret. The first is an admin's token for the member.
var reportable = []string{"KubeCredentials", "KubeImpersonator"}

// stored returns the Cluster's reference to a reportable Secret, or nil.
func stored(cluster *clusters.Cluster, kind string) *corev1.SecretReference {
	if kind == reportable[0] {
		return cluster.Spec.SecretRef
	}
	return cluster.Spec.ImpersonatorSecretRef
}

// reportSecretsFlag returns the flag that keeps an agent which has none from reporting
// more Secrets than its Cluster holds, or "" if none is needed.
func (a Agent) reportSecretsFlag(cluster *clusters.Cluster) string {
	held := slices.DeleteFunc(slices.Clone(reportable), func(kind string) bool { return stored(cluster, kind) == nil })
	if a.args.values(flagReportSecrets) != nil || len(held) == len(reportable) {
		return ""
	}
	return flagReportSecrets + "=" + cmp.Or(strings.Join(held, ","), "None")
}

// followCluster restores settings from the member's Cluster, which outlives a deleted Deployment:
// which Secrets to report, and unless they are given, the endpoint and proxy.
func (a *Agent) followCluster(ctx context.Context, step *workflow.Step, controlPlane kubernetes.Interface, given Options, waits bool) error {
	if len(a.Credentials.Lacks) > 0 {
		return nil
	}
	cluster, err := clusters.Get(ctx, controlPlane, a.Options.ClusterName)
	if err != nil || cluster != nil && cluster.Spec.ID != a.ID {
		return err
	}
	a.follow(ctx, step, cluster, given, waits)
	return nil
}

// follow is followCluster for a Cluster that has been read. One that a rebuilt member takes over tells only which Secrets to report.
func (a *Agent) follow(ctx context.Context, step *workflow.Step, cluster *clusters.Cluster, given Options, waits bool) {
	// An agent makes its Cluster only when it starts, and is ready only after that. One that is not ready
	// may be on either side of it, so a caller that waits for the Cluster restarts that one too.
	if cluster == nil && a.Deployment != nil && (waits || len(a.PodProblems(ctx)) == 0) {
		a.forceRestart()
	}
	// A Cluster with no ID never had an agent.
	if cluster == nil || cluster.Spec.ID == "" {
		return
	}
	if a.Deployment == nil && cluster.Spec.ID == a.ID {
		a.Options.APIEndpoint, a.Options.APIProxy = cmp.Or(given.APIEndpoint, cluster.Spec.APIEndpoint), cmp.Or(given.APIProxy, cluster.Spec.ProxyURL)
	}
	a.addedArg = a.reportSecretsFlag(cluster)
	if a.addedArg != "" {
		a.args = append(a.args, a.addedArg)
	}
	for _, kind := range reportable {
		if ref := stored(cluster, kind); ref != nil && !a.reports(kind) {
			step.Warnf("the agent does not report %s, but its Cluster refers to the %s until the control plane's admin removes that Secret and the reference", kind, api.Ref(secret(ref.Namespace, ref.Name)))
		}
	}
}

// registration returns what the agent will write into its Cluster.
func (a Agent) registration() clusters.Registration {
	var refs [2]*corev1.SecretReference
	for i, name := range clusters.SecretNames(a.Options.ClusterName) {
		if a.reports(reportable[i]) {
			refs[i] = &corev1.SecretReference{Namespace: a.Options.clusterNamespace(), Name: name}
		}
	}
	return clusters.Registration{Cluster: a.Options.cluster(a.ID), SecretRef: refs[0], ImpersonatorSecretRef: refs[1]}
}

func (a Agent) reports(kind string) bool {
	return a.args.values(flagReportSecrets) == nil || slices.Contains(a.args.list(flagReportSecrets), kind)
}

func (a Agent) checkSpec(ctx context.Context, controlPlane kubernetes.Interface, cluster *clusters.Cluster) error {
	// The agent stores the Secrets before it updates the Cluster, so no missing right would stop the upload.
	if flag := a.reportSecretsFlag(cluster); flag != "" {
		return fmt.Errorf("%w, since it lacks %s", ErrWouldUpload, flag)
	}
	changes := a.registration().Changes(cluster)
	if len(changes) == 0 {
		return nil
	}
	update := &authorizationv1.ResourceAttributes{Verb: "update", Group: karmada.ClusterGroup, Resource: "clusters", Name: cluster.Name}
	review, err := api.Create(ctx, controlPlane, &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: update}})
	if err != nil || review.Status.Allowed {
		return err
	}
	return fmt.Errorf("%w, so it would exit: it has to change %s", ErrClusterChanged, strings.Join(changes, ", "))
}

// warn reports what may be a mistake, and need not be: a controller may yet copy a
// pull secret in, and a member that the control plane cannot reach still gets its workloads.
func (a Agent) warn(ctx context.Context, step *workflow.Step, controlPlane string) error {
	opts := a.Options
	onLoopback := func(endpoint string) bool { return route.Route{Endpoint: endpoint}.Scope() == route.Loopback }
	if a.Deployment == nil && opts.APIProxy == "" && onLoopback(opts.APIEndpoint) && !onLoopback(controlPlane) {
		step.Warnf("the member's endpoint, %s, is a loopback address, so the control plane cannot proxy to the member", opts.APIEndpoint)
	}
	if _, isGateway := endpointOf(a.client); isGateway && a.Deployment == nil && opts.APIEndpoint == "" {
		step.Warnf("the member's kubeconfig goes through a gateway, so its Cluster gets no endpoint; `karmadactl get`, `logs` and `exec` need the address of its own API server as the member's endpoint")
	}
	for _, name := range opts.PullSecrets {
		secret, err := api.Find[*corev1.Secret](ctx, a.client, opts.Namespace, name)
		if err != nil {
			return err
		}
		if secret == nil {
			step.Warnf("the pull secret %s/%s does not exist yet", opts.Namespace, name)
		}
	}
	return nil
}
