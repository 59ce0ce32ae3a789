package rbac

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/roles"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// The errors of [Agents]. [AgentOptions.Restore] overrules both.
var (
	// ErrRemoved means that the agent was shut out, by fleet.Remove or by a member that rejoined in its place.
	ErrRemoved = errors.New("it was removed or replaced, and its certificate must not get its rights back")
	// ErrOtherUser means that a user name was given, and the cluster's rights belong to another.
	ErrOtherUser = errors.New("the cluster's rights belong to another user")
)

// AgentOptions are the choices in an agent's rights. The zero value gives the rights
// that `karmadactl register` does, with whatever the control plane has recorded.
type AgentOptions struct {
	// ClusterNamespace defaults to the recorded one, or else to DefaultClusterNamespace.
	ClusterNamespace string
	// UpdateCluster lets each agent update its own Cluster, which it must when it
	// restarts with another region, zone or provider.
	UpdateCluster bool
	// Rules, if set, are given beside the standard ones, in place of the recorded rules.
	Rules *AgentRules
	// Restore undoes a removal: the user who was removed last gets the rights back.
	// A user who is named gets them even if it was replaced, or another has them.
	Restore bool
	// Unbound binds the roles to nobody, unless a user has them already. The approver
	// of an invitation then binds them to the user that it admits.
	Unbound bool
}

// Agents returns a task that, once run, gives each cluster's agent its namespaces,
// roles and bindings, and brings stale ones up to date. Pass a fleet in one call:
// it is then read with a few lists. For an agent that has no rights yet, the task also
// makes karmada-system, where agents elect their leaders.
//
// The rights stay with the user who has them, and otherwise go to [AgentUser]. In place
// of a cluster's name, the user name in an agent's certificate names that user. An
// agent that was removed gets nothing. The task then fails with [ErrRemoved], but
// only after all else has succeeded, so a loop that reconciles a list can ignore that error.
//
// An agent that may write events in events.k8s.io keeps that right. To run as the
// generator, in either mode, add [workflow.Task.CreateOnly]. The task then reads
// nothing, not even the recorded choices, and only the confined generator's policy refuses a removed name.
func Agents(opts AgentOptions, clusters ...string) workflow.Task {
	named, err := opts.check(clusters, ValidateClusterName)
	err = errors.Join(err, checkSafeNamespace(opts.namespace()))
	if err != nil {
		return workflow.Invalid(AgentsTask, err)
	}
	if len(named) == 0 {
		return workflow.Objects(AgentsTask)
	}
	offline := opts.declare(opts.standard(named))
	apply := func(ctx context.Context, step *workflow.Step) error {
		recorded, err := opts.withRecorded(ctx, step)
		if err != nil {
			return err
		}
		return recorded.apply(ctx, step, named, offline)
	}
	remove := func(ctx context.Context, step *workflow.Step) error {
		recorded, err := opts.withRecorded(ctx, step)
		if err != nil {
			return err
		}
		_, err = step.Remove(ctx, offline.adapt(recorded, offline.agents).tasks())
		return err
	}
	needs := append(api.Needs[*corev1.Namespace]("", karmada.SystemNamespace, "get"), choices.ReadPermission, agentuser.ReadPermission)
	if opts.Restore {
		needs = append(needs, agentuser.WritePermissions()...)
	}
	return workflow.Func(AgentsTask, apply, offline.tasks()...).WithRemoval(remove).WithPermissions(needs...)
}

// agent is a cluster, and the user who gets its rights. That can be nobody.
type agent struct{ cluster, user string }

func clustersOf(agents []agent) []string {
	clusters := make([]string, len(agents))
	for i, a := range agents {
		clusters[i] = a.cluster
	}
	return clusters
}

func (o AgentOptions) namespace() string { return cmp.Or(o.ClusterNamespace, DefaultClusterNamespace) }

// check returns the agents without repeats, or every problem. An agent that is named by its cluster has no user.
func (o AgentOptions) check(names []string, checkName func(string) error) ([]agent, error) {
	problems := []error{checkNamespace(o.namespace()), o.Rules.check()}
	var agents []agent
	users := make(map[string]string, len(names))
	for _, name := range names {
		cluster, user := agentuser.Split(name)
		if first, repeat := users[cluster]; !repeat {
			users[cluster] = user
			agents = append(agents, agent{cluster, user})
			problems = append(problems, checkName(cluster))
		} else if first != user {
			problems = append(problems, fmt.Errorf("cluster %.60q is named twice, in different ways", cluster))
		}
	}
	return agents, errors.Join(problems...)
}

