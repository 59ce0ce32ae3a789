package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/roles"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// EnrollTask is the name of the task that [Enroll] runs on the control plane.
const EnrollTask = "enroll"

// An error of [Enroll] may match these, rbac.ErrRemoved, or those of the packages member and join.
var (
	// ErrTaken means that another cluster has the name, and [EnrollOptions.Rejoin] is not set.
	ErrTaken = invite.ErrTaken
	// ErrUnreachable means that the member cannot be read. Nothing was changed.
	ErrUnreachable = errors.New("the member cannot be reached")
	// ErrNotJoined means that the name has no Cluster, so that only the member's own client can reach it.
	ErrNotJoined = errors.New("there is no Cluster of that name, so the cluster proxy cannot reach it")
)

// EnrollOptions say which cluster is to be a member, and with what agent. Only Cluster is required.
type EnrollOptions struct {
	// Cluster is the member's name.
	Cluster string
	// Member is the client of the member's admin. If it is nil, the member is reached through Karmada's cluster proxy.
	Member kubernetes.Interface
	// Agent needs an Image for a new member. Empty fields keep an existing agent's values. Leave its ClusterName empty.
	Agent member.Options
	// Endpoint is the address at which this member reaches the control plane. The member keeps it as its own,
	// unless it is the published one. By default, a member that has none of its own follows the published endpoint.
	Endpoint string
	// Rejoin allows a name that another cluster has, or that was removed. The cluster gets a new user name, and the
	// earlier certificate loses its rights for good. The Cluster keeps its labels, taints and Works.
	Rejoin bool
	// Validity is that of a new certificate, and defaults to 365 days.
	Validity time.Duration
	// Config gives its owner and labels to every object that is created. Nothing else of it is used.
	Config bootstrap.Config
	// Wait is how long to wait until the Cluster is Ready. Zero does not wait, and so puts nothing back.
	Wait time.Duration
	// WaitOnlyToRevert waits only for an agent that was Ready before it was changed. It is for a caller that watches the Cluster.
	WaitOnlyToRevert bool
	// Progress, if set, is told what Enroll is doing or waiting for.
	Progress func(message string)
}

// Validate returns every problem with o. The error matches workflow.ErrInvalid.
func (o EnrollOptions) Validate() error {
	problems := []error{rbac.ValidateClusterName(o.Cluster)}
	if o.Agent.ClusterName != "" && o.Agent.ClusterName != o.Cluster {
		problems = append(problems, errors.New("cluster name: Cluster and Agent disagree"))
	}
	if o.Agent.ClusterNamespace != "" {
		problems = append(problems, rbac.ValidateClusterNamespace(o.Agent.ClusterNamespace))
	}
	if o.Endpoint != "" {
		_, err := clusterinfo.ParseEndpoint(o.Endpoint)
		problems = append(problems, err)
	}
	if o.Wait < 0 {
		problems = append(problems, fmt.Errorf("wait: %s is negative", o.Wait))
	}
	if err := errors.Join(problems...); err != nil {
		return errors.Join(fmt.Errorf("%w: %w", workflow.ErrInvalid, err), o.Agent.Validate())
	}
	return o.Agent.Validate()
}

