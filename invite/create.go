package invite

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

type creation struct {
	Options
	token  tokens.Token
	result Invitation
	stored bool
}

func (c *creation) run(ctx context.Context, step *workflow.Step) error {
	command, err := bootstrap.CommandFor(ctx, step.Client, c.token)
	if err != nil {
		return err
	}
	if err := c.check(ctx, step.Client); err != nil {
		return err
	}
	agents, err := rbac.ListAgents(ctx, step.Client)
	if err != nil {
		return err
	}
	var existing rbac.AgentStatus
	if i := slices.IndexFunc(agents, func(a rbac.AgentStatus) bool { return a.Name == c.Cluster }); i >= 0 {
		existing = agents[i]
	}
	c.Agent.ClusterNamespace = cmp.Or(c.Agent.ClusterNamespace, existing.ClusterNamespace, command.ClusterNamespace)
	c.Agent.UpdateCluster = c.Agent.UpdateCluster || existing.UpdateCluster
	// The confined generator is refused in any namespace but the recorded one.
	register := command.Generator == rbac.Confined && !c.Rejoin && c.Agent.ClusterNamespace == command.ClusterNamespace
	command.ClusterName, command.ClusterNamespace = c.Cluster, c.Agent.ClusterNamespace
	c.result = Invitation{Command: command, Register: register}

	rights := []workflow.Task{rbac.PostInvitedCSRs(), rbac.Agents(c.Agent, c.Cluster)}
	if _, err := step.Run(ctx, rights); err != nil {
		return err
	}
	if err := c.replaceEarlier(ctx, step); err != nil || c.Wait == 0 {
		return err
	}
	_, err = step.Run(ctx, []workflow.Task{
		rbac.WaitInForce(c.Wait, append(rights, rbac.AnonymousRead())...),
		tokens.WaitAccepted(c.token, c.Wait), clusterinfo.WaitForSignature(c.token, c.Wait),
	})
	return err
}

func (c *creation) check(ctx context.Context, client kubernetes.Interface) error {
	if c.Wait > 0 {
		if err := invitation.CheckNotAutoApproved(ctx, client); err != nil {
			return err
		}
	}
	if c.Rejoin {
		return nil
	}
	taken, err := karmada.ClusterExists(ctx, client, c.Cluster)
	if taken {
		return fmt.Errorf("cluster %s: %w; if that member was rebuilt or its certificate expired, pass --rejoin", c.Cluster, ErrTaken)
	}
	return err
}

func (c *creation) replaceEarlier(ctx context.Context, step *workflow.Step) error {
	stored, err := tokens.List(ctx, step.Client)
	if err != nil {
		return err
	}
	var plain []string
	for _, s := range stored {
		if s.Live(time.Now()) && slices.Contains(s.Groups, tokens.Group) {
			plain = append(plain, s.ID)
		}
	}
	if len(plain) > 0 {
		step.Warnf("plain tokens bypass invitations, since they can claim any name; delete them with `karmada-bootstrap token delete %s`", strings.Join(plain, " "))
	}

	c.stored = !step.DryRun
	if _, err := step.Run(ctx, []workflow.Task{tokens.Delete(c.rivals(stored)...), tokens.Ensure(c.spec(c.token))}); err != nil || step.DryRun {
		return err
	}
	// Of two that invite one name at once, at least one sees the other here, and backs out.
	if stored, err = tokens.List(ctx, step.Client); err == nil && len(c.rivals(stored)) > 0 {
		return fmt.Errorf("cluster %s is being invited by someone else at the same time; try again", c.Cluster)
	}
	return err
}

func (c *creation) rivals(stored []tokens.Stored) []string {
	var ids []string
	for _, s := range stored {
		if s.Labels[invitation.ClusterLabel] == c.Cluster && s.ID != c.token.ID() {
			ids = append(ids, s.ID)
		}
	}
	return ids
}
