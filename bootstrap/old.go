package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Agents is OLD.
func Agents(opts rbac.AgentOptions, clusters ...string) workflow.Task {
	return rbac.Agents(opts, clusters...)
}

// Current is OLD.
func Current(ctx context.Context, client kubernetes.Interface, cfg Config) (Command, time.Time, error) {
	token, at, err := cfg.Standing.Current(ctx, client)
	if err != nil {
		return Command{}, at, err
	}
	command, err := CommandFor(ctx, client, token)
	return command, at, err
}

// Drift returns what a run that names nothing would change, and writes nothing.
// A task that fails does not hide the others; the error joins their failures.
func Drift(ctx context.Context, client kubernetes.Interface) (workflow.Report, error) {
	var failures []error
	var each []workflow.Task
	for _, task := range Tasks(Config{ClusterInfo: &clusterinfo.Options{}}) {
		if task.Name() == CheckServerTask {
			continue
		}
		each = append(each, workflow.Func(task.Name(), func(ctx context.Context, step *workflow.Step) error {
			_, err := step.Run(ctx, []workflow.Task{task})
			if errors.Is(err, clusterinfo.ErrNoEndpoint) || errors.Is(err, clusterinfo.ErrNoCA) {
				err = recordUnpublished(ctx, step)
			}
			failures = append(failures, err)
			return nil
		}))
	}
	report, err := workflow.Run(ctx, client, each, workflow.DryRun())
	return report, cmp.Or(err, errors.Join(failures...))
}

// recordUnpublished stands in for the task cluster-info, which has no address to put there.
func recordUnpublished(ctx context.Context, step *workflow.Step) error {
	live, err := findClusterInfo(ctx, step.Client)
	if err != nil {
		return err
	}
	entry := workflow.Entry{Ref: api.Ref(bareClusterInfo()), Action: workflow.Created}
	if live != nil {
		entry.Action, entry.Note = workflow.Updated, "it has no usable endpoint or CA"
	}
	step.Record(entry)
	return nil
}

func bareClusterInfo() *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespacePublic, Name: bootstrapapi.ConfigMapClusterInfo}}
}
