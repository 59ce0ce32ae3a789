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
	_ "k8s.io/client-go/plugin/pkg/client/auth"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/input"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	// requestTimeout is the API server's own limit for a request.
	requestTimeout = time.Minute
	// minRequestTimeout leaves time to take a token back after a very short --timeout.
	minRequestTimeout = 5 * time.Second
	// usualRetries is about how long the library retries when it is given no limit.
	usualRetries = 10 * time.Second
)

// connection holds the flags that say which server to use.
type connection struct {
	kubeconfig, context string
	check               bootstrap.ServerCheck
	as                  rest.ImpersonationConfig
	// timeout is nil unless a flag limits requests.
	timeout *time.Duration
	// inPod is true if the default is the pod's service account alone, since $KUBECONFIG is another server's.
	inPod bool
	cmd   *cobra.Command
}

func connectionFlags(cmd *cobra.Command) *connection {
	c := &connection{cmd: cmd}
	cmd.Flags().StringVar(&c.kubeconfig, "kubeconfig", "", "kubeconfig `file` (default $KUBECONFIG, ~/.kube/config, or the pod's service account)")
	cmd.Flags().StringVar(&c.context, "context", "", "kubeconfig context to use")
	cmd.Flags().StringVar(&c.as.UserName, "as", "", "`user` to impersonate")
	cmd.Flags().StringArrayVar(&c.as.Groups, "as-group", nil, "`group` to impersonate; may be repeated")
	cmd.Flags().StringVar(&c.as.UID, "as-uid", "", "`UID` to impersonate")
	cmd.Flags().Func("request-timeout", "`time` to wait for the reply to one request; 0 for no limit (default 1m)", func(value string) error {
		timeout, err := clientcmd.ParseTimeout(value)
		c.timeout = &timeout
		if timeout < 0 {
			return errors.New("it is negative")
		}
		return err
	})
	cmd.PreRun = func(*cobra.Command, []string) { c.limitRequests() }
	return c
}

// limitRequests keeps one request, and its retries, from outlasting a limit that the user gave.
func (c *connection) limitRequests() {
	flags := c.cmd.Flags()
	if whole, err := flags.GetDuration("timeout"); err == nil && flags.Changed("timeout") && c.timeout == nil && whole < requestTimeout {
		c.timeout = ptr.To(max(whole, minRequestTimeout))
	}
	if c.timeout != nil && *c.timeout > 0 && *c.timeout < requestTimeout {
		c.cmd.SetContext(workflow.WithRetryFor(c.cmd.Context(), min(*c.timeout, usualRetries)))
	}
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
	ctx := c.cmd.Context()
	// A kubeconfig, or a file that it names, may be a pipe that nobody writes to.
	config, err := input.Await(ctx, c.load)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		return nil, usagef("kubeconfig: %w", err)
	}
	// The server's own flow control answers with 429s, which are retried.
	config.QPS = -1
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	config.UserAgent = "karmada-bootstrap/" + currentVersion()
	config.Timeout = *cmp.Or(c.timeout, ptr.To(requestTimeout))
	if c.as.UserName != "" {
		config.Impersonate = c.as
	} else if len(c.as.Groups) > 0 || c.as.UID != "" {
		return nil, usagef("--as-group and --as-uid need --as")
	}
	return config, nil
}

func (c *connection) load() (*rest.Config, error) {
	if c.inPod && !c.named() {
		config, err := rest.InClusterConfig()
		if errors.Is(err, rest.ErrNotInCluster) {
			return nil, errors.New("this is no pod of the host cluster: pass --host-kubeconfig")
		}
		return config, err
	}
	merged, err := c.readKubeconfig()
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
	if err := input.ReadKubeconfigFiles(merged, c.context); err != nil {
		return nil, err
	}
	return clientcmd.NewNonInteractiveClientConfig(*merged, c.context, &clientcmd.ConfigOverrides{}, c.rules()).ClientConfig()
}

func (c *connection) rules() *clientcmd.ClientConfigLoadingRules {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = c.kubeconfig
	return rules
}

func (c *connection) readKubeconfig() (*clientcmdapi.Config, error) {
	return input.LoadKubeconfig(c.rules().GetLoadingPrecedence(), c.kubeconfig != "")
}

func (c *connection) client() (kubernetes.Interface, error) {
	config, err := c.config()
	if err != nil {
		return nil, err
	}
	return newClient(config)
}

// karmadaClient is client, with the check made, for a command that is not a list of tasks.
func (c *connection) karmadaClient() (kubernetes.Interface, error) {
	client, err := c.client()
	if err == nil {
		_, err = workflow.Run(c.cmd.Context(), client, c.guarded())
	}
	return client, err
}

func newClient(config *rest.Config) (kubernetes.Interface, error) {
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, usagef("kubeconfig: %w", err)
	}
	// The library retries within the user's limits, and says when the server is throttling.
	return request.Once(client), nil
}
