package invite

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

// errNotOurs leaves a CSR to Karmada's approver.
var errNotOurs = errors.New("the CSR is for another approver")

// asPlainToken judges a plain token's CSR in Karmada's place, and returns what it may be approved as.
func (c *claim) asPlainToken(ctx context.Context) (message string, err error) {
	recorded, err := choices.Get(ctx, c.step)
	if err != nil {
		return "", err
	}
	user, shapeErr := agentcsr.Inspect(c.request)
	name, isAgent := strings.CutPrefix(user, rbac.AgentUser(""))
	switch {
	case !isAgent:
		return "", errNotOurs
	case recorded.Mode == choices.None:
		return "", denial("this control plane admits members by invitation only")
	case recorded.TokenApprover != choices.ByController:
		return "", errNotOurs
	case shapeErr != nil:
		return "", denial("not a Karmada agent's CSR: " + shapeErr.Error())
	}
	if err := c.checkNew(); err != nil {
		return "", err
	}
	if err := c.checkTokenLive(ctx); err != nil {
		return "", err
	}
	if user == rbac.GeneratorUser {
		if recorded.Mode == choices.Confined {
			err = c.checkConfined(ctx, c.step)
		}
		return "the generator, for a plain token", err
	}
	if err := rbac.ValidateClusterName(name); err != nil {
		return "", denial(err.Error())
	}
	c.cluster, c.admits = name, user
	if err := c.checkNameFree(ctx); err != nil {
		return "", err
	}
	return "the agent of " + name + ", for a plain token", invitation.Bind(ctx, c.step, c.removed, user, false)
}

// checkTokenLive keeps a token that was deleted while its CSR waited from admitting anyone.
func (c *claim) checkTokenLive(ctx context.Context) error {
	ref := tokenOf(c.request)
	secret, err := api.Get[*corev1.Secret](ctx, c.step.Client, ref.Namespace, ref.Name)
	if apierrors.IsNotFound(err) || err == nil && !tokens.FromSecret(secret).Live(time.Now()) {
		return denial("the token has expired or was deleted")
	}
	return err
}

// checkNameFree counts a name as taken from its invitation on, since an agent has rights before it has a Cluster.
func (c *claim) checkNameFree(ctx context.Context) error {
	cluster, err := clusters.Get(ctx, c.step.Client, c.cluster)
	if err != nil {
		return err
	}
	if cluster != nil {
		return denial("the name " + c.cluster + " is taken; a member that was rebuilt needs an invitation to rejoin")
	}
	invitations, err := invitation.List(ctx, c.step.Client, labels.Set{invitation.ClusterLabel: c.cluster}.String())
	if slices.ContainsFunc(invitations, func(s invitation.Stored) bool { return s.Live(time.Now()) }) {
		return denial("the name " + c.cluster + " is taken by an invitation; use that invitation's command")
	}
	if err != nil {
		return err
	}
	if err := c.checkNotRemoved(ctx); err != nil {
		return err
	}
	holders, err := c.removed.Holders(ctx, c.step.Client, c.cluster)
	if holder := holders[c.cluster]; holder != "" && holder != c.admits {
		return denial("the name " + c.cluster + " is taken by an agent that joined with an invitation; if that has left, the admin can prune its rights")
	}
	return err
}
