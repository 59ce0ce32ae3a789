// Package ocm prepares an Open Cluster Management hub for `clusteradm join`, and
// gives a managed cluster's work agent the rights that manifests need. It is
// built from the same tasks as the Karmada recipe, and imports nothing of OCM.
//
// `clusteradm get token` returns the newest token even if it has expired, so on a
// hub with no token cleaner, run the tasks again in time.
//
// # Add-ons that never install
//
// For a template add-on, OCM ignores installNamespace, and agentInstallNamespace replaces only
// a namespace that a manifest already has. A Deployment with none fails with "the server does
// not allow this method on the requested resource". Fill the namespaces in first, with
// manifests.Resolve, and give the result to `clusteradm addon create`.
package ocm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/shell"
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

// Config describes a hub. Only Info or ClusterInfo is required.
type Config struct {
	// Info names the endpoint and the CA, and ClusterInfo has their defaults, as in bootstrap.Config.
	Info        clusterinfo.Info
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
	tasks := append(rights(), cfg.publish(), cfg.token().Task().WithLabels(map[string]string{appLabel: appName}), checkHub())
	for i, t := range tasks {
		tasks[i] = t.WithLabels(cfg.Labels)
	}
	return tasks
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
	clusterInfo := api.Needs[*corev1.ConfigMap](metav1.NamespacePublic, bootstrapapi.ConfigMapClusterInfo, "get")

	return []workflow.Task{
		workflow.ObjectWithRule("bootstrap-role", role, shareWithClusteradm),
		workflow.Objects("bootstrap-binding", &rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: bootstrapRole + ":managedcluster"},
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: bootstrapRole}, Subjects: []rbacv1.Subject{tokenHolders},
		}),
		rbac.Grant(bootstrapRole+":cluster-info", tokenHolders, clusterInfo),
	}
}

// shareWithClusteradm takes nothing from a role that clusteradm wrote, before us
// or after: its service-account tokens are bound to that role too.
func shareWithClusteradm(live, next *rbacv1.ClusterRole) ([]string, error) {
	if live == nil {
		return nil, nil
	}
	extra := rules.Missing(next.Rules, live.Rules)
	if live.Labels[workflow.ManagedLabel] != "true" || rules.Equal(extra, []rbacv1.PolicyRule{rules.One("get", "", "configmaps", "")}) {
		next.Rules = slices.Concat(live.Rules, rules.Merge(rules.Missing(live.Rules, next.Rules)))
	}
	return nil, nil
}

// publish leaves another installer's cluster-info, which clusteradm makes
// immutable and fills from the admin's kubeconfig. Joining needs only its CA.
func (c Config) publish() workflow.Task {
	declared := []workflow.Task{clusterinfo.Publish(c.Info, c.ClusterInfo)}
	return workflow.Func(clusterinfo.PublishTask, func(ctx context.Context, step *workflow.Step) error {
		live, err := api.Find[*corev1.ConfigMap](ctx, step.Client, metav1.NamespacePublic, bootstrapapi.ConfigMapClusterInfo)
		if err != nil {
			return err
		}
		if live == nil || live.Labels[workflow.ManagedLabel] == "true" {
			_, err := step.Run(ctx, declared)
			return err
		}
		entry := workflow.Entry{Ref: api.Ref(live), Action: workflow.Unchanged}
		drift, err := step.Preview(ctx, declared)
		if err != nil || slices.ContainsFunc(drift.Entries, func(e workflow.Entry) bool { return e.Ref == entry.Ref && e.Changed() }) {
			entry.Action, entry.Note = workflow.Kept, "another installer made it, with other content"
			step.Warnf("cluster-info is another installer's and differs; members trust the CA in it, so to replace it, delete it and run this again")
		}
		step.Record(entry)
		return nil
	}, declared...)
}

func checkHub() workflow.Task {
	return workflow.Func("check-hub", func(ctx context.Context, step *workflow.Step) error {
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

// JoinOptions shape the command of [JoinCommand].
type JoinOptions struct {
	// ClusterName, if empty, is left as the placeholder CLUSTER_NAME.
	ClusterName string
	// Wait, if set, is how long to wait for the token and its permissions to be in force.
	Wait time.Duration
}

// JoinCommand returns the `clusteradm join` command line, quoted for a POSIX
// shell. It holds the secret of the token that [Tasks] keeps.
func JoinCommand(ctx context.Context, client kubernetes.Interface, cfg Config, opts JoinOptions) (string, error) {
	if err := dnslabel.CheckOptional("cluster name", opts.ClusterName); err != nil {
		return "", fmt.Errorf("%w: %w", workflow.ErrInvalid, err)
	}
	token, _, err := cfg.token().Current(ctx, client)
	if err != nil {
		return "", err
	}
	server := cfg.Info.Server
	if server == "" && cfg.ClusterInfo != nil {
		live, err := clusterinfo.Get(ctx, client)
		if err != nil {
			return "", err
		}
		// Another installer's may be odd in other ways, and still have an endpoint.
		published, _ := clusterinfo.FromConfigMap(live)
		server = cmp.Or(published.Server, cfg.ClusterInfo.Default.Server)
	}
	server, err = clusterinfo.ParseEndpoint(server)
	if err != nil {
		return "", err
	}
	if opts.Wait > 0 {
		if _, err := workflow.Run(ctx, client, []workflow.Task{rbac.WaitInForce(opts.Wait, rights()...), tokens.WaitAccepted(token, opts.Wait)}); err != nil {
			return "", err
		}
	}
	return shell.Join("clusteradm", "join", "--hub-token", token.Reveal(), "--hub-apiserver", server, "--cluster-name", cmp.Or(opts.ClusterName, "CLUSTER_NAME")), nil
}
