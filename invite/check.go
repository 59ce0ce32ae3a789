package invite

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/bulk"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// toPull says how a member in Push mode gets an agent. Karmada gives a cluster one name.
const toPull = "to give it an agent, set spec.syncMode of its Cluster to Pull, and have it rejoin under that name"

// check refuses what cannot work, warns of what may not, and returns the tokens that there are.
func (c *creation) check(ctx context.Context, step *workflow.Step, command bootstrap.Command) ([]invitation.Stored, error) {
	if err := invitation.CheckNotAutoApproved(ctx, step.Client); err != nil {
		return nil, err
	}
	if err := c.checkNames(ctx, step); err != nil {
		return nil, err
	}
	before, err := invitation.List(ctx, step.Client, invitation.AllTokens)
	if err != nil {
		return nil, err
	}
	var (
		plain   []string
		signing int
		now     = time.Now()
	)
	for _, s := range before {
		if s.Live(now) && slices.Contains(s.Groups, tokens.Group) {
			plain = append(plain, s.ID)
		}
		if s.Live(now) && slices.Contains(s.Usages, "signing") {
			signing++
		}
	}
	if limit := tokenLimit(command.Info.CA); signing+len(c.names) > limit {
		return nil, fmt.Errorf("%w: %d are live, %d more were asked for, and the limit is %d; invite fewer at once, or wait for some to expire", ErrTooManyTokens, signing, len(c.names), limit)
	}
	recorded := choices.Settings{Mode: string(command.Generator), TokenApprover: string(command.TokenApprover)}
	if len(plain) > 0 && (recorded.KarmadaApproves() || command.Generator == rbac.Wildcard) {
		step.Warnf("plain tokens bypass invitations, since they can claim any name; delete %s", bulk.Some(plain))
	}
	if c.Deploy != nil {
		for _, warning := range c.Deploy.Warnings() {
			step.Warnf("%s", warning)
		}
	}
	return before, nil
}

// tokenLimit is lower than the usual one with a CA bundle of more than 140 KB.
func tokenLimit(ca []byte) int {
	// A ConfigMap's limit counts its values: the kubeconfig, and one detached signature a token.
	const kubeconfigOverhead, signatureSize = 1024, 85
	room := corev1.MaxSecretSize - kubeconfigOverhead - base64.StdEncoding.EncodedLen(len(ca))
	return min(invitation.MaxTokens, room/signatureSize)
}

func (c *creation) checkNames(ctx context.Context, step *workflow.Step) (err error) {
	c.registered, err = clusters.Named(ctx, step.Client, c.names)
	if err != nil {
		return err
	}
	var taken, ready, push []string
	for _, name := range c.names {
		cluster, exists := c.registered[name]
		switch {
		case !exists:
		case cluster.Spec.SyncMode != karmada.PullMode:
			push = append(push, name)
		case !c.Rejoin:
			taken = append(taken, name)
		case cluster.Ready().Status == metav1.ConditionTrue:
			ready = append(ready, name)
		}
	}
	if len(taken) > 0 {
		return fmt.Errorf("cluster %s: %w", bulk.Some(taken), ErrTaken)
	}
	if len(push) > 0 && !c.Rejoin {
		return fmt.Errorf("cluster %s: %w by a member in Push mode; %s", bulk.Some(push), ErrTaken, toPull)
	}
	if len(push) > 0 {
		step.Warnf("cluster %s: not in Pull mode; %s", bulk.Some(push), toPull)
	}
	if len(ready) > 0 {
		step.Warnf("cluster %s: still Ready; its agent loses its rights for good when the invitation is used", bulk.Some(ready))
	}
	return nil
}
