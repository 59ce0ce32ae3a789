package doctor

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/identify"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/route"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
)

const (
	useKarmada      = "use the kubeconfig and address of the Karmada API server, not of its host cluster"
	checkKubeconfig = "check --kubeconfig and --context, and that the API server is running"
	notKarmada      = "the server is not Karmada: %s"
)

func (c *checker) checkServer(ctx context.Context, f *findings) error {
	// The diagnosis needs time too, and a server that refuses connections is retried until the end.
	asking, cancel := context.WithTimeout(ctx, c.Timeout*4/5)
	defer cancel()
	isKarmada, saw, err := identify.Karmada(asking, c.admin)
	switch {
	case err != nil:
		// Every other check is then unknown, and that must not pass for health.
		c.explainFailure(ctx, f, err)
	case isKarmada:
		f.ok("the server is a Karmada control plane")
	default:
		if agent, _ := member.Find(ctx, c.admin, "", ""); agent.Deployment != nil {
			f.failAlone("karmada-bootstrap doctor --member -n "+agent.Options.Namespace+"; or, for the control plane, use the kubeconfig of the Karmada API server",
				"this kubeconfig is a member cluster's, not the control plane's: the cluster has an agent")
		} else {
			f.fail(useKarmada+"; on a member, use karmada-bootstrap doctor --member", notKarmada, saw)
		}
	}
	return nil
}

// explainFailure says why the admin's own request failed.
func (c *checker) explainFailure(ctx context.Context, f *findings, err error) {
	config := withFiles(c.Admin)
	if cert := clientCertificate(config); isRefusal(err) && cert != nil && time.Now().After(cert.NotAfter) {
		f.failAlone("get a new kubeconfig from the installer's Secret, or renew its certificate", "the kubeconfig's certificate, for %q, %s", cert.Subject.CommonName, expiry(cert.NotAfter))
		return
	}
	if apierrors.IsUnauthorized(err) {
		f.failAlone("check --kubeconfig and --context, and get new credentials", "the server rejects the kubeconfig's credentials: they are another cluster's, or have expired, or are from a CA that it no longer accepts")
		return
	}
	r := route.Route{Endpoint: config.Host, ServerName: config.ServerName, Proxy: config.Proxy, Connections: 1}
	takenForAnonymous := apierrors.IsForbidden(err) && strings.Contains(err.Error(), "system:anonymous")
	for _, p := range r.Try(ctx).Problems(config.CAData) {
		switch {
		case is(p, route.ErrUntrusted):
			p.Advice = "check --kubeconfig and --context; if the CA was rotated, get a new kubeconfig"
		case is(p, route.ErrUnreachable):
			fix := checkKubeconfig
			if r.Scope() == route.InCluster {
				fix = "the kubeconfig has an in-cluster address, so put in one that this machine can reach"
			}
			f.failAlone(fix, "the control plane does not answer: %s", p.Cause)
			return
		case is(p, route.ErrNoClientCertificate) && !takenForAnonymous, config.Insecure && !is(p, route.ErrProxy):
			continue
		}
		f.fail(p.Advice, "the kubeconfig's server cannot be used: %s", p.Cause)
		return
	}
	f.fail(checkKubeconfig, "the control plane does not answer: %v", err)
}

func (c *checker) checkMembersServer(ctx context.Context, f *findings) error {
	client, err := c.withToken(ctx)
	if err != nil {
		return err
	}
	isKarmada, saw, err := identify.Karmada(ctx, client)
	if apierrors.IsForbidden(err) && strings.Contains(err.Error(), identify.Permission.Resource) {
		f.ok("the server has Karmada's API groups; a token may not see whether it has Nodes")
		return nil
	}
	if err != nil {
		return err
	}
	if !isKarmada {
		f.fail(useKarmada, notKarmada, saw)
	}
	f.ok("the server is a Karmada control plane")
	return nil
}

const startAggregated = "get karmada-aggregated-apiserver running; kubectl describe apiservice v1alpha1." + karmada.ClusterGroup + " says why it is not available"

