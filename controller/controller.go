package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// name is the controller's in logs, Events and metrics.
const name = "karmada-bootstrap"

const defaultResync = 10 * time.Minute

// Controller says what to keep right. The zero value serves the one control
// plane that its manager talks to. It does nothing until that manager is started.
type Controller struct {
	// Operator makes the manager's server a host cluster, on which the controller
	// serves every Karmada resource. Annotations such as [EndpointAnnotation] configure each.
	Operator bool

	// Recipe has the choices to enforce, and may be empty. The kubeconfig supplies
	// the default endpoint and CA. Unless it or an admin has chosen a token approver,
	// the controller records rbac.ControllerApprover. Its Owner and Labels go on
	// everything that the controller creates, but for Events.
	// The recipe can hold no token: see [RegisterCommandAnnotation].
	Recipe bootstrap.Config
	// MaxValidity is that of invite.Approver.
	MaxValidity time.Duration
	// Resync is the time between passes while nothing changes. It defaults to ten minutes.
	Resync time.Duration
	// AnyCluster serves a server that is not a Karmada control plane. On an
	// ordinary cluster, that overwrites its cluster-info.
	AnyCluster bool
}

// Validate returns every problem with c. The error matches workflow.ErrInvalid.
func (c Controller) Validate() error {
	var problems []error
	if c.Resync < 0 {
		problems = append(problems, fmt.Errorf("resync: %s is negative", c.Resync))
	}
	if len(c.Recipe.Tokens) > 0 || c.Recipe.Standing != nil {
		problems = append(problems, errors.New("tokens: every pass would store a recipe's again, so that they could never be withdrawn"))
	}
	recipe := c.withDefault(clusterinfo.Info{}).Recipe
	if recipe.ClusterInfo.ResetEndpoint || recipe.ClusterInfo.ResetCA {
		problems = append(problems, errors.New("reset: on every pass, it would undo each choice that an admin makes"))
	}
	if c.Operator && recipe.Info.Server+recipe.ClusterInfo.Default.Server != "" {
		problems = append(problems, fmt.Errorf("endpoint: each Karmada has its own, in the annotation %s", EndpointAnnotation))
	}
	if c.Operator && len(recipe.Info.CA)+len(recipe.ClusterInfo.Default.CA) > 0 {
		problems = append(problems, errors.New("CA: each Karmada has its own, so one cannot be named for all"))
	}
	tasks := append(bootstrap.Tasks(recipe), c.approver().Task())
	if len(problems) > 0 {
		tasks = append(tasks, workflow.Invalid("controller", errors.Join(problems...)))
	}
	return workflow.Validate(tasks)
}

// SetupWithManager adds the controller to a manager. It runs only on the leader,
// needs nothing in the manager's scheme, and adds a readiness check and its metrics.
// [Controller.Permissions] has the rights that the manager's identity needs.
func (c Controller) SetupWithManager(mgr manager.Manager) error {
	if err := c.Validate(); err != nil {
		return err
	}
	registerMetrics()
	server, err := connect(mgr.GetConfig())
	if err != nil {
		return err
	}
	events := newRecorder(server)
	if c.Operator {
		return setupOperator(mgr, c, server, events)
	}
	k, err := newKeeper(c, mgr.GetConfig(), reporter{events: events, about: clusterInfoReference})
	if err != nil {
		return err
	}
	return errors.Join(addReadiness(mgr, k.ready), mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		k.run(klog.NewContext(ctx, mgr.GetLogger().WithName(name)))
		k.end()
		events().Shutdown()
		return nil
	})))
}

func (c Controller) approver() invite.Approver {
	return invite.Approver{MaxValidity: c.MaxValidity, Config: c.Recipe}
}

// withDefault returns c with own as the default endpoint and CA, where its recipe has none.
func (c Controller) withDefault(own clusterinfo.Info) Controller {
	opts := ptr.Deref(c.Recipe.ClusterInfo, clusterinfo.Options{})
	opts.Default.Server = cmp.Or(opts.Default.Server, own.Server)
	if len(opts.Default.CA) == 0 {
		opts.Default.CA = own.CA
	}
	c.Recipe.ClusterInfo = &opts
	return c
}

