package controller

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// settle lets one pass cover a burst of changes, such as all of a start's new watches.
const settle = 50 * time.Millisecond

var (
	publicConfigMaps = workflow.Ref{Resource: "configmaps", Namespace: metav1.NamespacePublic}
	tokenSecrets     = workflow.Ref{Resource: "secrets", Namespace: metav1.NamespaceSystem}
)

// watched returns the names of the recipe's objects in every mode, by resource and
// namespace. They come from the rights that it needs, so there is no second list.
func (c Controller) watched() map[workflow.Ref]sets.Set[string] {
	// Agents would take a watch for each of their namespaces, and are left to the resync.
	c.Recipe.Agents = nil
	// The recipe was validated before.
	permissions, _ := bootstrap.Permissions(c.Recipe)
	names := map[workflow.Ref]sets.Set[string]{}
	for _, p := range permissions {
		if ref := (workflow.Ref{Group: p.Group, Resource: p.Resource, Namespace: p.Namespace}); p.Verb == "get" && p.Name != "" {
			names[ref] = sets.New(p.Name).Union(names[ref])
		}
	}
	return names
}

func (k *keeper) sources() []source {
	sources := []source{k.clusterInfoSource(), k.tokenSource()}
	for ref, names := range k.watched() {
		if ref == publicConfigMaps {
			continue
		}
		sources = append(sources, k.metadataSource(ref, func(_ watch.EventType, obj metav1.Object) {
			if obj == nil || names.Has(obj.GetName()) {
				k.queue.AddAfter(recipeJob, settle)
			}
		}))
	}
	if k.command != nil && k.command.wanted {
		sources = append(sources, k.command.host.secretSource(k.command.namespace, k.command.name, func() { k.queue.AddAfter(commandJob, settle) }))
	}
	return sources
}

// clusterInfoSource ignores the signatures, which change with every token.
func (k *keeper) clusterInfoSource() source {
	var last [sha256.Size]byte
	return source{
		ref: publicConfigMaps, selector: fields.OneTermEqualSelector(metav1.ObjectNameField, bootstrapapi.ConfigMapClusterInfo).String(),
		watch: k.CoreV1().ConfigMaps(metav1.NamespacePublic).Watch,
		changed: func(kind watch.EventType, obj metav1.Object) {
			var sum [sha256.Size]byte
			if c, ok := obj.(*corev1.ConfigMap); ok && kind != watch.Deleted {
				maps.DeleteFunc(c.Data, func(key, _ string) bool { return strings.HasPrefix(key, bootstrapapi.JWSSignatureKeyPrefix) })
				if sum = sha256.Sum256(fmt.Appendf(nil, "%q", []map[string]string{c.Labels, c.Annotations, c.Data})); sum == last {
					return
				}
			}
			last = sum
			k.queue.AddAfter(recipeJob, settle)
			k.queue.AddAfter(expiryJob, 2*settle)
		},
	}
}

// tokenSource sees no other Secret.
func (k *keeper) tokenSource() source {
	secrets := k.CoreV1().Secrets(metav1.NamespaceSystem)
	return source{
		ref: tokenSecrets, selector: fields.OneTermEqualSelector("type", string(corev1.SecretTypeBootstrapToken)).String(),
		list: func(ctx context.Context, opts metav1.ListOptions) (metav1.ListInterface, error) {
			return secrets.List(ctx, opts)
		},
		watch: secrets.Watch,
		changed: func(kind watch.EventType, obj metav1.Object) {
			secret, ok := obj.(*corev1.Secret)
			if !ok {
				k.queue.Add(pruneJob)
			} else if kind != watch.Deleted {
				k.pruneAtExpiry(tokens.FromSecret(secret))
			}
			if k.command != nil && (!ok || secret.Labels[tokens.StandingLabel] == k.command.standing.Name) {
				k.queue.AddAfter(commandJob, settle)
			}
		},
	}
}
