package member

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/identify"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
)

// Agent is what a member has of an agent, whoever installed it.
type Agent struct {
	// Options are those that the Deployment and the Secret show, except ExtraArgs.
	Options Options
	// ID is the UID of the member's kube-system namespace, by which Karmada knows the cluster.
	ID string
	// Deployment is nil if there is none.
	Deployment *appsv1.Deployment
	// Foreign is set, and matches [ErrForeignAgent], if the Deployment is another installer's.
	Foreign error
	// SecretName names the Secret that the Deployment mounts, or else is join.SecretName. It is empty if that does not exist.
	SecretName string
	// Credentials are the Secret's, not yet verified. They are empty if
	// CredentialsErr is set, which matches [ErrNoCredentials].
	Credentials    join.Credentials
	CredentialsErr error

	// client is the member's.
	client kubernetes.Interface
	// args are the agent's flags. addedArg is a flag that its Cluster calls for; see reportSecretsFlag.
	args     arguments
	addedArg string
	// keepStopped leaves a Deployment that is new, or has no replicas, without a pod.
	keepStopped bool
	// restartedAt is set by forceRestart.
	restartedAt string
	// source is where its kubeconfig is. hasSecret is true if that key exists, and sharesSecret if others do.
	source                  secretKey
	hasSecret, sharesSecret bool
	// foreignSecret is set if the Secret is not ours to write.
	foreignSecret error
	// previous is set while a change has yet to prove itself.
	previous *previous
}

type secretKey struct{ name, key string }

// ownSource is the one place in which an agent can renew its certificate.
var ownSource = secretKey{karmada.AgentSecret, karmada.AgentSecret}

// Read describes the agent in a namespace of the member, karmada-system by default,
// whatever its Deployment is called. That there is none is no error, unless another namespace has it.
func Read(ctx context.Context, client kubernetes.Interface, namespace string) (Agent, error) {
	return read(ctx, client, namespace, "")
}

// read is Read for a caller that may know the cluster's name, and so can tell a second agent from its own.
func read(ctx context.Context, client kubernetes.Interface, namespace, clusterName string) (Agent, error) {
	namespace = cmp.Or(namespace, karmada.SystemNamespace)
	if err := dnslabel.Check("namespace", namespace); err != nil {
		return Agent{}, invalid(err)
	}
	if isKarmada, saw, err := identify.Karmada(ctx, client); err != nil || isKarmada {
		return Agent{}, cmp.Or(err, fmt.Errorf("%w: %s", join.ErrNotMember, saw))
	}
	system, err := api.Find[*corev1.Namespace](ctx, client, "", metav1.NamespaceSystem)
	if err != nil {
		return Agent{}, err
	}
	bare := Agent{Options: Options{Namespace: namespace}, client: client}
	if system != nil {
		bare.ID = string(system.UID)
	}
	agent, err := bare.withSecret(ctx, ownSource)
	if err != nil {
		return Agent{}, err
	}
	deployment, err := agent.findDeployment(ctx, cmp.Or(clusterName, agent.Options.ClusterName))
	if deployment == nil {
		return agent, err
	}
	if source := mountedKubeconfig(&deployment.Spec.Template.Spec); source != ownSource {
		agent, err = bare.withSecret(ctx, source)
	}
	agent.setDeployment(deployment)
	return agent, err
}

// withSecret returns a with the credentials in source.
func (a Agent) withSecret(ctx context.Context, source secretKey) (Agent, error) {
	a.source = source
	ref := api.Ref(secret(a.Options.Namespace, source.name))
	secret, err := api.Find[*corev1.Secret](ctx, a.client, ref.Namespace, ref.Name)
	if secret == nil {
		a.CredentialsErr = fmt.Errorf("%w: %s does not exist", ErrNoCredentials, ref)
		return a, err
	}
	a.SecretName = ref.Name
	_, a.hasSecret = secret.Data[source.key]
	a.sharesSecret, a.previous = len(withoutPrevious(secret.Data)) > 1, previousIn(secret)
	if claim := clusters.Claim(secret); claim != "" {
		a.foreignSecret = fmt.Errorf("%w: %s %s", join.ErrForeignSecret, ref, claim)
	}
	a.Credentials, err = join.ParseKubeconfig(secret.Data[source.key])
	switch {
	case err == nil:
	case !a.hasSecret && a.foreignSecret != nil:
		a.CredentialsErr = fmt.Errorf("%w: %w", ErrNoCredentials, a.foreignSecret)
	default:
		a.CredentialsErr = fmt.Errorf("%w: key %s of %s: %w", ErrNoCredentials, source.key, ref, err)
	}
	a.Options.ClusterName, a.Options.ClusterNamespace, a.Options.ProxyURL = a.Credentials.ClusterName, a.Credentials.ClusterNamespace, a.Credentials.ProxyURL
	return a, nil
}

