package member

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
)

// PodProblems returns a line for each thing that keeps the agent's pods from
// running, such as an image that cannot be pulled or the last words of a crash.
// What it cannot read is a line too. It returns none if all pods are ready.
func PodProblems(ctx context.Context, client kubernetes.Interface, namespace string) []string {
	deployment, err := findDeployment(ctx, client, namespace, "")
	switch {
	case err != nil:
		return []string{"the agent's pods cannot be read: " + redact.Line(err.Error())}
	case deployment == nil:
		return []string{deploymentRef(namespace, karmada.AgentName).String() + " does not exist"}
	case ptr.Deref(deployment.Spec.Replicas, 1) == 0:
		return []string{"the agent is scaled to 0 replicas"}
	}
	var problems []string
	if deployment.Spec.Paused {
		problems = append(problems, "the agent's Deployment is paused")
	}
	for _, condition := range deployment.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			problems = append(problems, "a pod cannot be created: "+redact.Line(condition.Message))
		}
	}
	pods, err := client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(deployment.Spec.Selector)})
	if err != nil {
		return append(problems, "the agent's pods cannot be read: "+redact.Line(err.Error()))
	}
	live := slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
	})
	if len(live) == 0 && len(problems) == 0 {
		return []string{"the agent has no pod"}
	}
	for _, pod := range live {
		if problem := podProblem(pod); problem != "" {
			problems = append(problems, "pod "+pod.Name+" "+redact.Line(problem))
		}
	}
	return problems
}

func podProblem(pod corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		switch {
		case condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue:
			return ""
		case condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse:
			return "cannot be scheduled: " + condition.Message
		}
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		exit, waiting := status.State.Terminated, status.State.Waiting
		if exit == nil && !status.Ready && (waiting == nil || waiting.Reason == "CrashLoopBackOff") {
			exit = status.LastTerminationState.Terminated
		}
		switch {
		case exit != nil && exit.ExitCode != 0:
			lines := strings.Split(strings.TrimSpace(exit.Message), "\n")
			return strings.TrimSuffix(fmt.Sprintf("exited with %d (%s): %s", exit.ExitCode, exit.Reason, lines[len(lines)-1]), ": ")
		case waiting != nil && waiting.Message != "":
			return fmt.Sprintf("is in %s: %s", waiting.Reason, waiting.Message)
		case waiting != nil:
			return "is in " + waiting.Reason
		}
	}
	if pod.Status.Phase == corev1.PodRunning {
		return "runs, and is not ready"
	}
	return "is pending"
}
