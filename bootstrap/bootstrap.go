// Package bootstrap is the recipe that prepares a Karmada control plane for
// pull-mode members: a [Config] goes in, and tasks come out.
//
// [Ensure] runs them. [Tasks] returns them, to be extended, filtered or dry-run
// with the workflow package. Neither waits for a controller, so both work on
// fake clientsets and before kube-controller-manager has started.
package bootstrap

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Config describes a control plane. Only Info is required, and alone it gives
// the ten objects that `karmadactl init` makes.
type Config struct {
	Info clusterinfo.Info
	// KeepEndpoint makes Info.Server a default, which leaves an endpoint that is
	// already published.
	KeepEndpoint bool

	// Generator, if empty, is the mode that the control plane has recorded, or
	// rbac.Wildcard where there is none.
	Generator rbac.Mode
	// AssumeInForce is for unit tests of rbac.Confined on a fake clientset, which
	// cannot prove an admission policy in force. Never set it for a real server.
	AssumeInForce bool

	// Agents are the clusters whose agents get their rights ahead of time.
	// Taking a name off the list removes nothing; rbac.RemoveAgents does.
	Agents []string
	// ClusterNamespace defaults to rbac.DefaultClusterNamespace.
	ClusterNamespace string
	// UpdateCluster lets each of Agents update its own Cluster.
	UpdateCluster bool

	// Tokens are stored as they are given.
	Tokens []tokens.Spec
	// Standing, if set, keeps a fresh token at all times; [Current] returns it.
	Standing *tokens.Standing

	// Labels go on every object that the tasks create.
	Labels map[string]string
}

// Tasks returns the recipe, in this order: generator, anonymous-read, post-csrs,
// auto-approve, certificate-rotation, agents, cluster-info, token/<id> and
// standing-token/<name>. The generator is first because its recorded mode is read
// before anything is created. Tokens are last, so that none exists without its RBAC.
//
// Problems with cfg are reported when the tasks are run, before any request.
func Tasks(cfg Config) []workflow.Task {
	tasks := append([]workflow.Task{cfg.generator()}, commonRBAC()...)
	if len(cfg.Agents) > 0 {
		tasks = append(tasks, rbac.Agents(rbac.AgentOptions{ClusterNamespace: cfg.ClusterNamespace, UpdateCluster: cfg.UpdateCluster}, cfg.Agents...))
	}
	if cfg.KeepEndpoint {
		tasks = append(tasks, clusterinfo.PublishDefault(cfg.Info))
	} else {
		tasks = append(tasks, clusterinfo.Publish(cfg.Info))
	}
	for _, spec := range cfg.Tokens {
		tasks = append(tasks, tokens.Ensure(spec))
	}
	if cfg.Standing != nil {
		tasks = append(tasks, cfg.Standing.Task())
	}
	for i, t := range tasks {
		tasks[i] = t.WithLabels(cfg.Labels)
	}
	return tasks
}

// Ensure runs [Tasks]. It is safe to call on every pass of a reconcile loop, and
// from several replicas at once.
func Ensure(ctx context.Context, client kubernetes.Interface, cfg Config, opts ...workflow.Option) (workflow.Report, error) {
	return workflow.Run(ctx, client, Tasks(cfg), opts...)
}

// Permissions returns what a caller outside system:masters needs for [Tasks];
// rbac.Grant turns that into RBAC. cfg.Info may be empty.
func Permissions(cfg Config) ([]workflow.Permission, error) {
	tasks := Tasks(cfg)
	for i, t := range tasks {
		if t.Name() == bootstrapapi.ConfigMapClusterInfo {
			tasks[i] = anyClusterInfo()
		}
	}
	return workflow.Permissions(tasks)
}

// anyClusterInfo stands for the task cluster-info where the content does not matter.
func anyClusterInfo() workflow.Task {
	meta := metav1.ObjectMeta{Namespace: metav1.NamespacePublic, Name: bootstrapapi.ConfigMapClusterInfo}
	return workflow.Objects(meta.Name, &corev1.ConfigMap{ObjectMeta: meta})
}

func (c Config) generator() workflow.Task {
	return rbac.Generator(rbac.GeneratorOptions{Mode: c.Generator, ClusterNamespace: c.ClusterNamespace, AssumeInForce: c.AssumeInForce})
}

// commonRBAC is the same on every control plane.
func commonRBAC() []workflow.Task {
	return []workflow.Task{rbac.AnonymousRead(), rbac.PostCSRs(), rbac.AutoApprove(), rbac.CertificateRotation()}
}