func (a *Agent) setDeployment(deployment *appsv1.Deployment) {
	o, pod := &a.Options, &deployment.Spec.Template.Spec
	container := agentContainer(pod)
	o.Resources, o.Tolerations, o.PullSecrets = container.Resources, pod.Tolerations, nil
	for _, secret := range pod.ImagePullSecrets {
		o.PullSecrets = append(o.PullSecrets, secret.Name)
	}
	args := argumentsOf(pod)
	o.Image, o.ClusterName = container.Image, cmp.Or(args.value(flagClusterName), o.ClusterName)
	o.ClusterNamespace = cmp.Or(args.value(flagClusterNamespace), karmada.ClusterNamespace)
	o.Provider, o.Region, o.Zones = args.value(flagProvider), args.value(flagRegion), args.list(flagZones)
	o.APIEndpoint, o.APIProxy = args.value(flagAPIEndpoint), args.value(flagAPIProxy)
	a.Credentials.ClusterNamespace = o.ClusterNamespace
	a.Deployment, a.args = deployment, args

	claim := clusters.Claim(deployment)
	if claim == "" && (deployment.Name != karmada.AgentName || a.source != ownSource) {
		claim = "lacks the names that `karmadactl register` and this library use, and mounts the Secret " + a.source.name
	}
	if claim != "" {
		a.Foreign = fmt.Errorf("%w: %s %s", ErrForeignAgent, api.Ref(deployment), claim)
	}
}

// LeaseNamespace returns where the agent keeps its leader election Lease on the control plane.
func (a Agent) LeaseNamespace() string {
	return cmp.Or(a.args.value(flagLeaseNamespace), karmada.SystemNamespace)
}

// secretNamespace returns where the agent looks for its Secret when it renews.
func (a Agent) secretNamespace() string {
	return cmp.Or(a.args.value(flagSecretNamespace), karmada.SystemNamespace)
}

// elects reports whether the agent takes part in leader election, as it does by default.
func (a Agent) elects() bool {
	on, err := strconv.ParseBool(a.args.value(flagLeaderElect))
	return on || err != nil
}

// forceRestart has the next write of the Deployment start new pods, as `kubectl rollout restart` does.
func (a *Agent) forceRestart() { a.restartedAt = time.Now().Format(time.RFC3339Nano) }

// checkOurs refuses to write an agent whose objects are another installer's. A binding can outlive its Deployment.
func (a Agent) checkOurs(ctx context.Context) error {
	if a.Foreign != nil {
		return a.Foreign
	}
	binding, err := api.Find[*rbacv1.ClusterRoleBinding](ctx, a.client, "", karmada.AgentName)
	if binding == nil {
		return err
	}
	others, err := a.otherAgents(ctx)
	if claim := bindingClaim(binding, others); claim != "" {
		return fmt.Errorf("%w: %s %s", ErrForeignAgent, api.Ref(binding), claim)
	}
	return err
}

// otherAgents returns the Deployments of all agents but the one with our name and namespace.
func (a Agent) otherAgents(ctx context.Context) ([]*appsv1.Deployment, error) {
	agents, err := listAgents(ctx, a.client)
	return slices.DeleteFunc(agents, func(d *appsv1.Deployment) bool {
		return d.Namespace == a.Options.Namespace && d.Name == karmada.AgentName
	}), err
}

// bindingClaim is clusters.Claim for a binding, which another agent may also get its rights from.
func bindingClaim(binding *rbacv1.ClusterRoleBinding, others []*appsv1.Deployment) string {
	for _, other := range others {
		account := rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: other.Namespace, Name: other.Spec.Template.Spec.ServiceAccountName}
		if slices.Contains(binding.Subjects, account) {
			return "serves the agent in " + api.Ref(other).String()
		}
	}
	return clusters.Claim(binding)
}

// mountedKubeconfig follows the agent's flag to its Secret. Where that leads nowhere, it returns our own.
func mountedKubeconfig(pod *corev1.PodSpec) secretKey {
	file := argumentsOf(pod).value(flagKubeconfig)
	for _, mount := range agentContainer(pod).VolumeMounts {
		below, mounted := strings.CutPrefix(file+"/", path.Clean(mount.MountPath)+"/")
		for _, volume := range pod.Volumes {
			if !mounted || volume.Name != mount.Name || volume.Secret == nil {
				continue
			}
			source := secretKey{volume.Secret.SecretName, path.Join(mount.SubPath, below)}
			for _, item := range volume.Secret.Items {
				if item.Path == source.key {
					return secretKey{source.name, item.Key}
				}
			}
			return source
		}
	}
	return ownSource
}

// getDeployment returns the Deployment with our name, or nil.
func (a Agent) getDeployment(ctx context.Context) (*appsv1.Deployment, error) {
	return api.Find[*appsv1.Deployment](ctx, a.client, a.Options.Namespace, karmada.AgentName)
}

