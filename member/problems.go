package member

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/shell"
)

// Problem is something that is wrong with a deployed agent, and what has to change. If both Flags
// and OnMember are empty, [Deploy] mends it as it is. An error of a wait for the agent wraps its pods' Problems.
type Problem struct { //nolint:errname // It is mostly a value, and an error only inside that of a wait.
	Cause string
	// Flags are those of [Options.Args] that can cure it, with words in capitals to be filled in.
	Flags string
	// OnMember is what else can, and [Deploy] does not do.
	OnMember string
}

// Error returns the Cause.
func (p Problem) Error() string { return p.Cause }

// Fix says what to do. deploy is a command that takes the agent's flags.
func (p Problem) Fix(deploy string) string {
	if p.Flags == "" && p.OnMember != "" {
		return p.OnMember
	}
	return strings.TrimSuffix(strings.TrimSpace(deploy+" "+p.Flags)+"; or "+p.OnMember, "; or ")
}

const newerImage = "--agent-image IMAGE, with an agent of " + agentcsr.RenewingVersions + " or later"

// Renewal returns why the agent will not come to use a renewed certificate, or nil. known is false if that depends on a
// version which its image does not tell. Whether the control plane would approve is join.Credentials.MayRenew.
func (a Agent) Renewal() (problem *Problem, known bool) {
	controllers := a.args.list(flagControllers)
	on, off := slices.Index(controllers, renewalController), slices.Index(controllers, "-"+renewalController)
	renews, known := agentcsr.ImageRenews(a.Options.Image)
	var p Problem
	switch {
	case a.args == nil:
		p = Problem{Cause: "no agent is deployed", Flags: "--agent-image IMAGE"}
	case known && !renews:
		p = Problem{Cause: a.Options.Warnings()[0], Flags: newerImage}
	case on < 0 || off >= 0 && off < on:
		p.Cause = "the agent's " + renewalController + " controller is off"
		if off >= 0 {
			p.OnMember = "put " + renewalController + " in place of -" + renewalController + " in the agent's " + flagControllers
		}
	case a.source != ownSource:
		p.Cause = "the agent renews only the key " + ownSource.key + " of the Secret " + ownSource.name + ", and mounts another"
	case a.secretNamespace() != a.Options.Namespace:
		p.Cause = "the agent looks for its Secret in another namespace; see its " + flagSecretNamespace
	// An agent reads its certificate once. It is the loss of its Lease, when the old one expires, that restarts it.
	case !a.elects():
		p = a.without(flagLeaderElect, "without leader election, the agent never restarts to load the one that it stores")
	case a.Deployment != nil && ptr.Deref(a.Deployment.Spec.Replicas, 1) > 1:
		return &Problem{
			Cause:    "the certificate will not renew in a standby replica, which never restarts to load it, and then cannot take over",
			OnMember: a.kubectl("scale") + " --replicas 1; or restart the agent after each renewal",
		}, true
	default:
		return nil, known
	}
	p.Cause = "the certificate will not renew: " + p.Cause
	return &p, true
}

// kubectl is a command on the agent's Deployment, which must exist.
func (a Agent) kubectl(verb string) string {
	return "kubectl -n " + a.Deployment.Namespace + " " + verb + " deployment/" + a.Deployment.Name
}

// without is the Problem of an agent that has to lose one of its extra arguments.
func (a Agent) without(flag, cause string) Problem {
	p := Problem{Cause: cause, OnMember: "take " + flag + " out of the agent's Deployment"}
	others := slices.DeleteFunc(parseArguments(a.Options.command(a.args)).without(append([]string{flag}, ownFlags...)...), func(arg string) bool {
		return arg == flagControllers+"=*,"+renewalController
	})
	// An argument that refers to a variable would be passed literally.
	if !strings.Contains(strings.Join(others, ""), "$") {
		p.Flags = shell.Join(Options{ExtraArgs: append([]string{}, others...)}.Args()...)
	}
	return p
}

