package bootstrap

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Tasks returns the recipe, which does nothing until it is given to workflow.Run or workflow.Remove.
// The order is: check-server, generator, anonymous-read, post-csrs, auto-approve, certificate-rotation,
// restrict-agents, view-role, edit-role, cluster-proxy-admin, agents, cluster-info, token/<id> and
// standing-token/<name>. The packages rbac, clusterinfo and tokens have these names as constants.
//
// A removal also takes what other calls have added since. The tasks for that, post-invited-csrs,
// user-roles and tokens, do nothing in a run. A check shares the name of what it is for, and is
// skipped with it, so check-server and cluster-info can each be there twice.
//
// Problems with cfg are reported when the tasks are run, before any request. That there is no
// endpoint or CA to be had is reported before any write.
func Tasks(cfg Config) []workflow.Task {
	checkAddress, publish := cfg.clusterInfo()
	tasks := slices.Concat(
		[]workflow.Task{CheckServer(ServerCheck{})},
		checkAddress,
		// The generator is early because its recorded mode is read before anything is created.
		cfg.rights(),
		[]workflow.Task{invitationsRemoval(), rbac.RestrictAgents(rbac.RestrictOptions{On: cfg.RestrictAgents})},
		cfg.userRoles(),
		[]workflow.Task{cfg.agents(), publish},
		// Tokens are last, so that none exists without its RBAC.
		cfg.tokens(),
		[]workflow.Task{checkBeforeRemoval()},
	)
	for i, t := range tasks {
		tasks[i] = t.WithLabels(cfg.ObjectLabels())
	}
	return tasks
}

// rights are the tasks that a registration depends on.
func (c Config) rights() []workflow.Task {
	generator := rbac.GeneratorOptions{Mode: c.Generator, TokenApprover: c.TokenApprover, ClusterNamespace: c.ClusterNamespace, AgentRules: c.AgentRules}
	readers := rbac.AnonymousRead()
	if c.NoAnonymousRead != nil {
		readers = rbac.NoAnonymousRead(*c.NoAnonymousRead)
	}
	return []workflow.Task{rbac.Generator(generator), readers, rbac.PostCSRs(), rbac.AutoApprove(generator), rbac.CertificateRotation()}
}

func (c Config) userRoles() []workflow.Task {
	if c.UserRoles == nil {
		return []workflow.Task{userRolesRemoval()}
	}
	return rbac.UserRoles(*c.UserRoles)
}

func (c Config) agents() workflow.Task {
	if len(c.Agents) == 0 {
		return workflow.Objects(rbac.AgentsTask)
	}
	rights := rbac.Agents(rbac.AgentOptions{ClusterNamespace: c.ClusterNamespace, UpdateCluster: c.UpdateCluster, Rules: c.AgentRules}, c.Agents...)
	return workflow.Func(rbac.AgentsTask, func(ctx context.Context, step *workflow.Step) error {
		_, err := step.Run(ctx, []workflow.Task{rights})
		// The other agents have their rights by now.
		if errors.Is(err, rbac.ErrRemoved) {
			step.Warnf("skipped %v", err)
			return nil
		}
		return err
	}, rights)
}

// clusterInfo returns the task that publishes. If c alone has no whole address, it also returns
// a check that the server has the rest, which goes before the first write.
func (c Config) clusterInfo() (check []workflow.Task, publish workflow.Task) {
	const name = clusterinfo.PublishTask
	inner := []workflow.Task{clusterinfo.Publish(c.Info, c.ClusterInfo)}
	declared := inner
	if rules := c.AgentRules.String(); rules != "" {
		// A run copies the rules from the record. For YAML, workflow.Render joins this ConfigMap with the other.
		declared = append(declared, workflow.Objects(name, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespacePublic, Name: bootstrapapi.ConfigMapClusterInfo, Annotations: map[string]string{choices.AgentRulesAnnotation: rules},
		}}))
	}
	// preview stays empty unless the server has to be asked. A dry run writes nothing in any case.
	preview := workflow.OncePerRun(func(ctx context.Context, step *workflow.Step) (workflow.Report, error) {
		if c.hasAddress() || step.DryRun {
			return workflow.Report{}, nil
		}
		report, err := step.Preview(ctx, inner)
		if err != nil && !errors.Is(err, workflow.ErrInvalid) {
			// The task meets this failure again, after the generator has been confined.
			return workflow.Report{}, nil
		}
		return report, err
	})
	if !c.hasAddress() {
		check = append(check, silent(name, func(ctx context.Context, step *workflow.Step) error {
			_, err := preview(ctx, step)
			return err
		}, nothing))
	}
	return check, workflow.Func(name, func(ctx context.Context, step *workflow.Step) error {
		report, err := preview(ctx, step)
		if err != nil {
			return err
		}
		if len(report.Entries) == 0 || report.Changed() || c.AgentRules != nil {
			_, err = step.Run(ctx, inner)
			return err
		}
		// The check has found cluster-info right, so it is not read again.
		step.Record(report.Entries[0])
		for _, warning := range report.Warnings {
			step.Warnf("%s", warning)
		}
		return nil
	}, declared...).WithRemoval(removing(inner...))
}

// hasAddress reports whether c needs nothing from the server to publish. Without ClusterInfo, it is otherwise invalid.
func (c Config) hasAddress() bool {
	opts := c.ClusterInfo
	return opts == nil || c.Info.Server+opts.Default.Server != "" && len(c.Info.CA)+len(opts.Default.CA) > 0
}

func (c Config) tokens() []workflow.Task {
	tasks := []workflow.Task{c.tokensRemoval()}
	for _, spec := range c.Tokens {
		task := tokens.Ensure(spec)
		if c.Generator == rbac.None && spec.IsPlain() {
			task = workflow.Invalid(task.Name(), ErrNoGenerator)
		}
		tasks = append(tasks, task)
	}
	if c.Standing != nil {
		tasks = append(tasks, c.Standing.Task())
	}
	return tasks
}

type stepFunc = func(context.Context, *workflow.Step) error

func nothing(context.Context, *workflow.Step) error { return nil }

// silent returns a task that declares no object, and that no report lists as skipped.
func silent(name string, run, remove stepFunc) workflow.Task {
	return workflow.Func(name, run, workflow.Objects(name)).WithRemoval(remove)
}

func removing(tasks ...workflow.Task) stepFunc {
	return func(ctx context.Context, step *workflow.Step) error {
		_, err := step.Remove(ctx, tasks)
		return err
	}
}
