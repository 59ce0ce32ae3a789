package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/kubeconfig"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// requestTimeout is the API server's own limit for a request.
const requestTimeout = time.Minute

// connection holds the flags that say which server to use.
type connection struct {
	kubeconfig, context string
	check               bootstrap.ServerCheck
}

func connectionFlags(cmd *cobra.Command) *connection {
	c := &connection{}
	cmd.Flags().StringVar(&c.kubeconfig, "kubeconfig", "", "kubeconfig `file` (default $KUBECONFIG, ~/.kube/config, or the pod's service account)")
	cmd.Flags().StringVar(&c.context, "context", "", "kubeconfig context to use")
	return c
}

// karmadaFlags is connectionFlags for a command that would do harm on a host cluster.
func karmadaFlags(cmd *cobra.Command) *connection {
	c := connectionFlags(cmd)
	cmd.Flags().BoolVar(&c.check.AnyCluster, "any-cluster", false, "go on even if the server is not a Karmada control plane")
	return c
}

// named reports whether a flag, and not only the environment, says which server to use.
func (c *connection) named() bool { return c.kubeconfig != "" || c.context != "" }

// guarded puts the check that the server is Karmada before tasks.
func (c *connection) guarded(tasks ...workflow.Task) []workflow.Task {
	return append([]workflow.Task{bootstrap.CheckServer(c.check)}, tasks...)
}

func (c *connection) config() (*rest.Config, error) {
	config, err := c.load()
	if err != nil {
		return nil, wrongCall(fmt.Errorf("kubeconfig: %w", err))
	}
	// The server's own flow control answers with 429s, which client-go honours.
	config.QPS = -1
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	config.UserAgent = "karmada-bootstrap/" + currentVersion()
	config.Timeout = requestTimeout
	return config, nil
}

func (c *connection) load() (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = c.kubeconfig
	merged, err := kubeconfig.Load(rules.GetLoadingPrecedence(), c.kubeconfig != "")
	if err != nil {
		return nil, err
	}
	if len(merged.Clusters) == 0 && !c.named() {
		config, err := rest.InClusterConfig()
		if errors.Is(err, rest.ErrNotInCluster) {
			return nil, fmt.Errorf("none found in %s: pass --kubeconfig", cmp.Or(os.Getenv(clientcmd.RecommendedConfigPathEnvVar), "~/.kube/config"))
		}
		return config, err
	}
	if c.context == "" && merged.CurrentContext == "" && len(merged.Contexts) == 1 {
		for name := range merged.Contexts {
			merged.CurrentContext = name
		}
	}
	if _, err := kubeconfig.Cluster(merged, c.context); err != nil {
		return nil, err
	}
	return clientcmd.NewNonInteractiveClientConfig(*merged, c.context, &clientcmd.ConfigOverrides{}, rules).ClientConfig()
}

func (c *connection) client() (kubernetes.Interface, error) {
	config, err := c.config()
	if err != nil {
		return nil, err
	}
	return newClient(config)
}

// karmadaClient is client, with the check made, for a command that is not a list of tasks.
func (c *connection) karmadaClient(ctx context.Context) (kubernetes.Interface, error) {
	client, err := c.client()
	if err == nil {
		_, err = workflow.Run(ctx, client, c.guarded())
	}
	return client, err
}

func newClient(config *rest.Config) (kubernetes.Interface, error) {
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, wrongCall(fmt.Errorf("kubeconfig: %w", err))
	}
	return client, nil
}
