package member

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Tasks returns the agent's objects, except its Secret, as the tasks
// [NamespaceTask], [RBACTask] and [DeploymentTask]. They do nothing until they
// are run or rendered. ClusterName and Image are required, and ProxyURL has no
// effect, since it belongs in the Secret.
//
// They read neither the agent nor the control plane first, so they suit GitOps
// and an installer that has its own checks. Otherwise use [Deploy].
func Tasks(opts Options) []workflow.Task {
	problems := []error{opts.problems()}
	if opts.ClusterName == "" {
		problems = append(problems, errors.New("cluster name: missing"))
	}
	if opts.Image == "" {
		problems = append(problems, ErrNoImage)
	}
	if err := errors.Join(problems...); err != nil {
		return []workflow.Task{workflow.Invalid(DeploymentTask, err)}
	}
	opts.Namespace = cmp.Or(opts.Namespace, karmada.SystemNamespace)
	return []workflow.Task{opts.namespaceTask(), opts.rbacTask(), Agent{Options: opts}.deploymentTask()}
}

// systemLabels are what register puts on the objects that it makes.
func systemLabels() map[string]string { return map[string]string{karmada.SystemLabel: "true"} }

func (o Options) namespaceTask() workflow.Task {
	return workflow.Objects(NamespaceTask, &corev1.Namespace{ObjectMeta: named("", o.Namespace)}).WithLabels(systemLabels())
}

// rbacTask gives the agent every right, since it applies whatever the control plane propagates.
func (o Options) rbacTask() workflow.Task {
	return workflow.Objects(RBACTask, clusterAdmin(karmada.AgentName, o.Namespace, karmada.AgentServiceAccount)...).WithLabels(systemLabels())
}

// clusterAdmin returns a ServiceAccount, and a ClusterRole and its binding that give it every right.
func clusterAdmin(role, namespace, account string) []workflow.Object {
	all := []string{"*"}
	return []workflow.Object{
		&corev1.ServiceAccount{ObjectMeta: named(namespace, account)},
		&rbacv1.ClusterRole{
			ObjectMeta: named("", role),
			Rules:      []rbacv1.PolicyRule{{APIGroups: all, Resources: all, Verbs: all}, {NonResourceURLs: all, Verbs: []string{"get"}}},
		},
		&rbacv1.ClusterRoleBinding{
			ObjectMeta: named("", role),
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: account}},
		},
	}
}

const (
	kubeconfigVolume = "kubeconfig"
	kubeconfigFolder = "/etc/kubeconfig"
	healthPort       = 10357
	// Karmada's image names no user, so the pod must.
	nonRootUser = 65532

	// credentialsAnnotation is on the pod template. The agent reads its kubeconfig only when it starts.
	credentialsAnnotation = "karmada-bootstrap/credentials"
)

var healthAddress = ":" + strconv.Itoa(healthPort)

// fingerprint is a hash that changes with the kubeconfig, or "" for no credentials.
// The certificate stands for the private key, which is not hashed.
func fingerprint(c join.Credentials) string {
	if c.Certificate == nil {
		return ""
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{c.Server, c.ServerName, c.ProxyURL, string(c.CA), string(c.Certificate)}))
	return fmt.Sprintf("%x", sum[:8])
}

// sameKubeconfig also compares what the agent itself has no use for.
func sameKubeconfig(a, b join.Credentials) bool {
	return fingerprint(a) == fingerprint(b) && a.OwnEndpoint == b.OwnEndpoint
}

// deploymentTask declares the agent's Deployment. Its rule edits a copy of the live one, which the
// engine then writes with an update. What an admin has added, such as a node selector, stays. Server-side
// apply would not do: it cannot take away another writer's args or tolerations.
func (a Agent) deploymentTask() workflow.Task {
	declared := agentDeployment(a.Options.Namespace)
	labels := map[string]string{"app": karmada.AgentName}
	declared.Labels, declared.Spec.Template.Labels = labels, labels
	declared.Spec.Selector = &metav1.LabelSelector{MatchLabels: labels}
	a.setSpec(&declared.Spec)
	return workflow.ObjectWithRule(DeploymentTask, declared, func(live, next *appsv1.Deployment) ([]string, error) {
		if live != nil {
			live.DeepCopyInto(next)
			a.setSpec(&next.Spec)
		}
		return nil, nil
	})
}

