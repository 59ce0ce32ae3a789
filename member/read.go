package member

import (
	"cmp"
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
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
	// LeaseNamespace holds the agent's leader election Lease on the control plane.
	LeaseNamespace string
	// Credentials are the Secret's, not yet verified. They are empty if
	// CredentialsErr is set, which matches [ErrNoCredentials].
	Credentials    join.Credentials
	CredentialsErr error

	hasSecret bool
}

// Read describes the agent in a namespace of the member, karmada-system by
// default. That there is none is no error, unless another namespace has it.
func Read(ctx context.Context, client kubernetes.Interface, namespace string) (Agent, error) {
	namespace = cmp.Or(namespace, karmada.SystemNamespace)
	if err := dnslabel.Check("namespace", namespace); err != nil {
		return Agent{}, invalid(err)
	}
	if isKarmada, err := clusters.IsKarmada(ctx, client); err != nil || isKarmada {
		return Agent{}, cmp.Or(err, join.ErrNotMember)
	}
	agent := Agent{Options: Options{Namespace: namespace}, LeaseNamespace: karmada.SystemNamespace}
	system, err := get(ctx, client.CoreV1().Namespaces().Get, namespaceRef(metav1.NamespaceSystem))
	if err != nil {
		return Agent{}, err
	}
	if system != nil {
		agent.ID = string(system.UID)
	}
	if err := agent.readSecret(ctx, client); err != nil {
		return Agent{}, err
	}
	if err := agent.readDeployment(ctx, client); err != nil {
		return Agent{}, err
	}
	if agent.Deployment == nil {
		return agent, checkNoneElsewhere(ctx, client, namespace)
	}
	return agent, nil
}

func (a *Agent) readSecret(ctx context.Context, client kubernetes.Interface) error {
	ref := secretRef(a.Options.Namespace, karmada.AgentSecret)
	secret, err := get(ctx, client.CoreV1().Secrets(ref.Namespace).Get, ref)
	if a.hasSecret = secret != nil; secret == nil {
		a.CredentialsErr = fmt.Errorf("%w: %s does not exist", ErrNoCredentials, ref)
		return err
	}
	if a.Credentials, err = join.ParseKubeconfig(secret.Data[karmada.AgentSecret]); err != nil {
		a.CredentialsErr = fmt.Errorf("%w: key %s of %s: %w", ErrNoCredentials, karmada.AgentSecret, ref, err)
	}
	a.Options.ClusterName, a.Options.ClusterNamespace, a.Options.ProxyURL = a.Credentials.ClusterName, a.Credentials.ClusterNamespace, a.Credentials.ProxyURL
	return nil
}

func (a *Agent) readDeployment(ctx context.Context, client kubernetes.Interface) (err error) {
	o := &a.Options
	if a.Deployment, err = getDeployment(ctx, client, o.Namespace); a.Deployment == nil {
		return err
	}
	pod := &a.Deployment.Spec.Template.Spec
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
	return nil
}

// checkNoneElsewhere keeps us from taking the ClusterRoleBinding, of which a cluster has one, from a live agent.
func checkNoneElsewhere(ctx context.Context, client kubernetes.Interface, namespace string) error {
	ref := workflow.Ref{Group: rbacv1.GroupName, Resource: "clusterrolebindings", Kind: "ClusterRoleBinding", Name: karmada.AgentName}
	binding, err := get(ctx, client.RbacV1().ClusterRoleBindings().Get, ref)
	if binding == nil {
		return err
	}
	for _, subject := range binding.Subjects {
		if subject.Kind != rbacv1.ServiceAccountKind || subject.Namespace == namespace {
			continue
		}
		if other, err := getDeployment(ctx, client, subject.Namespace); err != nil || other != nil {
			return cmp.Or(err, fmt.Errorf("%w: %s, not %s", ErrOtherNamespace, subject.Namespace, namespace))
		}
	}
	return nil
}
