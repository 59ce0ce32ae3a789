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
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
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
	// Members has the controller keep each cluster that a Member resource on the host cluster declares enrolled.
	Members bool
	// Host says where those are.
	Host Host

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

// Host is the cluster that holds the Member resources.
type Host struct {
	// Config is required unless the controller is an Operator, whose manager's server is the host cluster.
	Config *rest.Config
	// Namespaces are those whose Members are served. They are required unless the controller is an
	// Operator, since whoever can write a Member in one of them is an admin of the fleet.
	// Under Operator a Member reaches only its own namespace's control planes, and the default is all.
	Namespaces []string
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
	for _, namespace := range c.Host.Namespaces {
		problems = append(problems, dnslabel.Check("namespace", namespace))
	}
	tasks := append(bootstrap.Tasks(recipe), c.approver().Task())
	if err := errors.Join(problems...); err != nil {
		tasks = append(tasks, workflow.Invalid("controller", err))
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
	if c.Members && !c.Operator && (c.Host.Config == nil || len(c.Host.Namespaces) == 0) {
		return fmt.Errorf("%w: members: name the host cluster, and the namespaces whose Members may join this control plane", workflow.ErrInvalid)
	}
	registerMetrics()
	server, err := connect(mgr.GetConfig())
	if err != nil {
		return err
	}
	events := newRecorder(server)
	declared, err := newMembers(c, mgr)
	if err != nil {
		return err
	}
	if c.Operator {
		return setupOperator(mgr, c, server, events, declared)
	}
	k, err := newKeeper(c, mgr.GetConfig(), reporter{events: events, about: clusterInfoReference}, declared.notifier(types.NamespacedName{}))
	if err != nil {
		return err
	}
	return errors.Join(declared.addTo(mgr, k.only), addReadiness(mgr, name, k.ready), mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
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

// addReadiness counts a replica that waits for the Lease as ready, or no rolling update could end.
func addReadiness(mgr manager.Manager, check string, ready func() error) error {
	return mgr.AddReadyzCheck(check, func(*http.Request) error {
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
// Members without Operator also take rights on Host: those of an Operator, but for Karmada resources and the Lease.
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
		for _, namespace := range orAll(opts.Namespaces) {
			add(workflow.Ref{Group: karmada.OperatorGroup, Resource: "karmadas", Namespace: namespace}, "list watch")
			add(workflow.Ref{Resource: "events", Namespace: namespace}, "create patch")
			// The last three are for the commands of register and join alone.
			add(workflow.Ref{Resource: "secrets", Namespace: namespace}, "get watch create update delete")
			if c.Members {
				add(workflow.Ref{Group: MemberGroup, Resource: memberResources.Resource, Namespace: namespace}, "get watch")
				add(workflow.Ref{Group: MemberGroup, Resource: memberResources.Resource + "/status", Namespace: namespace}, "patch")
			}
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
	add(clusters.Ref(""), "watch")
	// No Role can be put in the heartbeats' namespace before it exists.
	add(workflow.Ref{Group: heartbeatLeases.Group, Resource: heartbeatLeases.Resource}, "watch")
	if c.Members {
		all = append(all, fleet.EnrollPermissions()...)
	}
	add(workflow.Ref{Resource: "events", Namespace: clusterInfoReference.Namespace}, "create patch")
	all = slices.Concat(all, recipe, others, invite.ApproverPermissions(c.Recipe.ClusterNamespace))
	slices.SortFunc(all, func(a, b workflow.Permission) int { return strings.Compare(a.String(), b.String()) })
	return slices.Compact(all), errors.Join(recipeErr, othersErr)
}