// PodProblems returns each thing that keeps the agent's pods from running, such as an image that cannot
// be pulled or the last words of a crash. What it cannot read is a Problem too. It returns none if all pods are ready.
func (a Agent) PodProblems(ctx context.Context) []Problem {
	deployment := a.Deployment
	if deployment == nil {
		return []Problem{{Cause: "the agent's Deployment does not exist", Flags: "--agent-image IMAGE"}}
	}
	if ptr.Deref(deployment.Spec.Replicas, 1) == 0 {
		return []Problem{{Cause: "the agent is scaled to 0 replicas"}}
	}
	var problems []Problem
	if deployment.Spec.Paused {
		problems = append(problems, Problem{Cause: "the agent's Deployment is paused", OnMember: a.kubectl("rollout resume")})
	}
	for _, condition := range deployment.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			problems = append(problems, a.explain("a pod cannot be created: "+condition.Message, "change what refuses the pod on the member, which the cause names"))
		}
	}
	hasPod := false
	selector := metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(deployment.Spec.Selector)}
	err := api.List(ctx, a.client, deployment.Namespace, selector, func(pod *corev1.Pod) {
		if pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded {
			return
		}
		hasPod = true
		if problem := podProblem(pod); problem != "" {
			name := " -n " + pod.Namespace + " " + pod.Name
			problems = append(problems, a.explain("pod "+pod.Name+" "+problem, "kubectl logs"+name+" and kubectl describe pod"+name+" say what it lacks"))
		}
	})
	if err != nil {
		return append(problems, Problem{Cause: "the agent's pods cannot be read: " + redact.Line(err.Error()), OnMember: "use a kubeconfig that may list the member's pods"})
	}
	if !hasPod && problems == nil {
		return []Problem{{Cause: "the agent has no pod", OnMember: "check that the member's kube-controller-manager is running; " + a.kubectl("describe") + " says more"}}
	}
	return problems
}

// remedies go by the words of the scheduler, the kubelet and admission. The first that matches holds.
var remedies = []struct {
	words           *regexp.Regexp
	flags, onMember string
}{
	{regexp.MustCompile(`cannot be created: .*serviceaccount "` + karmada.AgentServiceAccount + `" not found`), "", ""},
	{regexp.MustCompile(`cannot be created: .*(quota|(m(ax|in)imum \w+ usage))`), "--agent-requests LIST --agent-limits LIST", "change the ResourceQuota or LimitRange of the agent's namespace"},
	{regexp.MustCompile(`cannot be scheduled: .*Insufficient`), "--agent-requests LIST", "make room on a node of the member"},
	{regexp.MustCompile(`cannot be scheduled: .*taint`), "--agent-toleration KEY", "give the member a node that is ready and has no such taint"},
	{regexp.MustCompile(`cannot be scheduled`), "", "give the member a node that fits the agent's pod"},
	{regexp.MustCompile(`is in \w*Image`), "--agent-image IMAGE or --image-pull-secret NAME", "let the member's nodes pull that image"},
	{regexp.MustCompile(`exec format error|\(StartError\)`), "--agent-image IMAGE, with karmada-agent for the nodes' architecture", ""},
	{regexp.MustCompile(`\(OOMKilled\)`), "--agent-limits memory=SIZE", "free memory on its node"},
	{regexp.MustCompile(`unknown flag: ` + flagHealthAddress), newerImage, ""},
}

// refusedFlag matches the last words of an agent that lacks a flag, or does not take its value.
var refusedFlag = regexp.MustCompile(`(?:unknown flag: |invalid argument .* for "(?:-\w, )?)(--[\w-]+)`)

// explain returns the Problem of a pod. fallback is for a cause that none of our flags can cure.
func (a Agent) explain(cause, fallback string) Problem {
	cause = redact.Line(cause)
	for _, remedy := range remedies {
		if remedy.words.MatchString(cause) {
			return Problem{cause, remedy.flags, remedy.onMember}
		}
	}
	if match := refusedFlag.FindStringSubmatch(cause); match != nil {
		return a.without(strings.ReplaceAll(match[1], "_", "-"), cause)
	}
	return Problem{Cause: cause, OnMember: fallback}
}

func podProblem(pod *corev1.Pod) string {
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
