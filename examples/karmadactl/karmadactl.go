// Package karmadactl shows what replaces each of karmadactl's bootstrap functions. The names are those
// of Karmada at f8fdd02df, just before 1.19. Importing the library changes the version of no module there.
package karmadactl

import (
	"context"
	"fmt"
	"io"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Init replaces createExtraResources, and the three functions that grant the user roles. Its tasks stand for these:
//
//	CreateBootstrapConfigMapIfNotExists        clusterinfo.Publish
//	CreateClusterInfoRBACRules                 rbac.AnonymousRead
//	grantAccessPermissionToAgentRBACGenerator  rbac.Generator
//	AllowBootstrapTokensToPostCSRs             rbac.PostCSRs
//	AutoApproveKarmadaAgentBootstrapTokens     rbac.AutoApprove
//	AutoApproveAgentCertificateRotation        rbac.CertificateRotation
//
// It runs before kube-controller-manager has started, so it waits for no signature.
func Init(ctx context.Context, client kubernetes.Interface, karmadaKubeconfig string) error {
	own, err := clusterinfo.FromKubeconfigFile(karmadaKubeconfig, "")
	if err != nil {
		return err
	}
	_, err = bootstrap.Ensure(ctx, client, bootstrap.Config{
		ClusterInfo: &clusterinfo.Options{Default: own},
		UserRoles:   &rbac.UserRoleOptions{},
		Labels:      map[string]string{"karmada.io/system": "true"},
	})
	return err
}

// CreateToken replaces GenerateRandomBootstrapToken, CreateNewToken and GenerateRegisterCommand. It waits until
// the command works, and takes the token back if that cannot be printed. The command has the published
// endpoint, where Karmada's has the kubeconfig's. For the other subcommands, see tokens.List and tokens.Delete.
func CreateToken(ctx context.Context, client kubernetes.Interface, out io.Writer, parentCommand string, ttl time.Duration, groups []string) error {
	spec := tokens.Spec{TTL: ttl, NeverExpire: ttl == 0, Groups: groups, Labels: map[string]string{"karmada.io/system": "true"}}
	if len(groups) == 0 {
		spec.Groups = []string{tokens.None} // An empty list means the default. So it is with Usages.
	}
	_, err := bootstrap.Issue(ctx, client, bootstrap.IssueOptions{Spec: spec, Register: true, Wait: time.Minute,
		Deliver: func(command bootstrap.Command) error {
			command.RegisterProgram = parentCommand // Such as "kubectl karmada".
			line, err := command.Register()
			if err == nil {
				_, err = fmt.Fprintln(out, line)
			}
			return err
		},
	})
	return err
}

// Register replaces GenerateRBACResources, ensureAgentRBACResourcesExistInControlPlane and their rollback.
// The undo deletes only what this run created, so it leaves a live agent of the same name whole. A confined
// generator may delete nothing, and may not read recorded agent rules, so pass those in AgentOptions.Rules.
// For the discovery that comes first, see tokens.Parse and clusterinfo.VerifySignature.
func Register(ctx context.Context, generator kubernetes.Interface, clusterName, clusterNamespace string, deployAgent func() error) error {
	var created workflow.Journal
	rights := rbac.Agents(rbac.AgentOptions{ClusterNamespace: clusterNamespace}, clusterName).CreateOnly()
	_, err := workflow.Run(ctx, generator, []workflow.Task{rights}, workflow.Track(&created))
	if err == nil {
		err = deployAgent()
	}
	if err != nil {
		if _, undoErr := created.Undo(context.WithoutCancel(ctx)); undoErr != nil {
			klog.Warningf("The agent's rights stay: %v", undoErr)
		}
	}
	return err
}

// Unregister replaces the methods Delete, List and ToString of RBACResources. admin is nil if there is only the agent's kubeconfig.
func Unregister(ctx context.Context, admin kubernetes.Interface, out io.Writer, clusterName, clusterNamespace string) error {
	agent := rbac.AgentOptions{ClusterNamespace: clusterNamespace}
	if admin != nil {
		_, err := workflow.Run(ctx, admin, []workflow.Task{rbac.RemoveAgents(agent, clusterName)})
		return err
	}
	objects, err := rbac.AgentObjects(agent, clusterName)
	for _, obj := range objects {
		fmt.Fprintln(out, "left for an admin to delete:", obj.GetObjectKind().GroupVersionKind().Kind, klog.KObj(obj))
	}
	return err
}
