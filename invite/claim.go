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
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// maxGeneratorCSRs lets a person retry `karmadactl register` twice.
const maxGeneratorCSRs = 3

// denial is a reason to deny a CSR, as opposed to a failure to judge it.
type denial string

func (d denial) Error() string { return string(d) }

const errNotLive denial = "the invitation has expired or was cancelled"

// claim writes the CSR into its invitation, with an update that fails if anyone
// else has written meanwhile, and returns what it may be approved as. The same CSR
// can claim again, so an approver that crashed before approving loses nothing.
func (p pass) claim(ctx context.Context, request *csr) (message string, err error) {
	user, err := agentcsr.Inspect(request)
	if err != nil {
		return "", denial("not a Karmada agent's CSR: " + err.Error())
	}
	name := bootstraputil.BootstrapTokenSecretName(strings.TrimPrefix(request.Spec.Username, bootstrapapi.BootstrapUserPrefix))
	secrets := p.Client.CoreV1().Secrets(metav1.NamespaceSystem)
	// The UID ties a claim to the key in this CSR; names can be used again.
	id := request.Name + "/" + string(request.UID)

	ref := workflow.Ref{Resource: "secrets", Kind: "Secret", Namespace: metav1.NamespaceSystem, Name: name}
	err = workflow.Do(ctx, "update", ref, func() error {
		secret, err := secrets.Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return errNotLive
		}
		if err != nil {
			return &workflow.Error{Verb: "get", Ref: ref, Err: err}
		}
		secret = cmp.Or(p.pretended[name], secret)
		cluster := secret.Labels[invitation.ClusterLabel]
		if stored := tokens.FromSecret(secret); !stored.Live(time.Now()) || rbac.ValidateClusterName(cluster) != nil {
			return errNotLive
		}

		key, value := invitation.SpentAnnotation, id
		switch user {
		case rbac.AgentUser(cluster):
			message, err = "the agent of "+cluster, p.mayBeAgent(ctx, secret, id)
		case rbac.GeneratorUser:
			key, message = invitation.GeneratorAnnotation, "the confined generator, for "+cluster
			value, err = p.mayBeGenerator(ctx, secret, string(request.UID))
		default:
			err = denial("the invitation is for the cluster " + cluster)
		}
		if err != nil || secret.Annotations[key] == value {
			return err
		}
		if agentcsr.Abandoned(request) {
			return denial("its sender has stopped waiting; the invitation is still good, so run the command again")
		}
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, key, value)
		if p.DryRun {
			p.pretended[name] = secret
			return nil
		}
		if _, err = secrets.Update(ctx, secret, metav1.UpdateOptions{}); apierrors.IsNotFound(err) {
			return errNotLive
		}
		return err
	})
	return message, err
}

const spent denial = "the invitation has been used; if that was this member, invite it again"

func (p pass) mayBeAgent(ctx context.Context, secret *corev1.Secret, id string) error {
	switch secret.Annotations[invitation.SpentAnnotation] {
	case id:
		return nil
	case "":
	default:
		return spent
	}
	if secret.Labels[invitation.RejoinLabel] == "true" {
		return nil
	}
	taken, err := karmada.ClusterExists(ctx, p.Client, secret.Labels[invitation.ClusterLabel])
	if taken {
		return denial("another cluster has taken the name since the invitation was made")
	}
	return err
}

// mayBeGenerator returns the list of the generator's CSRs with this one in it.
func (p pass) mayBeGenerator(ctx context.Context, secret *corev1.Secret, uid string) (string, error) {
	claims := strings.FieldsFunc(secret.Annotations[invitation.GeneratorAnnotation], func(r rune) bool { return r == ',' })
	if !slices.Contains(claims, uid) {
		claims = append(claims, uid)
	}
	const useJoin = "; use `karmada-bootstrap join`"
	switch {
	case secret.Annotations[invitation.SpentAnnotation] != "":
		return "", spent
	case secret.Labels[invitation.RejoinLabel] == "true":
		return "", denial("an invitation to rejoin gives no generator certificate" + useJoin)
	case len(claims) > maxGeneratorCSRs:
		return "", denial("the invitation has had all its generator certificates" + useJoin)
	}

	recorded, err := rbac.RecordedGenerator(ctx, p.Client)
	if err != nil {
		return "", err
	}
	if recorded.Mode != rbac.Confined {
		return "", denial("the generator is not confined" + useJoin)
	}
	problems, err := rbac.AuditGenerator(ctx, p.Client, recorded)
	if len(problems) > 0 {
		// Every token can read the denial, so the details go to the admin alone.
		p.Warnf("the generator is not held to its mode: %s", strings.Join(problems, "; "))
		return "", denial("the generator's confinement is not intact, and the control plane's admin should run `karmada-bootstrap doctor`")
	}
	return strings.Join(claims, ","), err
}
