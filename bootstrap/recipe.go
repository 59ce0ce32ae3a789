package bootstrap

import (
	"errors"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// use is something that the recipe is read for.
type use int

const (
	ensuring use = 1 << iota
	removing
	// granting is for the rights that a registration depends on.
	granting
)

// recipe is the one table of tasks. The generator is early because its recorded mode
// is read before anything is created. Tokens are last, so that none exists without its RBAC.
func (c Config) recipe(u use) []workflow.Task {
	const always = ensuring | removing | granting
	one := func(t workflow.Task) []workflow.Task { return []workflow.Task{t} }
	var tasks []workflow.Task
	for _, row := range []struct {
		uses  use
		tasks func() []workflow.Task
	}{
		{ensuring, func() []workflow.Task { return one(checkServer()) }},
		{always, func() []workflow.Task { return one(c.generator()) }},
		{always, func() []workflow.Task {
			return []workflow.Task{c.anonymousRead(), rbac.PostCSRs(), c.generatorOptions().AutoApprove(), rbac.CertificateRotation()}
		}},
		// The first invitation makes this one.
		{removing, func() []workflow.Task { return one(rbac.PostInvitedCSRs()) }},
		{ensuring | removing, func() []workflow.Task {
			return one(rbac.RestrictAgents(rbac.RestrictOptions{On: c.RestrictAgents}))
		}},
		{ensuring, c.userRoles},
		{removing, c.userRolesRemoval},
		// Agents keep their rights when the rest is removed.
		{ensuring, c.agents},
		{ensuring | removing, func() []workflow.Task { return one(c.renderingRules(c.clusterInfo())) }},
		{ensuring, c.tokens},
		{removing, func() []workflow.Task { return one(c.tokensRemoval()) }},
		// A removal goes backwards.
		{removing, func() []workflow.Task { return one(checkServer()) }},
	} {
		if row.uses&u != 0 {
			tasks = append(tasks, row.tasks()...)
		}
	}
	for i, t := range tasks {
		tasks[i] = t.WithLabels(c.Labels)
	}
	return tasks
}

// Tasks returns the recipe, which does nothing until it is run. The order is:
// check-server, generator, anonymous-read, post-csrs, auto-approve, certificate-rotation,
// restrict-agents, view-role, edit-role, cluster-proxy-admin, agents, cluster-info,
// token/<id> and standing-token/<name>. The packages rbac, clusterinfo and tokens
// have these names as constants.
//
// Problems with cfg are reported when the tasks are run, before any request.
func Tasks(cfg Config) []workflow.Task { return cfg.recipe(ensuring) }

func (c Config) generator() workflow.Task {
	return c.renderingRecord(rbac.Generator(c.generatorOptions()))
}

func (c Config) generatorOptions() rbac.GeneratorOptions {
	return rbac.GeneratorOptions{Mode: c.Generator, TokenApprover: c.TokenApprover, ClusterNamespace: c.ClusterNamespace, AgentRules: c.AgentRules}
}

func (c Config) userRoles() []workflow.Task {
	if c.UserRoles == nil {
		return nil
	}
	return rbac.UserRoles(*c.UserRoles)
}

func (c Config) anonymousRead() workflow.Task {
	if c.NoAnonymousRead == nil {
		return rbac.AnonymousRead()
	}
	return rbac.NoAnonymousRead(*c.NoAnonymousRead)
}

func (c Config) agents() []workflow.Task {
	if len(c.Agents) == 0 {
		return nil
	}
	return []workflow.Task{agents(rbac.AgentOptions{ClusterNamespace: c.ClusterNamespace, UpdateCluster: c.UpdateCluster, Rules: c.AgentRules, SkipRemoved: true}, c.Agents)}
}

func (c Config) clusterInfo() workflow.Task {
	switch {
	case c.ClusterInfo != nil && (c.Info.Server != "" || len(c.Info.CA) > 0 || c.KeepEndpoint):
		return workflow.Invalid(clusterinfo.PublishTask, errors.New("ClusterInfo takes the place of Info and KeepEndpoint; set one or the other"))
	case c.ClusterInfo != nil:
		return clusterinfo.PublishWith(*c.ClusterInfo)
	case c.KeepEndpoint:
		return clusterinfo.PublishDefault(c.Info)
	}
	return clusterinfo.Publish(c.Info)
}

func (c Config) tokens() []workflow.Task {
	var tasks []workflow.Task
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
