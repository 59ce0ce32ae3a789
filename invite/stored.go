package invite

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

	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// State says whether an invitation can still admit its cluster.
type State string

// The states of an invitation.
const (
	Open    State = "open"
	Used    State = "used"
	Expired State = "expired" // or damaged, so that the server rejects its token
)

// stored is a bootstrap token, with what its Secret holds if it is an invitation.
type stored struct {
	tokens.Stored
	// cluster is empty for any other token.
	cluster       string
	serial        string
	rejoin, spent bool
}

func fromSecret(secret *corev1.Secret) stored {
	return stored{
		Stored:  tokens.FromSecret(secret),
		cluster: secret.Labels[invitation.ClusterLabel],
		serial:  secret.Annotations[invitation.SerialAnnotation],
		rejoin:  secret.Labels[invitation.RejoinLabel] == "true",
		spent:   secret.Annotations[invitation.SpentAnnotation] != "",
	}
}

func (s stored) state() State {
	switch {
	case s.spent:
		return Used
	case s.Live(time.Now()):
		return Open
	}
	return Expired
}

func tokenRef(id string) workflow.Ref {
	return secretRef(metav1.NamespaceSystem, bootstraputil.BootstrapTokenSecretName(id))
}

func secretRef(namespace, name string) workflow.Ref {
	return workflow.Ref{Resource: "secrets", Kind: "Secret", Namespace: namespace, Name: name}
}

// The selectors for listTokens.
const (
	allTokens       = ""
	onlyInvitations = invitation.ClusterLabel
)

// listTokens returns the tokens in the order of their serials. Unlike
// tokens.List, it keeps what the annotations say.
func listTokens(ctx context.Context, client kubernetes.Interface, selector string) ([]stored, error) {
	fetch := func(ctx context.Context, opts metav1.ListOptions) (*corev1.SecretList, error) {
		// Tokens are small, so one page can hold all that cluster-info can.
		opts.Limit = maxTokens
		return request.Once(client).CoreV1().Secrets(metav1.NamespaceSystem).List(ctx, opts)
	}
	opts := metav1.ListOptions{LabelSelector: selector, FieldSelector: fields.OneTermEqualSelector("type", string(bootstrapapi.SecretTypeBootstrapToken)).String()}
	byName := map[string]stored{}
	err := workflow.Do(ctx, "list", secretRef(metav1.NamespaceSystem, ""), func() error {
		return request.EachPage(ctx, fetch, opts, func(page *corev1.SecretList) bool {
			for i, secret := range page.Items {
				// Fake clientsets ignore field selectors.
				if secret.Type == bootstrapapi.SecretTypeBootstrapToken && strings.HasPrefix(secret.Name, bootstrapapi.BootstrapTokenSecretPrefix) {
					byName[secret.Name] = fromSecret(&page.Items[i])
				}
			}
			return true
		})
	})
	return slices.SortedFunc(maps.Values(byName), func(a, b stored) int {
		return cmp.Or(strings.Compare(a.serial, b.serial), strings.Compare(a.ID, b.ID))
	}), err
}
