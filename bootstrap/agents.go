package bootstrap

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Agents returns a task that, once run, is rbac.Agents with the recorded cluster
// namespace and rules, unless opts names them. It also makes karmada-system, where agents
// elect their leaders. [Config.Agents] leaves that one to the installer.
func Agents(opts rbac.AgentOptions, clusters ...string) workflow.Task {
	return agents(opts, clusters, workflow.Func(rbac.AgentsTask, systemNamespace).WithRemoval(func(context.Context, *workflow.Step) error { return nil })).
		WithPermissions(workflow.Permission{Verb: "get", Resource: "namespaces", Name: karmada.SystemNamespace})
}

func agents(opts rbac.AgentOptions, clusters []string, before ...workflow.Task) workflow.Task {
	clusters = slices.Clone(clusters)
	offline := rbac.Agents(opts, clusters...)
	return workflow.Computed(rbac.AgentsTask, func(ctx context.Context, step *workflow.Step) ([]workflow.Task, error) {
		rights := offline
		recorded, err := withRecorded(ctx, step, opts)
		if err != nil {
			return nil, err
		}
		if recorded != opts {
			rights = rbac.Agents(recorded, clusters...)
		}
		return append(slices.Clone(before), rights), nil
	}, offline).WithPermissions(choices.ReadPermission)
}

// withRecorded fills in what opts leaves empty, where the record has something other than the default.
func withRecorded(ctx context.Context, step *workflow.Step, opts rbac.AgentOptions) (rbac.AgentOptions, error) {
	if opts.ClusterNamespace != "" && opts.Rules != nil {
		return opts, nil
	}
	record, err := choices.Current(ctx, step)
	if apierrors.IsForbidden(err) && opts.ClusterNamespace != "" {
		step.Warnf("the agents get the standard rules alone, since any recorded ones cannot be read: %v", err)
		return opts, nil
	}
	if err != nil {
		return opts, err
	}
	values := record.Of(choices.Generator)
	if namespace := values[choices.ClusterNamespace]; opts.ClusterNamespace == "" && namespace != rbac.DefaultClusterNamespace {
		if err := rbac.ValidateClusterNamespace(namespace); err != nil {
			step.Warnf("the agents get their rights in %s, in place of the recorded %v", rbac.DefaultClusterNamespace, err)
		} else {
			opts.ClusterNamespace = namespace
		}
	}
	if opts.Rules == nil {
		if opts.Rules, err = rbac.ParseAgentRules([]byte(values[choices.AgentRules])); err != nil {
			return opts, choices.DamagedRules(err)
		}
	}
	return opts, nil
}

// systemNamespace has a line in the report only if it is missing, since Karmada's own installers all make it.
func systemNamespace(ctx context.Context, step *workflow.Step) error {
	tasks := []workflow.Task{workflow.Objects(rbac.AgentsTask, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: karmada.SystemNamespace}})}
	preview, err := step.Preview(ctx, tasks)
	if err == nil && preview.Entries[0].Action == workflow.Created {
		_, err = step.Run(ctx, tasks)
	}
	if apierrors.IsForbidden(err) {
		step.Warnf("cannot check the namespace of the agents' leader election: %v", err)
		return nil
	}
	return err
}
