// Package ocm prepares an Open Cluster Management hub for `clusteradm join`, and
// gives a managed cluster's work agent the rights that manifests need. It is
// built from the same tasks as the Karmada recipe, and imports nothing of OCM.
package ocm

import (
	"context"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	tokenGroup = "system:bootstrappers:managedcluster"

	bootstrapRole = "open-cluster-management:bootstrap"
	clusterGroup  = "cluster.open-cluster-management.io"

	// clusteradm finds its token by this label.
	appLabel, appName = "app", "cluster-manager"
)

// The names of this package's own tasks. [Tasks] also has rbac.GrantTask, clusterinfo.PublishTask and a standing token's.
const (
	RoleTask            = "bootstrap-role"
	BindingTask         = "bootstrap-binding"
	CheckHubTask        = "check-hub"
	WorkAgentRightsTask = "work-agent-rights"
)

// Config describes a hub. Only Info or ClusterInfo is required.
type Config struct {
	Info clusterinfo.Info
	// KeepEndpoint makes Info.Server a default, which leaves an endpoint that is already published.
	KeepEndpoint bool
	// ClusterInfo takes the place of those two, as in bootstrap.Config.
	ClusterInfo *clusterinfo.Options
	// TTL is the life of the token, which is replaced at half of it. It defaults to tokens.DefaultTTL.
	TTL time.Duration
	// Labels go on every object that the tasks create.
	Labels map[string]string
}

// Tasks returns the hub's recipe, which does nothing until it is run: the bootstrap RBAC, cluster-info, and a
// standing token that `clusteradm get token --use-bootstrap-token` finds. What
// `clusteradm init` has set up is left unwritten. OCM itself is not installed.
func Tasks(cfg Config) []workflow.Task {
	tasks := append(rights(), cfg.publish())
	for i, t := range tasks {
		tasks[i] = t.WithLabels(cfg.Labels)
	}
	return append(tasks, cfg.token().Task().WithLabels(cfg.Labels).WithLabels(map[string]string{appLabel: appName}), checkHub())
}

func (c Config) token() tokens.Standing {
	return tokens.Standing{Name: "ocm", TTL: c.TTL, Groups: []string{tokenGroup}, Usages: []string{"authentication"}}
}

func rights() []workflow.Task {
	read := []string{"create", "get", "list", "watch"}
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: bootstrapRole}, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{certificatesv1.GroupName}, Resources: []string{"certificatesigningrequests"}, Verbs: read},
		{APIGroups: []string{clusterGroup}, Resources: []string{"managedclusters"}, Verbs: read},
		{APIGroups: []string{clusterGroup}, Resources: []string{"managedclustersets/join"}, Verbs: []string{"create"}},
	}}
	tokenHolders := rbacv1.Subject{Kind: rbacv1.GroupKind, Name: tokenGroup}
	// clusteradm lets its tokens get every ConfigMap, and they need only this one.
	clusterInfo := workflow.Permission{Verb: "get", Resource: "configmaps", Namespace: metav1.NamespacePublic, Name: bootstrapapi.ConfigMapClusterInfo}

	return []workflow.Task{
		workflow.ObjectWithRule(RoleTask, role, shareWithClusteradm),
		workflow.Objects(BindingTask, &rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: bootstrapRole + ":managedcluster"},
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: bootstrapRole}, Subjects: []rbacv1.Subject{tokenHolders},
		}),
		rbac.Grant(bootstrapRole+":cluster-info", tokenHolders, []workflow.Permission{clusterInfo}),
	}
}

// shareWithClusteradm takes nothing from a role that clusteradm wrote, before us
// or after: its service-account tokens are bound to that role too.
func shareWithClusteradm(live, next *rbacv1.ClusterRole) ([]string, error) {
	if live == nil {
		return nil, nil
	}
	have := rules.Expand(live.Rules)
	extra := rules.Uncovered(have, rules.Expand(next.Rules))
	if live.Labels[workflow.ManagedLabel] != "true" || slices.Equal(extra, []rules.Atom{{Verb: "get", Resource: "configmaps"}}) {
		next.Rules = slices.Concat(live.Rules, rules.Fold(rules.Uncovered(rules.Expand(next.Rules), have)))
	}
	return nil, nil
}

// publish leaves another installer's cluster-info, which clusteradm makes
// immutable and fills from the admin's kubeconfig. Joining needs only its CA.
func (c Config) publish() workflow.Task {
	task := clusterinfo.Publish(c.Info)
	if c.ClusterInfo != nil {
		task = clusterinfo.PublishWith(*c.ClusterInfo)
	} else if c.KeepEndpoint {
		task = clusterinfo.PublishDefault(c.Info)
	}
	declared := []workflow.Task{task}
	return workflow.Computed(task.Name(), func(ctx context.Context, step *workflow.Step) ([]workflow.Task, error) {
		live, err := clusterinfo.Get(ctx, step.Client)
		if apierrors.IsNotFound(err) || err == nil && live.Labels[workflow.ManagedLabel] == "true" {
			return declared, nil
		}
		if err != nil {
			return nil, err
		}
		entry := workflow.Entry{Ref: workflow.Ref{Resource: "configmaps", Kind: "ConfigMap", Namespace: live.Namespace, Name: live.Name}, Action: workflow.Unchanged}
		if drift, err := step.Preview(ctx, declared); err != nil || slices.ContainsFunc(drift.Entries, func(e workflow.Entry) bool { return e.Ref == entry.Ref && e.Changed() }) {
			entry.Action, entry.Note = workflow.Kept, "another installer made it, with other content"
			step.Warnf("cluster-info is another installer's and differs; members trust the CA in it, so to replace it, delete it and run this again")
		}
		step.Record(entry)
		return nil, nil
	}, task).WithRemoval(func(ctx context.Context, step *workflow.Step) error {
		_, err := step.Remove(ctx, declared)
		return err
	})
}

func checkHub() workflow.Task {
	return workflow.Func(CheckHubTask, func(ctx context.Context, step *workflow.Step) error {
		served, err := clusters.Resources(ctx, step.Client, schema.GroupVersion{Group: clusterGroup, Version: "v1"})
		if err != nil {
			return err
		}
		if len(served) == 0 {
			step.Warnf("the server has no ManagedCluster API, so nothing can join until OCM's cluster manager is installed")
		}
		stored, err := tokens.List(ctx, step.Client)
		for _, s := range stored {
			if s.Labels[appLabel] == appName && s.Labels[tokens.StandingLabel] == "" && s.Live(time.Now()) {
				step.Warnf("`clusteradm get token` returns the newest token, even an expired one, and so ours in place of %s; run this again before ours expires", s.ID)
			}
		}
		return err
	})
}
