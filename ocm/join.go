package ocm

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/shell"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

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
	cluster, wait := opts.ClusterName, opts.Wait
	if err := dnslabel.CheckOptional("cluster name", cluster); err != nil {
		return "", fmt.Errorf("%w: %w", workflow.ErrInvalid, err)
	}
	token, _, err := cfg.token().Current(ctx, client)
	if err != nil {
		return "", err
	}
	server := cfg.Info.Server
	named := !cfg.KeepEndpoint
	if opts := cfg.ClusterInfo; opts != nil {
		server, named = cmp.Or(opts.Chosen.Server, opts.Default.Server), opts.Chosen.Server != ""
	}
	if !named {
		live, err := clusterinfo.Get(ctx, client)
		if err != nil {
			return "", err
		}
		// Another installer's may be odd in other ways, and still have an endpoint.
		published, _ := clusterinfo.FromConfigMap(live)
		server = cmp.Or(published.Server, server)
	}
	if server, err = clusterinfo.ParseEndpoint(server); err != nil {
		return "", err
	}
	if wait > 0 {
		if _, err := workflow.Run(ctx, client, []workflow.Task{rbac.WaitInForce(wait, rights()...), tokens.WaitAccepted(token, wait)}); err != nil {
			return "", err
		}
	}
	return shell.Join("clusteradm", "join", "--hub-token", token.Reveal(), "--hub-apiserver", server, "--cluster-name", cmp.Or(cluster, "CLUSTER_NAME")), nil
}
