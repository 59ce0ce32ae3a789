package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

const (
	joinSuffix    = "-join-command"
	invitationTTL = 24 * time.Hour
)

func (e *enroller) joinSecret() ownedSecret {
	return newOwnedSecret(e.members.host, e.reference(), joinSuffix)
}

// keepInvitation is the pass for a Member that has neither a kubeconfig nor a Cluster.
// It keeps the command of an open invitation in a Secret, until that invitation is used.
func (e *enroller) keepInvitation(ctx context.Context, k *keeper, next *time.Duration) error {
	agent, secret := e.agent(), e.joinSecret()
	args, err := agent.JoinArgs()
	if err != nil {
		return err
	}
	if _, foreign, err := secret.read(ctx); foreign || err != nil {
		return cmp.Or(err, fmt.Errorf("the Secret %s is not this Member's: delete it", secret.Name))
	}
	latest, err := e.invitation(ctx, k)
	if err != nil {
		return errors.Join(err, e.dropInvitation(ctx))
	}
	if latest.Expires != nil {
		*next = min(*next, time.Until(*latest.Expires)+time.Second)
	}
	if latest.Spent {
		e.enrolled = condition(conditionEnrolled, metav1.ConditionFalse, reasonInvited, "the invitation has been used, and the agent has not registered")
		return e.dropInvitation(ctx)
	}

	command, err := bootstrap.CommandFor(ctx, k.Interface, latest.Token)
	if err != nil {
		return err
	}
	command.ClusterName, command.JoinArgs, command.Info.Server = e.cluster(), args, cmp.Or(e.Spec.Endpoint, command.Info.Server)
	if e.members.MaxValidity > 0 {
		command.JoinArgs = append(command.JoinArgs, "--cert-validity", e.members.MaxValidity.String())
	}
	line, err := command.Join()
	if err == nil {
		err = secret.store(ctx, line, e.members.Recipe.ObjectLabels())
	}
	e.enrolled = condition(conditionEnrolled, metav1.ConditionFalse, reasonInvited, fmt.Sprintf("on the member, run the key %q of the Secret %s", commandKey, secret.Name))
	return err
}

// invitation returns the name's live invitation, which it makes if there is none.
func (e *enroller) invitation(ctx context.Context, k *keeper) (invitation.Stored, error) {
	all, err := invitation.List(ctx, k.Interface, labels.Set{invitation.ClusterLabel: e.cluster()}.String())
	if err != nil {
		return invitation.Stored{}, err
	}
	if last := len(all) - 1; last >= 0 && all[last].Live(time.Now()) {
		return all[last], nil
	}
	recorded, err := bootstrap.ReadChoices(ctx, k.Interface)
	if err != nil {
		return invitation.Stored{}, err
	}
	agent := e.agent()
	made, report, err := invite.Create(ctx, k.Interface, invite.Options{
		Cluster: e.cluster(), TTL: invitationTTL, Deploy: &agent, Config: e.members.Recipe, Wait: readyTimeout,
		// The command is made again on each pass, with this namespace.
		Agent: rbac.AgentOptions{ClusterNamespace: cmp.Or(recorded.ClusterNamespace, rbac.DefaultClusterNamespace)},
	})
	e.report.logged(ctx, report)
	return invitation.Stored{Stored: tokens.Stored{Token: made.Command.Token, Expires: &made.Expires}}, err
}

func (e *enroller) dropInvitation(ctx context.Context) error { return e.joinSecret().drop(ctx) }