// standard returns the agents as they would be on an empty server.
func (o AgentOptions) standard(named []agent) []agent {
	agents := slices.Clone(named)
	for i, a := range agents {
		if a.user == "" && !o.Unbound {
			agents[i].user = AgentUser(a.cluster)
		}
	}
	return agents
}

// withRecorded fills in what o leaves empty, where the record has something other than the default.
func (o AgentOptions) withRecorded(ctx context.Context, step *workflow.Step) (AgentOptions, error) {
	if o.ClusterNamespace != "" && o.Rules != nil {
		return o, nil
	}
	recorded, err := choices.Get(ctx, step)
	if err != nil {
		return o, err
	}
	if o.ClusterNamespace == "" && recorded.ClusterNamespace != DefaultClusterNamespace {
		if err := ValidateClusterNamespace(recorded.ClusterNamespace); err != nil {
			step.Warnf("the agents get their rights in %s, in place of the recorded %v", DefaultClusterNamespace, err)
		} else {
			o.ClusterNamespace = recorded.ClusterNamespace
		}
	}
	if o.Rules == nil {
		o.Rules, err = recordedRules(recorded)
	}
	return o, err
}

func (o AgentOptions) shape() roles.Agent {
	return roles.Agent{Namespace: o.namespace(), UpdateCluster: o.UpdateCluster, Added: (*roles.Added)(o.Rules)}
}

// declaration is the tasks that give some agents their rights.
type declaration struct {
	opts   AgentOptions
	agents []agent
	// Pruning keeps the rights of a name that has its namespace, so the rights are not even read before that exists.
	namespaces, rights workflow.Task
}

func (o AgentOptions) declare(agents []agent) declaration {
	var namespaces, rights []workflow.Object
	if len(agents) > 0 {
		namespaces = sharedNamespaces(o.namespace())
	}
	for _, a := range agents {
		namespaces = append(namespaces, systemNamespace(karmada.ExecutionPrefix+a.cluster))
		rights = append(rights, o.shape().Objects(a.cluster, a.user)...)
	}
	return declaration{o, agents, workflow.Objects(AgentsTask, namespaces...), workflow.Objects(AgentsTask, rights...)}
}

// adapt declares the agents again only if the server calls for something other than d.
func (d declaration) adapt(opts AgentOptions, agents []agent) declaration {
	if opts == d.opts && slices.Equal(agents, d.agents) {
		return d
	}
	return opts.declare(agents)
}

func (d declaration) tasks() []workflow.Task { return []workflow.Task{d.namespaces, d.rights} }

// sharedNamespaces are those that all agents with this cluster namespace write to.
func sharedNamespaces(namespace string) []workflow.Object {
	// Heartbeats go to the default one, whatever the cluster namespace is.
	shared := []workflow.Object{systemNamespace(DefaultClusterNamespace)}
	if namespace != DefaultClusterNamespace {
		custom := systemNamespace(namespace)
		// Karmada knows its own namespaces by name, and copies any other to every member.
		custom.Labels[karmada.SkipPropagationLabel] = "true"
		shared = append(shared, custom)
	}
	return shared
}

func systemNamespace(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{karmada.SystemLabel: "true"}}}
}

