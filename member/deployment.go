package member

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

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

// fingerprint changes with the kubeconfig. It leaves out the key, and goes through the certificate instead.
func fingerprint(c join.Credentials) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{c.Server, c.ServerName, c.ProxyURL, string(c.CA), string(c.Certificate)}))
	return fmt.Sprintf("%x", sum[:8])
}

// deploymentTask declares the agent's Deployment. A new one that is held has no pod until a later run.
func (a Agent) deploymentTask(held bool) workflow.Task {
	return a.Options.deploymentTask(fingerprint(a.Credentials), func(spec *appsv1.DeploymentSpec) {
		if a.addedArg != "" {
			agent := agentContainer(&spec.Template.Spec)
			agent.Command = append(agent.Command, a.addedArg)
		}
		if held && (a.Deployment == nil || ptr.Deref(a.Deployment.Spec.Replicas, 1) == 0) {
			spec.Replicas = ptr.To[int32](0)
		}
	})
}

// deploymentTask applies edits after [Options.shape].
func (o Options) deploymentTask(fingerprint string, edits ...func(*appsv1.DeploymentSpec)) workflow.Task {
	shape := func(spec *appsv1.DeploymentSpec) {
		o.shape(spec, fingerprint)
		for _, edit := range edits {
			edit(spec)
		}
	}
	labels := map[string]string{"app": karmada.AgentName}
	declared := &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: karmada.AgentName, Labels: labels},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}},
		},
	}
	shape(&declared.Spec)
	// What an admin has added to a live agent, such as a node selector or an environment variable, stays.
	// The rule does that merge by itself, so the engine's annotation of declared fields is no reason to write.
	return workflow.ObjectWithRule(DeploymentTask, declared, func(live, next *appsv1.Deployment) ([]string, error) {
		if next.Annotations = nil; live != nil {
			next.Annotations = maps.Clone(live.Annotations)
			live.Spec.DeepCopyInto(&next.Spec)
			shape(&next.Spec)
		}
		return nil, nil
	})
}

// shape sets our part of a Deployment, with the server's defaults spelled out so that a rerun changes nothing.
func (o Options) shape(spec *appsv1.DeploymentSpec, fingerprint string) {
	spec.Replicas = ptr.To(max(1, ptr.Deref(spec.Replicas, 0)))
	if fingerprint != "" {
		metav1.SetMetaDataAnnotation(&spec.Template.ObjectMeta, credentialsAnnotation, fingerprint)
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
	*named(&pod.Volumes, func(v corev1.Volume) bool { return v.Name == kubeconfigVolume }) = corev1.Volume{
		Name:         kubeconfigVolume,
		VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: karmada.AgentSecret, DefaultMode: ptr.To(corev1.SecretVolumeSourceDefaultMode)}},
	}

	if len(pod.Containers) == 0 {
		pod.Containers = []corev1.Container{{Name: karmada.AgentName, Ports: []corev1.ContainerPort{{Name: "metrics", ContainerPort: 8080, Protocol: corev1.ProtocolTCP}}}}
	}
	agent := agentContainer(pod)
	agent.Image, agent.Command, agent.Args = o.Image, o.command(argumentsOf(agent)), nil
	*named(&agent.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == kubeconfigFolder }) = corev1.VolumeMount{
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
	// OpenShift, for one, wants its own user.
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

// named returns the item that matches, which it appends if there is none.
func named[T any](list *[]T, matches func(T) bool) *T {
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

func argumentsOf(container *corev1.Container) arguments {
	return parseArguments(slices.Concat(container.Command, container.Args))
}
