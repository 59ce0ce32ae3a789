package member

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Agent is what a member has of an agent, whoever installed it.
type Agent struct {
	// Options are those that the Deployment and the Secret show, but for ExtraArgs.
	Options Options
	// ID is the UID of the member's kube-system namespace, by which Karmada knows the cluster.
	ID string
	// Deployment is nil if there is none.
	Deployment *appsv1.Deployment
	// Foreign is set, and matches [ErrForeignAgent], if the Deployment is another installer's.
	Foreign error
	// LeaseNamespace holds the agent's leader election Lease on the control plane.
	LeaseNamespace string
	// SecretName names the Secret that the Deployment mounts, or else is join.SecretName. It is empty if that does not exist.
	SecretName string
	// Credentials are the Secret's, not yet verified. They are empty if
	// CredentialsErr is set, which matches [ErrNoCredentials].
	Credentials    join.Credentials
	CredentialsErr error

	// args are the agent's flags, and addedArg is one that its Cluster calls for.
	args     arguments
	addedArg string
	// source is where its kubeconfig is. hasSecret is true if that key exists, and sharesSecret if others do.
	source                  secretKey
	hasSecret, sharesSecret bool
	// foreignSecret is set if the Secret is not ours to write.
	foreignSecret error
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
	if isKarmada, saw, err := clusters.Identify(ctx, client); err != nil || isKarmada {
		return Agent{}, cmp.Or(err, fmt.Errorf("%w: %s", join.ErrNotMember, saw))
	}
	agent := Agent{Options: Options{Namespace: namespace}, LeaseNamespace: karmada.SystemNamespace}
	system, err := get(ctx, client.CoreV1().Namespaces().Get, namespaceRef(metav1.NamespaceSystem))
	if err != nil {
		return Agent{}, err
	}
	if system != nil {
		agent.ID = string(system.UID)
	}
	if err := agent.readSecret(ctx, client, ownSource); err != nil {
		return Agent{}, err
	}
	deployment, err := findDeployment(ctx, client, namespace, cmp.Or(clusterName, agent.Options.ClusterName))
	if deployment == nil {
		return agent, err
	}
	if source := mountedKubeconfig(&deployment.Spec.Template.Spec); source != ownSource {
		if err := agent.readSecret(ctx, client, source); err != nil {
			return Agent{}, err
		}
	}
	agent.setDeployment(deployment)
	return agent, nil
}

func (a *Agent) readSecret(ctx context.Context, client kubernetes.Interface, source secretKey) error {
	ref := secretRef(a.Options.Namespace, source.name)
	secret, err := get(ctx, client.CoreV1().Secrets(ref.Namespace).Get, ref)
	*a = Agent{Options: Options{Namespace: ref.Namespace}, ID: a.ID, LeaseNamespace: a.LeaseNamespace, source: source}
	if secret == nil {
		a.CredentialsErr = fmt.Errorf("%w: %s does not exist", ErrNoCredentials, ref)
		return err
	}
	a.SecretName = ref.Name
	_, a.hasSecret = secret.Data[source.key]
	a.sharesSecret = len(secret.Data) > 1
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
	return nil
}

func (a *Agent) setDeployment(deployment *appsv1.Deployment) {
	o, pod := &a.Options, &deployment.Spec.Template.Spec
	container := agentContainer(pod)
	o.Resources, o.Tolerations, o.PullSecrets = container.Resources, pod.Tolerations, nil
	for _, secret := range pod.ImagePullSecrets {
		o.PullSecrets = append(o.PullSecrets, secret.Name)
	}
	args := argumentsOf(container)
	o.Image, o.ClusterName = container.Image, cmp.Or(args.value(flagClusterName), o.ClusterName)
	o.ClusterNamespace = cmp.Or(args.value(flagClusterNamespace), karmada.ClusterNamespace)
	o.Provider, o.Region, o.Zones = args.value(flagProvider), args.value(flagRegion), args.list(flagZones)
	o.APIEndpoint, o.APIProxy = args.value(flagAPIEndpoint), args.value(flagAPIProxy)
	a.LeaseNamespace = cmp.Or(args.value(flagLeaseNamespace), karmada.SystemNamespace)
	a.Credentials.ClusterNamespace = o.ClusterNamespace
	a.Deployment, a.args = deployment, args

	claim := clusters.Claim(deployment)
	if claim == "" && (deployment.Name != karmada.AgentName || a.source != ownSource) {
		claim = "lacks the names that `karmadactl register` and this library use, and mounts the Secret " + a.source.name
	}
	if claim != "" {
		a.Foreign = fmt.Errorf("%w: %s %s", ErrForeignAgent, deploymentRef(o.Namespace, deployment.Name), claim)
	}
}