// Enrollment is what [Enroll] did, as far as it got.
type Enrollment struct {
	Cluster string `json:"cluster"`
	// New is true if the cluster had no agent.
	New bool `json:"new,omitempty"`
	// Issued, if set, says why the agent got a new certificate, or in a dry run would.
	Issued string `json:"issued,omitempty"`
	// Agent and Expires describe the agent and its certificate. They are set after a success.
	Agent   *Agent    `json:"agent,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
	// ControlPlane and Member are the reports of the two sides.
	ControlPlane workflow.Report `json:"controlPlane"`
	Member       workflow.Report `json:"member"`
	// Err is the error of Enroll.
	Err error `json:"-"`
}

// Changed reports whether anything was written, or in a dry run would be.
func (e Enrollment) Changed() bool { return e.ControlPlane.Changed() || e.Member.Changed() }

// Enroll makes a cluster a healthy member of the control plane, whose admin the client is.
// It looks at both sides and does only what is missing, so it can be run again after
// any interruption, and writes nothing if all is well. It needs no token and no approver.
//
// A new cluster gets a certificate, its rights and its agent. For a member, Enroll upgrades the agent,
// restores its rights, renews a certificate that is near its end, expired or rejected, and gives it the
// published CAs and endpoint. It proves those from here first. If an agent that was Ready does not come
// back within opts.Wait, it is put back as it was. Enroll refuses an agent that another tool owns.
//
// runOpts hold for both sides. To test a caller, use two servers of the package bootstraptest.
func Enroll(ctx context.Context, client kubernetes.Interface, opts EnrollOptions, runOpts ...workflow.Option) (Enrollment, error) {
	e := &enrollment{EnrollOptions: opts, runOpts: runOpts, result: Enrollment{Cluster: opts.Cluster}}
	if e.Progress == nil {
		e.Progress = func(string) {}
	}
	e.result.Err = opts.Validate()
	if e.result.Err == nil {
		task := workflow.Func(EnrollTask, e.run).WithLabels(opts.Config.ObjectLabels())
		e.result.ControlPlane, e.result.Err = workflow.Run(ctx, client, []workflow.Task{task}, runOpts...)
	}
	return e.result, e.result.Err
}

// enrollment is one call of Enroll.
type enrollment struct {
	EnrollOptions
	runOpts []workflow.Option
	result  Enrollment

	// step is the control plane's.
	step *workflow.Step
	// published has the endpoint, the CAs and the recorded cluster namespace.
	published bootstrap.Command
	// cluster is nil if the name has none.
	cluster *clusters.Cluster
	live    member.Agent
	standing
}

func (e *enrollment) run(ctx context.Context, step *workflow.Step) error {
	e.step = step
	if err := e.readControlPlane(ctx); err != nil {
		return err
	}
	if err := e.readHolder(ctx); err != nil {
		return err
	}
	if e.removed.Has(e.Cluster) && !e.Rejoin {
		return fmt.Errorf("cluster %s: %w", e.Cluster, rbac.ErrRemoved)
	}
	if err := e.readMember(ctx); err != nil {
		return err
	}
	if err := e.judge(ctx); err != nil {
		return err
	}
	agent := e.Agent
	agent.ClusterName, agent.ClusterNamespace = e.Cluster, e.rights.ClusterNamespace
	creds, err := e.credentials(ctx)
	if err != nil {
		return err
	}

	converge := e.live.Converge(member.ConvergeOptions{
		Agent: agent, Credentials: creds, ControlPlane: step, Admit: e.admit, Wait: e.Wait, WaitOnlyToRevert: e.WaitOnlyToRevert, Progress: e.Progress,
	})
	e.result.Member, err = workflow.Run(ctx, e.Member, []workflow.Task{converge.WithLabels(step.Labels)}, e.runOpts...)
	if err != nil {
		return err
	}
	seen := agentcsr.Agent{Image: cmp.Or(agent.Image, e.live.Options.Image), Endpoint: creds.Server, OwnEndpoint: creds.OwnEndpoint, CAs: agentcsr.Fingerprints(creds.CA)}
	e.result.Agent, e.result.Expires = (*Agent)(&seen), creds.Expires
	if creds.Certificate == nil {
		return nil
	}
	_, certificate := invitation.Describe(creds.Certificate)
	return invitation.RecordSeen(ctx, step, e.Cluster, invitation.Record{Certificate: certificate, Agent: &seen})
}

func (e *enrollment) readControlPlane(ctx context.Context) (err error) {
	client := e.step.Client
	if request.IsFake(client) {
		return errors.New("a fake clientset signs no certificate; use a server of the package bootstraptest")
	}
	e.published, err = bootstrap.CommandFor(ctx, client, tokens.Token{})
	if err == nil {
		e.cluster, err = clusters.Get(ctx, client, e.Cluster)
	}
	switch {
	case errors.Is(err, bootstrap.ErrNotPublished), errors.Is(err, clusters.ErrNotServed):
		return cmp.Or(e.checkServer(ctx), err)
	case e.cluster == nil:
	case e.cluster.DeletionTimestamp != nil:
		return fmt.Errorf("the Cluster %s is being deleted; run again once it is gone, and stop its agent if it stays", e.Cluster)
	case e.cluster.Spec.SyncMode != karmada.PullMode:
		return fmt.Errorf("the Cluster %s is in Push mode; to give it an agent, first set its spec.syncMode to Pull", e.Cluster)
	}
	return err
}

// checkServer is left out where the name has a Cluster or an agent's rights, since those show a control plane.
func (e *enrollment) checkServer(ctx context.Context) error {
	_, err := e.step.Run(ctx, []workflow.Task{bootstrap.CheckServer(bootstrap.ServerCheck{})})
	return err
}

const (
	// A member that is down must not keep a fleet waiting.
	reachRetries = 2 * time.Second
	reachTimeout = 30 * time.Second
)

func (e *enrollment) readMember(ctx context.Context) (err error) {
	proxied, way := e.Member == nil, ""
	switch {
	case !proxied:
	case e.cluster == nil:
		return fmt.Errorf("cluster %s: %w", e.Cluster, ErrNotJoined)
	case e.cluster.Spec.APIEndpoint == "" || e.cluster.Spec.ImpersonatorSecretRef == nil:
		return fmt.Errorf("%w: its Cluster has no endpoint or no credentials for the cluster proxy", ErrUnreachable)
	// A mistake in these would cut off the only way to mend it.
	case cmp.Or(e.Agent.APIEndpoint, e.cluster.Spec.APIEndpoint) != e.cluster.Spec.APIEndpoint, cmp.Or(e.Agent.APIProxy, e.cluster.Spec.ProxyURL) != e.cluster.Spec.ProxyURL:
		return fmt.Errorf("%w: the cluster proxy depends on the member's endpoint and proxy, so changing them takes the member's own kubeconfig", workflow.ErrInvalid)
	default:
		way, e.Agent.APIEndpoint, e.Agent.APIProxy = " through the cluster proxy", e.cluster.Spec.APIEndpoint, e.cluster.Spec.ProxyURL
		e.Member, err = clusters.Proxy(e.step.Client, e.Cluster)
		if err != nil {
			return err
		}
	}
	bounded, cancel := context.WithTimeout(workflow.WithRetryFor(ctx, reachRetries), reachTimeout)
	defer cancel()
	e.live, err = member.Find(bounded, e.Member, e.Agent.Namespace, e.Cluster)
	switch {
	case errors.As(err, new(*workflow.Error)) && ctx.Err() == nil:
		return fmt.Errorf("%w%s: %w", ErrUnreachable, way, err)
	case err != nil:
		return err
	case proxied && !e.hasCluster():
		return fmt.Errorf("%w: the endpoint in its Cluster leads to a cluster with another ID", ErrUnreachable)
	}
	e.result.New = e.live.Deployment == nil
	return nil
}

// hasCluster reports whether the name's Cluster is this member's.
func (e *enrollment) hasCluster() bool { return e.cluster != nil && e.cluster.Spec.ID == e.live.ID }

// EnrollPermissions returns what [Enroll] asks of the control plane. Whoever can approve
// CSRs and grant rights can become anyone, so guard the caller's credentials as an admin's.
// On a member, the caller must be an admin, also where the cluster proxy impersonates it.
func EnrollPermissions() []workflow.Permission {
	return slices.Concat(invite.CreatePermissions(""), invite.ApproverPermissions(""), agentuser.WritePermissions(),
		api.Needs[*certificatesv1.CertificateSigningRequest]("", "", "create"),
		api.Needs[*coordinationv1.Lease]("", "", "get"),
		api.Needs[*corev1.Secret]("", "", "delete"),
		roles.Needs("list", rbacv1.GroupName, "rolebindings"),
		roles.Needs("get create update patch", karmada.ClusterGroup, "clusters/proxy"))
}
