package testutil

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Container is what a pod gives its program.
type Container struct {
	Pod, Image string
	// Args follow the program's name.
	Args []string
	// Files holds the content of the mounted Secrets, by path.
	Files map[string][]byte
	// Member is an admin's config. The pod's own identity is the ServiceAccount in Namespace.
	Member                    *rest.Config
	Namespace, ServiceAccount string
}

// Program runs an agent until ctx ends or it exits, which is always an error.
type Program func(ctx context.Context, container Container) error

// RunAgents stands in for the Deployment controller and the kubelet of a member,
// until the end of the test or the call of stop. It runs program for the Deployment
// karmada-agent, starts it anew when it exits or the pod template changes, and
// keeps a Pod whose status says how it is doing.
func RunAgents(t testing.TB, member *rest.Config, program Program) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	k := kubelet{member: member, client: Client(t, member), program: program}
	var running sync.WaitGroup
	running.Go(func() {
		for sleep(ctx, 50*time.Millisecond) {
			if deployment, err := k.find(ctx); err == nil && deployment != nil {
				k.run(ctx, deployment)
			}
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

type kubelet struct {
	member  *rest.Config
	client  kubernetes.Interface
	program Program
}

func (k kubelet) find(ctx context.Context) (*appsv1.Deployment, error) {
	list, err := k.client.AppsV1().Deployments("").List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=karmada-agent"})
	if err != nil || len(list.Items) == 0 || *list.Items[0].Spec.Replicas == 0 {
		return nil, err
	}
	return &list.Items[0], nil
}

// run keeps one pod running until its Deployment changes.
func (k kubelet) run(outer context.Context, deployment *appsv1.Deployment) {
	pods := k.client.CoreV1().Pods(deployment.Namespace)
	template := deployment.Spec.Template
	pod, err := pods.Create(outer, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "karmada-agent-" + strings.ToLower(rand.Text()[:5]), Labels: template.Labels}, Spec: template.Spec,
	}, metav1.CreateOptions{})
	if err != nil {
		return
	}
	defer pods.Delete(context.WithoutCancel(outer), pod.Name, *metav1.NewDeleteOptions(0)) //nolint:errcheck // The server may be gone.
	ctx, cancel := context.WithCancel(outer)
	defer cancel()
	go func() {
		defer cancel()
		for sleep(ctx, 200*time.Millisecond) {
			if now, err := k.find(ctx); err == nil && (now == nil || !reflect.DeepEqual(now.Spec.Template, template)) {
				return
			}
		}
	}()

	report := func(ready corev1.ConditionStatus, status corev1.ContainerStatus) {
		status.Name, status.Image, pod.ResourceVersion = template.Spec.Containers[0].Name, template.Spec.Containers[0].Image, ""
		pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}, ContainerStatuses: []corev1.ContainerStatus{status}}
		_, _ = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	}
	for again := true; again; again = sleep(ctx, time.Second) {
		container, err := k.container(ctx, deployment.Namespace, template.Spec)
		if err != nil {
			report(corev1.ConditionFalse, corev1.ContainerStatus{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ContainerCreating", Message: err.Error()}}})
			continue
		}
		container.Pod = pod.Name
		// Like the startup probe, this takes a program that exits at once for one that was never ready.
		exited := make(chan error)
		go func() { exited <- k.program(ctx, container) }()
		select {
		case err = <-exited:
		case <-time.After(time.Second):
			report(corev1.ConditionTrue, corev1.ContainerStatus{Ready: true, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}})
			err = <-exited
		}
		report(corev1.ConditionFalse, corev1.ContainerStatus{
			State:                corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}},
			LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1, Reason: "Error", Message: fmt.Sprint(err)}},
		})
	}
}

func (k kubelet) container(ctx context.Context, namespace string, pod corev1.PodSpec) (Container, error) {
	spec := pod.Containers[0]
	c := Container{Image: spec.Image, Files: map[string][]byte{}, Member: k.member, Namespace: namespace, ServiceAccount: pod.ServiceAccountName}
	for _, arg := range slices.Concat(spec.Command, spec.Args)[1:] {
		c.Args = append(c.Args, strings.ReplaceAll(arg, "$$", "$"))
	}
	for _, mount := range spec.VolumeMounts {
		i := slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name && v.Secret != nil })
		if i < 0 {
			return c, errors.New("the volume " + mount.Name + " is no Secret")
		}
		secret, err := k.client.CoreV1().Secrets(namespace).Get(ctx, pod.Volumes[i].Secret.SecretName, metav1.GetOptions{})
		if err != nil {
			return c, err
		}
		for key, content := range secret.Data {
			c.Files[mount.MountPath+"/"+key] = content
		}
	}
	return c, nil
}

// sleep returns false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
