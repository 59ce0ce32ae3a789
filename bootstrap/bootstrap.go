// Package bootstrap is the recipe that prepares a Karmada control plane for
// pull-mode members: a [Config] goes in, and tasks come out.
//
// [Ensure] runs them, [Reconcile] does so for a loop, and [Remove] undoes them. [Tasks] returns them,
// to be extended, filtered or dry-run with the workflow package. None waits for a controller, so all work on
// fake clientsets and before kube-controller-manager has started. They refuse a
// server that is not a Karmada control plane; see [CheckServer].
//
// # Choices and defaults
//
// A control plane has several writers. What one of them names in its Config is a
// choice: it is recorded on the server, and holds until another is named. What a
// Config leaves empty follows the record. [ReadChoices] shows it.
//
// In a loop, use Config.Standing and no fixed token, which would be stored again whenever it
// expires or is deleted. The command-line program names no owner, so its tokens outlast the
// removal of a Config that has one, unless that has workflow.All.
package bootstrap

import (
	"context"
	"io"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Config describes a control plane. Only Info or ClusterInfo is required. Alone
// it gives the ten objects that `karmadactl init` makes, with the generator
// confined and the agents restricted.
type Config struct {
	// Info names the endpoint and the CA. Beside ClusterInfo, either or both may be empty.
	Info clusterinfo.Info
	// ClusterInfo has the default for what Info leaves empty; see clusterinfo.Publish.
	ClusterInfo *clusterinfo.Options

	// Generator, if empty, is the mode that the control plane has recorded, or
	// rbac.Confined where there is none.
	Generator rbac.Mode
	// TokenApprover, if set, chooses who approves the CSRs of plain tokens.
	TokenApprover rbac.TokenApprover
	// NoAnonymousRead, if set, chooses whether cluster-info is closed to anonymous users; see rbac.NoAnonymousRead.
	NoAnonymousRead *bool
	// RestrictAgents, if set, chooses whether each agent is held to its own objects, as by default; see rbac.RestrictAgents.
	RestrictAgents *bool

	// Agents are the clusters whose agents get their rights ahead of time.
	// Taking a name off the list removes nothing. One that fleet.Remove has shut out is skipped, with a warning.
	Agents []string
	// ClusterNamespace, if empty, is the recorded one, or rbac.DefaultClusterNamespace.
	ClusterNamespace string
	// UpdateCluster lets each of Agents update its own Cluster.
	UpdateCluster bool
	// AgentRules, if set, chooses what every agent may do beside the standard rules. An
	// agent that is not among Agents gains them when it is next added or invited.
	AgentRules *rbac.AgentRules

	// UserRoles, if set, adds rbac.UserRoles. It is no choice: other runs leave those roles alone.
	UserRoles *rbac.UserRoleOptions

	// Tokens are stored as they are given. Under rbac.None a plain one fails with [ErrNoGenerator].
	Tokens []tokens.Spec
	// Standing, if set, keeps a fresh token at all times; [Reconcile] returns its command.
	// Under rbac.None a plain one is withdrawn.
	Standing *tokens.Standing

	// Labels go on every object that the tasks create.
	Labels map[string]string
	// Owner, a DNS label, names the installer; see workflow.Owner. It holds for every call that
	// is given this Config. A removal takes only its own owner's objects.
	Owner string
}

// ObjectLabels returns Labels with the Owner's label. Give them to a task of your own with
// workflow.Task.WithLabels, and its objects have the same owner as the recipe's.
func (c Config) ObjectLabels() map[string]string {
	if c.Owner == "" {
		return c.Labels
	}
	return labels.Merge(c.Labels, labels.Set{workflow.OwnerLabel: c.Owner})
}

// Ensure runs [Tasks]. It is safe to call on every pass of a reconcile loop, and
// from several writers at once, whatever each names. If another names something
// else before the run has finished, the error matches [ErrSuperseded].
func Ensure(ctx context.Context, client kubernetes.Interface, cfg Config, opts ...workflow.Option) (workflow.Report, error) {
	return workflow.Run(ctx, client, Tasks(cfg), opts...)
}

// Render writes cfg's objects as stable YAML for kubectl apply or GitOps, with the record of what
// cfg names. It needs no server, and leaves out tokens. It cannot read what is recorded, so what
// cfg leaves empty is the default. The policy comes first, but kubectl does not wait
// for it: at the very first apply, the generator is unconfined for about a second.
func Render(w io.Writer, cfg Config) (workflow.Report, error) {
	return workflow.Render(w, Tasks(cfg))
}

// Permissions returns what a caller outside system:masters needs for [Ensure] and
// [Reconcile]; rbac.Grant turns that into RBAC. cfg.Info may be empty.
func Permissions(cfg Config) ([]workflow.Permission, error) {
	cfg.Info, cfg.ClusterInfo = clusterinfo.Info{}, &clusterinfo.Options{}
	return workflow.Permissions(slices.DeleteFunc(Tasks(cfg), func(t workflow.Task) bool {
		return slices.Contains([]string{rbac.PostInvitedCSRsTask, userRolesTask, tokensTask}, t.Name())
	}))
}