// askClusterAPI returns, as its value, the answer of a Cluster API that is unavailable.
func (c *checker) askClusterAPI(ctx context.Context) (unavailable, err error) {
	if c.admin != nil {
		err = clusters.Probe(ctx, c.admin)
	} else {
		var client kubernetes.Interface
		client, err = c.withToken(ctx)
		if err != nil {
			return nil, err
		}
		// A token may not list Clusters, but the same server answers for their discovery.
		_, err = request.GetJSON[metav1.APIResourceList](ctx, client, func(r *rest.Request) { r.AbsPath("/apis", karmada.ClusterGroup, "v1alpha1").MaxRetries(0) })
		if apierrors.IsNotFound(err) {
			err = clusters.ErrNotServed
		}
	}
	var status apierrors.APIStatus
	if errors.Is(err, clusters.ErrNotServed) || errors.As(err, &status) && status.Status().Code >= http.StatusInternalServerError {
		return err, nil
	}
	return nil, err
}

func (c *checker) clusterAPIDown(ctx context.Context) bool {
	unavailable, _ := c.clusterAPI(ctx)
	return unavailable != nil
}

func (c *checker) checkClusterAPI(ctx context.Context, f *findings) error {
	unavailable, err := c.clusterAPI(ctx)
	if err != nil {
		return err
	}
	if unavailable != nil && (!c.anyCluster || !errors.Is(unavailable, clusters.ErrNotServed)) {
		f.fail(startAggregated, "the Cluster API is unavailable: %v", unavailable)
	}
	f.ok("the Cluster API answers")
	return nil
}

// manager is a controller manager, which has its leader election Lease's name.
type manager struct{ namespace, name string }

var (
	kubeManager    = manager{metav1.NamespaceSystem, "kube-controller-manager"}
	karmadaManager = manager{karmada.SystemNamespace, "karmada-controller-manager"}
)

// leaderGrace allows for a restart, and for another replica to take over.
const leaderGrace = 30 * time.Second

// leadership is what a manager's Lease tells. Without leader election it tells nothing.
type leadership struct {
	running bool
	// stopped says how the Lease shows that the manager has exited.
	stopped string
}

// readLeases goes by name alone, since an agent's can be in any namespace.
func (c *checker) readLeases(ctx context.Context) (map[string]leadership, error) {
	all := map[string]leadership{}
	err := api.List(ctx, c.admin, metav1.NamespaceAll, metav1.ListOptions{}, func(lease *coordinationv1.Lease) {
		if lease.Spec.RenewTime == nil || lease.Spec.LeaseDurationSeconds == nil || all[lease.Name].running {
			return
		}
		age, term := c.clock.Since(lease.Spec.RenewTime.Time), time.Duration(*lease.Spec.LeaseDurationSeconds)*time.Second
		state := leadership{running: age <= term && ptr.Deref(lease.Spec.HolderIdentity, "") != ""}
		if age > term+leaderGrace {
			state.stopped = lease.Name + " is not running: it last renewed its Lease " + ago(age)
		}
		all[lease.Name] = state
	})
	return all, err
}

// leader tells nothing where the Leases cannot be read, which the check "controllers" reports.
func (c *checker) leader(ctx context.Context, name string) leadership {
	all, _ := c.leases(ctx)
	return all[name]
}

func (m manager) start() string {
	return "get " + m.name + " running; its pod's log on the host cluster says why it exited"
}

// checkControllers says nothing of a manager that has no Lease.
func (c *checker) checkControllers(ctx context.Context, f *findings) error {
	all, err := c.leases(ctx)
	for _, m := range []manager{kubeManager, karmadaManager} {
		switch state := all[m.name]; {
		case state.stopped != "":
			f.fail(m.start()+"; if it runs without leader election now, kubectl -n "+m.namespace+" delete lease "+m.name, "%s", state.stopped)
		case state.running:
			f.add(OK, "", "%s holds its Lease", m.name)
		}
	}
	return err
}

// whyIdle says why one of a manager's controllers does nothing. needs are the
// flags that it takes beside its name.
func (c *checker) whyIdle(ctx context.Context, m manager, controller, needs string) (cause, fix string) {
	enable := "with " + controller + " among its --controllers" + needs
	switch state := c.leader(ctx, m.name); {
	case state.stopped != "":
		return state.stopped, m.start()
	case state.running:
		return m.name + " is running, but not its " + controller + " controller", "run " + m.name + " " + enable
	}
	return m.name + " has exited, or runs without its " + controller + " controller", "check that " + m.name + " is running, and then that it runs " + enable
}
