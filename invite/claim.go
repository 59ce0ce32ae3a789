package invite

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/audit"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	errNotLive   denial = "the invitation has expired or was cancelled"
	errSpent     denial = "the invitation has been used; if that was this member, invite it again"
	errAbandoned denial = "its sender has stopped waiting; the token is still good, so run the command again"
)

// claim is one CSR's attempt to use its token.
type claim struct {
	*judge
	step    *workflow.Step
	request *csr

	// cluster is the name that the token is good for, once it is known.
	cluster string
	// handover is what a rebuilt member needs done before it is approved.
	handover *handover
	// admits is the agent's user name, unless the CSR is the generator's. rejoins is that of the invitation.
	admits  string
	rejoins bool
	removed agentuser.Removed
}

// make writes the CSR into its invitation, with an update that fails if anyone
// else has written meanwhile, and returns what it may be approved as. The same CSR
// can claim again, so an approver that crashed before approving loses nothing.
func (c *claim) make(ctx context.Context) (message string, err error) {
	user, err := agentcsr.Inspect(c.request)
	if err != nil {
		return "", denial("not a Karmada agent's CSR: " + err.Error())
	}
	ref := tokenOf(c.request)
	secrets := request.Once(c.step.Client).CoreV1().Secrets(ref.Namespace)
	err = workflow.Do(ctx, "update", ref, func() error {
		secret, err := secrets.Get(ctx, ref.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return errNotLive
		}
		if err != nil {
			return &workflow.Error{Verb: "get", Ref: ref, Err: err}
		}
		secret = cmp.Or(c.dryRunSecrets[ref.Name], secret)
		token := invitation.FromSecret(secret)
		if !token.Live(time.Now()) || rbac.ValidateClusterName(token.Cluster) != nil {
			return errNotLive
		}
		c.cluster = token.Cluster

		var key, value string
		switch user {
		case agentuser.Invited(c.cluster, token.ID), rbac.AgentUser(c.cluster):
			c.admits, c.rejoins = user, token.Rejoin
			key, message = invitation.SpentAnnotation, "the agent of "+c.cluster
			value, err = c.asAgent(ctx, secret)
		case rbac.GeneratorUser:
			key, message = invitation.GeneratorAnnotation, "the confined generator, for "+c.cluster
			value, err = c.asGenerator(ctx, secret)
		default:
			err = denial("the invitation is for the cluster " + c.cluster)
		}
		if err != nil || secret.Annotations[key] == value {
			return err
		}
		// The reads above may have outlasted the sender, as when the Cluster API is down.
		if agentcsr.Abandoned(c.request) {
			return errAbandoned
		}
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, key, value)
		if c.step.DryRun {
			c.dryRunSecrets[ref.Name] = secret
			return nil
		}
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
		if apierrors.IsNotFound(err) {
			return errNotLive
		}
		return err
	})
	if err == nil && c.handover != nil {
		err = c.handover.apply(ctx, c.step)
	}
	if err == nil && c.admits != "" {
		err = invitation.Bind(ctx, c.step, c.removed, c.admits, c.rejoins)
	}
	return message, err
}

// checkNotRemoved reads the record of removals, and denies a user who is in it.
func (c *claim) checkNotRemoved(ctx context.Context) (err error) {
	c.removed, err = agentuser.ReadRemoved(ctx, c.step.Client)
	if c.removed.Has(c.admits) {
		return denial(c.admits + " was removed; the cluster needs a user name of its own, which an up-to-date join gets with an invitation")
	}
	return err
}

// checkNew holds for a CSR that has not claimed before.
func (c *claim) checkNew() error {
	if agentcsr.Abandoned(c.request) {
		return errAbandoned
	}
	return c.checkValidity(c.request)
}

// asAgent returns the CSR's name and UID. The UID ties the claim to the key in this CSR, since names can be used again.
func (c *claim) asAgent(ctx context.Context, secret *corev1.Secret) (id string, err error) {
	id = c.request.Name + "/" + string(c.request.UID)
	spentOn := secret.Annotations[invitation.SpentAnnotation]
	if spentOn == "" {
		err = c.checkNew()
	} else if spentOn != id {
		err = errSpent
	}
	if err != nil {
		return "", err
	}
	if err := c.checkNotRemoved(ctx); err != nil {
		return "", err
	}
	if !c.rejoins && spentOn != "" {
		return id, nil
	}
	member, err := agentcsr.ClusterOf(c.request)
	if err != nil {
		return "", denial(err.Error())
	}
	cluster, err := clusters.ForAgent(ctx, c.step.Client, c.cluster, ptr.Deref(member, agentcsr.Cluster{}).ID)
	switch {
	case errors.Is(err, clusters.ErrAlreadyMember):
		err = denial(err.Error())
	case err != nil || cluster == nil:
	case !c.rejoins:
		err = denial("another cluster has taken the name since the invitation was made")
	case member != nil:
		// The mark is stored with the claim. After a crash, the Cluster's new ID would hide that Secrets are still to go.
		c.handover, err = planHandover(ctx, c.step.Client, secret, *member, *cluster)
		if c.handover != nil {
			metav1.SetMetaDataAnnotation(&secret.ObjectMeta, invitation.HandoverAnnotation, "true")
		}
	}
	return id, err
}

// maxGeneratorCSRs lets a person retry `karmadactl register` twice.
const maxGeneratorCSRs = 3

// asGenerator returns the list of the generator's CSRs with this one in it.
func (c *claim) asGenerator(ctx context.Context, secret *corev1.Secret) (string, error) {
	claims, uid := splitList(secret.Annotations[invitation.GeneratorAnnotation]), string(c.request.UID)
	claimed := slices.Contains(claims, uid)
	switch token := invitation.FromSecret(secret); {
	case token.Spent:
		return "", errSpent
	case token.Rejoin:
		return "", denial("an invitation to rejoin gives no generator certificate" + withoutRegister)
	case !claimed && len(claims) >= maxGeneratorCSRs:
		return "", denial("the invitation has had all its generator certificates" + withoutRegister)
	case !claimed:
		if err := c.checkNew(); err != nil {
			return "", err
		}
		claims = append(claims, uid)
	}
	return strings.Join(claims, ","), c.checkConfined(ctx, c.step)
}

func splitList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
}

// withoutRegister ends a denial of the generator's certificate.
const withoutRegister = ", so `karmadactl register` cannot work; ask for the agent's certificate directly"

// Every token can read a denial, so the details go to the admin alone.
const errNotIntact denial = "the generator's confinement is not intact; the control plane's admin must repair it"

// auditPause is how long a failed audit stands. An audit lists all RBAC, and one
// invitation can post any number of CSRs. An audit that passes is never reused.
const auditPause = 5 * time.Second

// checkConfined denies the generator's certificate unless all that it can do is create agents' standard objects.
func (j *judge) checkConfined(ctx context.Context, step *workflow.Step) error {
	recorded, err := audit.Recorded(ctx, step.Client)
	if err != nil {
		return err
	}
	if recorded.Mode != rbac.Confined {
		return denial("the generator is not confined" + withoutRegister)
	}
	if failed := j.auditFailed.Load(); failed != nil && time.Since(*failed) < auditPause {
		return errNotIntact
	}
	problems, err := audit.Generator(ctx, step.Client, recorded)
	if len(problems) == 0 {
		return err
	}
	now := time.Now()
	j.auditFailed.Store(&now)
	step.Warnf("the generator is not held to its mode: %s", strings.Join(problems, "; "))
	return errNotIntact
}