// checkOurs refuses to write an agent whose objects are another installer's. A binding can outlive its Deployment.
func (a Agent) checkOurs(ctx context.Context, client kubernetes.Interface) error {
	if a.Foreign != nil {
		return a.Foreign
	}
	ref := bindingRef(karmada.AgentName)
	binding, err := get(ctx, client.RbacV1().ClusterRoleBindings().Get, ref)
	if binding == nil {
		return err
	}
	others, err := a.otherAgents(ctx, client)
	if claim := bindingClaim(binding, others); claim != "" {
		return fmt.Errorf("%w: %s %s", ErrForeignAgent, ref, claim)
	}
	return err
}

// otherAgents returns the Deployments of all agents but the one with our name and namespace.
func (a Agent) otherAgents(ctx context.Context, client kubernetes.Interface) ([]*appsv1.Deployment, error) {
	agents, err := listAgents(ctx, client)
	return slices.DeleteFunc(agents, func(d *appsv1.Deployment) bool {
		return d.Namespace == a.Options.Namespace && d.Name == karmada.AgentName
	}), err
}

// bindingClaim is clusters.Claim for a binding, which another agent may also get its rights from.
func bindingClaim(binding *rbacv1.ClusterRoleBinding, others []*appsv1.Deployment) string {
	for _, other := range others {
		account := rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: other.Namespace, Name: other.Spec.Template.Spec.ServiceAccountName}
		if slices.Contains(binding.Subjects, account) {
			return "serves the agent in " + deploymentRef(other.Namespace, other.Name).String()
		}
	}
	return clusters.Claim(binding)
}

func bindingRef(name string) workflow.Ref {
	return workflow.Ref{Group: rbacv1.GroupName, Resource: "clusterrolebindings", Kind: "ClusterRoleBinding", Name: name}
}

// mountedKubeconfig follows the agent's flag to its Secret. Where that leads nowhere, it returns our own.
func mountedKubeconfig(pod *corev1.PodSpec) secretKey {
	container := agentContainer(pod)
	file := argumentsOf(container).value(flagKubeconfig)
	for _, mount := range container.VolumeMounts {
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

// findDeployment returns the agent's Deployment in a namespace, or nil. An agent with names of its
// own that runs as another cluster than clusterName, if that is given, serves another control plane.
func findDeployment(ctx context.Context, client kubernetes.Interface, namespace, clusterName string) (*appsv1.Deployment, error) {
	if deployment, err := getDeployment(ctx, client, namespace); deployment != nil || err != nil {
		return deployment, err
	}
	agents, err := listAgents(ctx, client)
	var elsewhere error
	for _, agent := range agents {
		runsAs := argumentsOf(agentContainer(&agent.Spec.Template.Spec)).value(flagClusterName)
		switch {
		// One with our name has our ClusterRoleBinding too, of which a cluster has one.
		case agent.Name != karmada.AgentName && clusterName != "" && runsAs != clusterName:
		case agent.Namespace == namespace:
			return agent, nil
		default:
			elsewhere = fmt.Errorf("%w: %s, not %s", ErrOtherNamespace, agent.Namespace, namespace)
		}
	}
	return nil, cmp.Or(err, elsewhere)
}

// listAgents returns the member's Deployments that run karmada-agent, which it tells by its flags.
func listAgents(ctx context.Context, client kubernetes.Interface) (agents []*appsv1.Deployment, err error) {
	err = workflow.Do(ctx, "list", deploymentRef("", ""), func() error {
		agents = nil
		return request.EachItem(ctx, client.AppsV1().Deployments(metav1.NamespaceAll).List, func(item runtime.Object) {
			deployment := item.(*appsv1.Deployment)
			args := argumentsOf(agentContainer(&deployment.Spec.Template.Spec))
			if args.value(flagKubeconfig) != "" && args.value(flagClusterName) != "" {
				agents = append(agents, deployment.DeepCopy())
			}
		})
	})
	return agents, err
}
