package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

const defaultTimeout = 5 * time.Second

// Options say what to examine. Admin, or Member, or Endpoint and Token, is required.
type Options struct {
	// Admin reaches the control plane. It is copied, and its rate limit lifted.
	// If it holds an agent's certificate, that agent's credentials are examined.
	Admin *rest.Config
	// Endpoint is the address that the member uses. It defaults to the published one.
	Endpoint string
	// Token, Pins and CA are the member's, and are checked if given. Without
	// Admin, the token is sent only to a server that a pin, the CA or the token's
	// own signature vouches for.
	Token tokens.Token
	Pins  []string
	CA    []byte
	// ClusterName has that member checked, or the name if it has not joined. A
	// fault of that member is then a failure, and not a warning. It needs Admin.
	ClusterName string
	// Probe joins as a member would, under a name that has no rights, and
	// authenticates with the certificate. It deletes its token and CSR, also when
	// the context is cancelled. It needs Admin.
	Probe bool

	// Member reaches a member cluster, whose agent is examined. It goes only with
	// Namespace, Timeout and Proxy.
	Member *rest.Config
	// Namespace holds the agent on Member, and defaults to karmada-system.
	Namespace string

	// Timeout is the limit of each check, and of each step of the probe. It defaults to 5 seconds.
	Timeout time.Duration
	// Proxy picks the proxy for the members' route. It defaults to $HTTPS_PROXY
	// and $NO_PROXY. An agent's own proxy-url comes first.
	Proxy func(*http.Request) (*url.URL, error)
}

func (o *Options) normalize() error {
	var problems []error
	note := func(err error) { problems = append(problems, err) }
	var err error
	if o.Endpoint != "" {
		o.Endpoint, err = clusterinfo.ParseEndpoint(o.Endpoint)
		note(err)
	}
	o.Pins, err = clusterinfo.ParsePins(o.Pins...)
	note(err)
	if len(o.CA) > 0 {
		info, err := clusterinfo.Info{Server: "unused.invalid", CA: o.CA}.Normalize()
		o.CA = info.CA
		note(err)
	}
	if o.ClusterName != "" {
		note(rbac.ValidateClusterName(o.ClusterName))
	}
	note(dnslabel.CheckOptional("namespace", o.Namespace))
	if o.Timeout = cmp.Or(o.Timeout, defaultTimeout); o.Timeout < 0 {
		note(fmt.Errorf("timeout: %s is negative", o.Timeout))
	}
	if o.Proxy == nil {
		o.Proxy = http.ProxyFromEnvironment
	}
	switch {
	case o.Member != nil:
		if o.Admin != nil || o.Endpoint != "" || !o.Token.IsZero() || len(o.Pins)+len(o.CA) > 0 || o.ClusterName != "" || o.Probe {
			note(errors.New("a member's kubeconfig goes with no other kubeconfig, endpoint, token, CA, cluster name or probe"))
		}
	case o.Namespace != "":
		note(errors.New("a namespace needs a member's kubeconfig"))
	case o.Admin != nil:
	case o.Endpoint == "" || o.Token.IsZero():
		note(errors.New("give an admin's kubeconfig, or an endpoint and a token"))
	case o.Probe || o.ClusterName != "":
		note(errors.New("a probe and a cluster name need an admin's kubeconfig"))
	}
	return errors.Join(problems...)
}