// findDeployment returns the agent's Deployment under any name, or nil. If clusterName is
// given, it ignores an agent of another cluster name, which serves another control plane.
func (a Agent) findDeployment(ctx context.Context, clusterName string) (*appsv1.Deployment, error) {
	namespace := a.Options.Namespace
	if deployment, err := a.getDeployment(ctx); deployment != nil || err != nil {
		return deployment, err
	}
	agents, err := listAgents(ctx, a.client)
	var elsewhere error
	for _, agent := range agents {
		runsAs := argumentsOf(&agent.Spec.Template.Spec).value(flagClusterName)
		switch {
		// An agent with our Deployment's name is never ignored, since it would share our ClusterRoleBinding.
		case agent.Name != karmada.AgentName && clusterName != "" && runsAs != clusterName:
		case agent.Namespace == namespace:
			return agent, nil
		default:
			elsewhere = otherNamespaceError{agent.Namespace, namespace}
		}
	}
	return nil, cmp.Or(err, elsewhere)
}

type otherNamespaceError struct{ actual, given string }

func (e otherNamespaceError) Error() string {
	return fmt.Sprintf("%v: %s, not %s", ErrOtherNamespace, e.actual, e.given)
}

func (otherNamespaceError) Unwrap() error { return ErrOtherNamespace }

// listAgents returns the member's Deployments that have karmada-agent's flags.
func listAgents(ctx context.Context, client kubernetes.Interface) (agents []*appsv1.Deployment, err error) {
	err = api.List(ctx, client, metav1.NamespaceAll, metav1.ListOptions{}, func(deployment *appsv1.Deployment) {
		args := argumentsOf(&deployment.Spec.Template.Spec)
		if args.value(flagKubeconfig) != "" && args.value(flagClusterName) != "" {
			agents = append(agents, deployment)
		}
	})
	return agents, err
}

// Describe returns what an agent with these options would write into its
// Cluster, for join.Options.Cluster. [Join] does this by itself.
func Describe(ctx context.Context, client kubernetes.Interface, opts Options) (join.Cluster, error) {
	if err := opts.Validate(); err != nil {
		return join.Cluster{}, err
	}
	live, err := read(ctx, client, opts.Namespace, opts.ClusterName)
	if err != nil {
		return join.Cluster{}, err
	}
	return join.Cluster(live.merge(opts).cluster(live.ID)), nil
}

// with returns the agent as it will be once opts are applied, except for its credentials.
func (a Agent) with(opts Options) (Agent, error) {
	a.Options = a.merge(opts)
	if a.Options.Image == "" {
		return Agent{}, invalid(ErrNoImage)
	}
	a.args = parseArguments(a.Options.command(a.args))
	return a, nil
}

// merge fills the empty fields of opts from the live agent. Only a new agent gets the client's
// address as its endpoint: an agent that registered without an endpoint would exit if it had to add one.
// Tolerations and resources need no filling in, since setSpec leaves the live ones.
func (a Agent) merge(opts Options) Options {
	live := a.Options
	if a.Deployment == nil {
		live.APIEndpoint, _ = endpointOf(a.client)
	}
	opts.Namespace, opts.Image = live.Namespace, cmp.Or(opts.Image, live.Image)
	opts.ClusterName, opts.ClusterNamespace = cmp.Or(opts.ClusterName, live.ClusterName), cmp.Or(opts.ClusterNamespace, live.ClusterNamespace)
	opts.Provider, opts.Region = cmp.Or(opts.Provider, live.Provider), cmp.Or(opts.Region, live.Region)
	opts.APIEndpoint, opts.APIProxy = cmp.Or(opts.APIEndpoint, live.APIEndpoint), cmp.Or(opts.APIProxy, live.APIProxy)
	opts.ProxyURL = cmp.Or(opts.ProxyURL, live.ProxyURL)
	if opts.Zones == nil {
		opts.Zones = live.Zones
	}
	if opts.PullSecrets == nil {
		opts.PullSecrets = live.PullSecrets
	}
	return opts
}

// checkSame refuses to turn a live agent into that of another name or control plane by accident.
func (a Agent) checkSame(name, server string) error {
	if err := a.checkName(name); err != nil || a.CredentialsErr != nil || agentcsr.SameEndpoint(a.Credentials.Server, server) {
		return err
	}
	return fmt.Errorf("%w: its control plane is %q, not %q", ErrOtherAgent, a.Credentials.Server, server)
}

func (a Agent) checkName(name string) error {
	if a.Options.ClusterName != "" && a.Options.ClusterName != name {
		return fmt.Errorf("%w: it is %q, not %q", ErrOtherAgent, a.Options.ClusterName, name)
	}
	return nil
}

// endpointOf returns the URL that a client dials, or nothing for a fake clientset. A URL with a path is
// a gateway's, which takes neither the member's tokens nor has a certificate from its CA.
func endpointOf(client kubernetes.Interface) (endpoint string, isGateway bool) {
	restClient := client.Discovery().RESTClient()
	if restClient == nil {
		return "", false
	}
	u := restClient.Get().URL()
	if strings.Trim(u.Path, "/") != "" {
		return "", true
	}
	return u.Scheme + "://" + u.Host, false
}