func (o AgentOptions) apply(ctx context.Context, step *workflow.Step, named []agent, offline declaration) error {
	removed, err := agentuser.ReadRemoved(ctx, step.Client)
	if err != nil {
		return err
	}
	holders, err := removed.Holders(ctx, step.Client, clustersOf(named)...)
	if err != nil {
		return err
	}
	agents, skipped, err := o.choose(named, holders, removed)
	if err != nil {
		return err
	}
	declared := offline.adapt(o, agents)
	if _, err := step.Run(ctx, []workflow.Task{declared.namespaces}); err != nil {
		return err
	}
	// Keeping a fleet costs no request for this. It comes before the rights, so that a run which is cut off leaves it to the next.
	if slices.ContainsFunc(agents, func(a agent) bool { return holders[a.cluster] == "" }) {
		if err := putSystemNamespace(ctx, step); err != nil {
			return err
		}
	}
	report, err := declared.putRights(ctx, step, removed)
	switch {
	case o.Restore && err == nil:
		// The record changes last, so that a run which is cut off picks the same users again.
		var names []string
		for _, a := range agents {
			names = append(names, a.cluster, a.user)
		}
		err = removed.Forget(ctx, step, names...)
	case !o.Restore && report.Changed() && !step.DryRun:
		late, lateErr := o.unbindRemoved(ctx, step, agents)
		skipped, err = append(skipped, late...), cmp.Or(err, lateErr)
	}
	if err != nil || len(skipped) == 0 {
		return err
	}
	who := skipped[0].user
	if len(skipped) > 1 {
		who += fmt.Sprintf(" (and %d more)", len(skipped)-1)
	}
	return fmt.Errorf("%s: %w", who, ErrRemoved)
}

// choose returns the agents that get rights, each with its user, and those that must not.
func (o AgentOptions) choose(named []agent, holders map[string]string, removed agentuser.Removed) (agents, skipped []agent, err error) {
	for i, a := range o.standard(named) {
		holder, restores := holders[a.cluster], o.Restore
		isRemoved := holder == "" && removed.Has(a.cluster)
		switch {
		case named[i].user != "":
			if holder != "" && holder != a.user && !restores && !removed.Has(a.user) {
				return nil, nil, fmt.Errorf("%s: %w, %s", a.user, ErrOtherUser, holder)
			}
		case holder != "":
			a.user = holder
		case restores && isRemoved:
			a.user = removed.Latest(a.cluster)
		default:
			// There is no removal to undo. A user who was replaced must be named.
			restores = false
		}
		if !restores && a.user != "" && (isRemoved || removed.Has(a.user)) {
			skipped = append(skipped, a)
		} else {
			agents = append(agents, a)
		}
	}
	return agents, skipped, nil
}

// putSystemNamespace makes karmada-system if it is missing. It is not declared, since Karmada's installers make it and the generator may not.
func putSystemNamespace(ctx context.Context, step *workflow.Step) error {
	system, err := api.Find[*corev1.Namespace](ctx, step.Client, "", karmada.SystemNamespace)
	if system != nil || err != nil {
		return err
	}
	_, err = step.Run(ctx, []workflow.Task{workflow.Objects(AgentsTask, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: karmada.SystemNamespace}})})
	return err
}

// putRights looks again at who has the rights before it gives a binding to
// another user, since an approver may admit a member meanwhile.
func (d declaration) putRights(ctx context.Context, step *workflow.Step, removed agentuser.Removed) (workflow.Report, error) {
	var (
		mu      sync.Mutex
		readErr error
	)
	rights := d.rights.BeforeUpdate(func(live, next workflow.Object) {
		keepAccepted(live, next)
		had, subjects := agentuser.SubjectsOf(live), agentuser.SubjectsOf(next)
		if had == nil || d.opts.Restore || slices.Equal(*had, *subjects) {
			return
		}
		cluster, _ := roles.SplitName(live.GetName())
		holders, err := removed.Holders(ctx, step.Client, cluster)
		if err != nil {
			*subjects = *had
		} else if holders[cluster] != "" {
			*subjects = agentuser.Subjects(holders[cluster])
		}
		mu.Lock()
		defer mu.Unlock()
		readErr = cmp.Or(readErr, err)
	})
	report, err := step.Run(ctx, []workflow.Task{rights})
	return report, cmp.Or(err, readErr)
}

// unbindRemoved takes back what was given to users who have been removed since the record was read.
func (o AgentOptions) unbindRemoved(ctx context.Context, step *workflow.Step, agents []agent) (late []agent, err error) {
	removed, err := agentuser.ReadRemoved(ctx, step.Client)
	if err != nil {
		return nil, err
	}
	var unbound []agent
	for _, a := range agents {
		if removed.Has(a.user) {
			late, unbound = append(late, a), append(unbound, agent{cluster: a.cluster})
		}
	}
	_, err = o.declare(unbound).putRights(ctx, step, removed)
	return late, err
}
