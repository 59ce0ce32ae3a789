package ocm

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/shell"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// JoinCommand returns the `clusteradm join` command line for the token that
// [Tasks] keeps, quoted for a POSIX shell. With no cluster name it has the
// placeholder CLUSTER_NAME. If wait is not zero, it first waits that long for the
// token's permissions to be in force and for the server to accept it.
func JoinCommand(ctx context.Context, client kubernetes.Interface, cfg Config, cluster string, wait time.Duration) (string, error) {
	if problems := validation.IsDNS1123Label(cluster); cluster != "" && len(problems) > 0 {
		return "", fmt.Errorf("%w: cluster name %q: %s", workflow.ErrInvalid, cluster, problems[0])
	}
	token, _, err := cfg.token().Current(ctx, client)
	if err != nil {
		return "", err
	}
	server := cfg.Info.Server
	if cfg.KeepEndpoint {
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
