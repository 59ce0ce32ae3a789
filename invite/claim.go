package invite

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	errNotLive   denial = "the invitation has expired or was cancelled"
	errSpent     denial = "the invitation has been used; if that was this member, invite it again"
	errAbandoned denial = "its sender has stopped waiting; the invitation is still good, so run the command again"
)

// claim is one CSR's attempt to use its invitation.
type claim struct {
	*judge
	step    *workflow.Step
	request *csr

	// cluster is the invited name, once it is known.
	cluster string
	// handover is what a rebuilt member needs done before it is approved.
	handover *handover
}

// make writes the CSR into its invitation, with an update that fails if anyone
// else has written meanwhile, and returns what it may be approved as. The same CSR
// can claim again, so an approver that crashed before approving loses nothing.
func (c *claim) make(ctx context.Context) (message string, err error) {
	user, err := agentcsr.Inspect(c.request)
	if err != nil {
		return "", denial("not a Karmada agent's CSR: " + err.Error())
	}
	ref := tokenRef(strings.TrimPrefix(c.request.Spec.Username, bootstrapapi.BootstrapUserPrefix))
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
		token := fromSecret(secret)
		if !token.Live(time.Now()) || rbac.ValidateClusterName(token.cluster) != nil {
			return errNotLive
		}
		c.cluster = token.cluster

		var key, value string
		switch user {
		case rbac.AgentUser(c.cluster):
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
		if _, err = secrets.Update(ctx, secret, metav1.UpdateOptions{}); apierrors.IsNotFound(err) {
			return errNotLive
		}
		return err
	})
	if err == nil && c.handover != nil {
		err = c.handover.apply(ctx, c.step)
	}
	return message, err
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
	switch {
	case err != nil:
	case fromSecret(secret).rejoin:
		// The mark is stored with the claim. After a crash, the Cluster's new ID would hide that Secrets are still to go.
		if c.handover, err = planHandover(ctx, c.step.Client, secret, c.request); c.handover != nil {
			metav1.SetMetaDataAnnotation(&secret.ObjectMeta, invitation.HandoverAnnotation, "true")
		}
	case spentOn == "":
		var taken bool
		if taken, err = clusters.Exists(ctx, c.step.Client, c.cluster); taken {
			err = denial("another cluster has taken the name since the invitation was made")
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
	switch token := fromSecret(secret); {
	case token.spent:
		return "", errSpent
	case token.rejoin:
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