func (c Controller) resync() time.Duration { return cmp.Or(c.Resync, defaultResync) }

// clients share one connection to a server.
type clients struct {
	kubernetes.Interface
	metadata metadata.Interface
	http     *http.Client
}

func connect(config *rest.Config) (clients, error) {
	config = rest.CopyConfig(config)
	// A timeout would end every watch, and the server's own flow control takes the limiter's place.
	config.Timeout, config.QPS, config.RateLimiter = 0, -1, nil
	if config.Proxy == nil {
		// This is the default. Naming it keeps the transport out of client-go's cache, which never forgets a credential.
		config.Proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	config.UserAgent = cmp.Or(config.UserAgent, name)
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return clients{}, err
	}
	typed, typedErr := kubernetes.NewForConfigAndClient(config, httpClient)
	partial, partialErr := metadata.NewForConfigAndClient(config, httpClient)
	return clients{typed, partial, httpClient}, cmp.Or(typedErr, partialErr)
}

// addReadiness counts a replica that waits for the Lease as ready, or no rolling update could end.
func addReadiness(mgr manager.Manager, ready func() error) error {
	return mgr.AddReadyzCheck(name, func(*http.Request) error {
		select {
		case <-mgr.Elected():
			return ready()
		default:
			return nil
		}
	})
}

// Permissions returns the rights that the controller needs on its manager's
// server; rbac.Grant turns them into RBAC. Under Operator that is the host
// cluster, and each control plane is reached as its admin. opts.Config may be nil.
func (c Controller) Permissions(opts RunOptions) ([]workflow.Permission, error) {
	if err := c.validateWith(opts); err != nil {
		return nil, err
	}
	var all []workflow.Permission
	add := func(ref workflow.Ref, verbs string) {
		for verb := range strings.FieldsSeq(verbs) {
			all = append(all, workflow.Permission{Verb: verb, Group: ref.Group, Resource: ref.Resource, Namespace: ref.Namespace, Name: ref.Name})
		}
	}
	if opts.LeaderElect {
		leases := workflow.Ref{Group: coordinationv1.GroupName, Resource: "leases", Namespace: opts.leaseNamespace()}
		add(leases, "create")
		leases.Name = c.leaseName()
		add(leases, "get update")
		add(workflow.Ref{Resource: "events", Namespace: leases.Namespace}, "create patch")
	}
	if c.Operator {
		namespaces := opts.Namespaces
		if len(namespaces) == 0 {
			namespaces = []string{metav1.NamespaceAll}
		}
		for _, namespace := range namespaces {
			add(workflow.Ref{Group: karmada.OperatorGroup, Resource: "karmadas", Namespace: namespace}, "list watch")
			add(workflow.Ref{Resource: "events", Namespace: namespace}, "create patch")
			// The last three are for the register command alone.
			add(workflow.Ref{Resource: "secrets", Namespace: namespace}, "get watch create update delete")
		}
		return all, nil
	}

	recipe, recipeErr := bootstrap.Permissions(c.Recipe)
	others, othersErr := workflow.Permissions([]workflow.Task{tokens.Prune()})
	for ref := range c.watched() {
		add(ref, "list watch")
	}
	add(workflow.Ref{Resource: "configmaps", Namespace: metav1.NamespacePublic, Name: clusterInfoReference.Name}, "watch")
	add(tokenSecrets, "list watch")
	add(workflow.Ref{Resource: "events", Namespace: clusterInfoReference.Namespace}, "create patch")
	all = slices.Concat(all, recipe, others, invite.ApproverPermissions(c.Recipe.ClusterNamespace))
	slices.SortFunc(all, func(a, b workflow.Permission) int { return strings.Compare(a.String(), b.String()) })
	return slices.Compact(all), errors.Join(recipeErr, othersErr)
}