// setSpec sets our part of a Deployment, with the server's defaults spelled out so that a rerun changes nothing.
func (a Agent) setSpec(spec *appsv1.DeploymentSpec) {
	o := a.Options
	replicas := ptr.Deref(spec.Replicas, 0)
	if !a.keepStopped {
		replicas = max(1, replicas)
	}
	spec.Replicas = &replicas
	if hash := fingerprint(a.Credentials); hash != "" {
		metav1.SetMetaDataAnnotation(&spec.Template.ObjectMeta, credentialsAnnotation, hash)
	}
	if a.restartedAt != "" {
		metav1.SetMetaDataAnnotation(&spec.Template.ObjectMeta, "kubectl.kubernetes.io/restartedAt", a.restartedAt)
	}
	pod := &spec.Template.Spec
	if pod.ServiceAccountName != karmada.AgentServiceAccount {
		pod.ServiceAccountName, pod.DeprecatedServiceAccount = karmada.AgentServiceAccount, ""
	}
	if o.Tolerations != nil {
		pod.Tolerations = slices.Clone(o.Tolerations)
	}
	if o.PullSecrets != nil {
		pod.ImagePullSecrets = nil
		for _, name := range o.PullSecrets {
			pod.ImagePullSecrets = append(pod.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
		}
	}
	*findOrAppend(&pod.Volumes, func(v corev1.Volume) bool { return v.Name == kubeconfigVolume }) = corev1.Volume{
		Name:         kubeconfigVolume,
		VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: karmada.AgentSecret, DefaultMode: ptr.To(corev1.SecretVolumeSourceDefaultMode)}},
	}

	if len(pod.Containers) == 0 {
		pod.Containers = []corev1.Container{{Name: karmada.AgentName, Ports: []corev1.ContainerPort{{Name: "metrics", ContainerPort: 8080, Protocol: corev1.ProtocolTCP}}}}
	}
	agent := agentContainer(pod)
	agent.Image, agent.Command, agent.Args = o.Image, o.command(argumentsOf(pod)), nil
	if a.addedArg != "" {
		agent.Command = append(agent.Command, a.addedArg)
	}
	*findOrAppend(&agent.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == kubeconfigFolder }) = corev1.VolumeMount{
		Name: kubeconfigVolume, MountPath: kubeconfigFolder, ReadOnly: true,
	}
	if o.Resources.Requests != nil {
		agent.Resources.Requests = o.Resources.Requests.DeepCopy()
	}
	if o.Resources.Limits != nil {
		agent.Resources.Limits = o.Resources.Limits.DeepCopy()
	}
	// The agent answers only once it has registered, and serves no /readyz.
	agent.StartupProbe, agent.ReadinessProbe, agent.LivenessProbe = probe(2, 90), probe(10, 3), probe(15, 3)
	// The reason for a crash then shows in the pod's status.
	agent.TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
	user := ptr.To[int64](nonRootUser)
	// Some platforms, such as OpenShift, assign the user.
	if live := agent.SecurityContext; live != nil && ptr.Deref(live.RunAsUser, 0) > 0 {
		user = live.RunAsUser
	}
	agent.SecurityContext = &corev1.SecurityContext{
		RunAsNonRoot: ptr.To(true), RunAsUser: user, ReadOnlyRootFilesystem: ptr.To(true), AllowPrivilegeEscalation: ptr.To(false),
		Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
}

func probe(period, failures int32) *corev1.Probe {
	return &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/healthz", Port: intstr.FromInt32(healthPort), Scheme: corev1.URISchemeHTTP}},
		PeriodSeconds: period, TimeoutSeconds: min(period, 5), SuccessThreshold: 1, FailureThreshold: failures,
	}
}

// findOrAppend returns the item that matches, which it appends if there is none.
func findOrAppend[T any](list *[]T, matches func(T) bool) *T {
	if i := slices.IndexFunc(*list, matches); i >= 0 {
		return &(*list)[i]
	}
	var item T
	*list = append(*list, item)
	return &(*list)[len(*list)-1]
}

// agentContainer returns the container with the agent's name, or else the first.
func agentContainer(pod *corev1.PodSpec) *corev1.Container {
	if len(pod.Containers) == 0 {
		return &corev1.Container{}
	}
	return &pod.Containers[max(0, slices.IndexFunc(pod.Containers, func(c corev1.Container) bool { return c.Name == karmada.AgentName }))]
}

// argumentsOf returns the flags of the agent in a pod.
func argumentsOf(pod *corev1.PodSpec) arguments {
	container := agentContainer(pod)
	return parseArguments(slices.Concat(container.Command, container.Args))
}
