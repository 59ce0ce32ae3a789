package invitation

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/bulk"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// The states of an invitation.
const (
	Open    = "open"
	Used    = "used"
	Expired = "expired"
)

// MaxTokens is the most live signing tokens that a control plane may have after
// inviting. kube-controller-manager keeps a signature for each in cluster-info.
// Once that outgrows a ConfigMap, no new token is signed, whoever made it.
const MaxTokens = 10000

// Stored is a bootstrap token, with what its Secret holds if it is an invitation.
type Stored struct {
	tokens.Stored
	// Cluster is empty for any other token.
	Cluster       string
	Serial        string
	Rejoin, Spent bool
}

// FromSecret reads a token's Secret.
func FromSecret(secret *corev1.Secret) Stored {
	return Stored{
		Stored:  tokens.FromSecret(secret),
		Cluster: secret.Labels[ClusterLabel],
		Serial:  secret.Annotations[SerialAnnotation],
		Rejoin:  secret.Labels[RejoinLabel] == "true",
		Spent:   secret.Annotations[SpentAnnotation] != "",
	}
}

// State returns Open, Used or Expired.
func (s Stored) State() string {
	switch {
	case s.Spent:
		return Used
	case s.Live(time.Now()):
		return Open
	}
	return Expired
}

// Secret returns nothing but the name of a token's Secret.
func Secret(id string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: bootstraputil.BootstrapTokenSecretName(id)}}
}

// AllTokens is the selector with which [List] returns plain tokens too. [ClusterLabel] selects the invitations.
const AllTokens = ""

// List returns the tokens in the order of their serials. Unlike tokens.List, it keeps what the annotations say.
func List(ctx context.Context, client kubernetes.Interface, selector string) ([]Stored, error) {
	ofType := fields.OneTermEqualSelector("type", string(bootstrapapi.SecretTypeBootstrapToken))
	// Tokens are small, so one page can hold all that cluster-info can.
	opts := metav1.ListOptions{Limit: MaxTokens, LabelSelector: selector, FieldSelector: ofType.String()}
	byName := map[string]Stored{}
	err := api.List(ctx, client, metav1.NamespaceSystem, opts, func(secret *corev1.Secret) {
		// Fake clientsets ignore field selectors.
		if secret.Type == bootstrapapi.SecretTypeBootstrapToken && strings.HasPrefix(secret.Name, bootstrapapi.BootstrapTokenSecretPrefix) {
			byName[secret.Name] = FromSecret(secret)
		}
	})
	return slices.SortedFunc(maps.Values(byName), func(a, b Stored) int {
		return cmp.Or(strings.Compare(a.Serial, b.Serial), strings.Compare(a.ID, b.ID))
	}), err
}

// Cancel deletes the tokens of invitations.
func Cancel(ctx context.Context, step *workflow.Step, invitations []Stored) error {
	toDelete := make([]bulk.Deletion, len(invitations))
	for i, s := range invitations {
		toDelete[i] = bulk.Deletion{Object: Secret(s.ID), Note: "the " + s.State() + " invitation of " + s.Cluster}
	}
	return bulk.Delete(ctx, step, toDelete)
}
