package controller

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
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
// cluster-info is left out, since it has a watch of its own.
func (c Controller) watched() map[workflow.Ref]sets.Set[string] {
	// Agents would take a watch for each of their namespaces, and are left to the resync.
	c.Recipe.Agents = nil
	// The recipe was validated before.
	permissions, _ := bootstrap.Permissions(c.Recipe)
	names := map[workflow.Ref]sets.Set[string]{}
	for _, p := range permissions {
		ref := workflow.Ref{Group: p.Group, Resource: p.Resource, Namespace: p.Namespace}
		if p.Verb == "get" && p.Name != "" && ref != publicConfigMaps {
			names[ref] = sets.New(p.Name).Union(names[ref])
		}
	}
	return names
}

func (k *keeper) sources() []source {
	sources := []source{k.clusterInfoSource(), k.tokenSource(), k.clusterSource(), k.heartbeatSource()}
	for ref, names := range k.watched() {
		sources = append(sources, k.metadataSource(ref, func(_ watch.EventType, obj metav1.Object) {
			if obj == nil || names.Has(obj.GetName()) {
				k.queue.AddAfter(recipeJob, settle)
			}
		}))
	}
	if k.command != nil && k.command.wanted {
		sources = append(sources, k.command.host.secretSource(k.command.Namespace, k.command.Name, func() { k.queue.AddAfter(commandJob, settle) }))
	}
	return sources
}

// clusterInfoSource ignores the signatures, which change with every token.
func (k *keeper) clusterInfoSource() source {
	var last [sha256.Size]byte
	return source{
		ref: publicConfigMaps, selector: "metadata.name=" + bootstrapapi.ConfigMapClusterInfo,
		watch: k.CoreV1().ConfigMaps(metav1.NamespacePublic).Watch,
		changed: func(kind watch.EventType, obj metav1.Object) {
			var sum [sha256.Size]byte
			if c, ok := obj.(*corev1.ConfigMap); ok && kind != watch.Deleted {
				maps.DeleteFunc(c.Data, func(key, _ string) bool { return strings.HasPrefix(key, bootstrapapi.JWSSignatureKeyPrefix) })
				sum = sha256.Sum256(fmt.Appendf(nil, "%q", []map[string]string{c.Labels, c.Annotations, c.Data}))
				if sum == last {
					return
				}
			}
			last = sum
			k.queue.AddAfter(recipeJob, settle)
			k.queue.AddAfter(expiryJob, 2*settle)
		},
	}
}

// tokenSource watches whole Secrets, for their expiry, and sees none but tokens.
func (k *keeper) tokenSource() source {
	s := k.metadataSource(tokenSecrets, func(kind watch.EventType, obj metav1.Object) {
		secret, ok := obj.(*corev1.Secret)
		if !ok {
			k.queue.Add(pruneJob)
		} else if kind != watch.Deleted {
			k.pruneAtExpiry(tokens.FromSecret(secret))
		}
		if ok && secret.Labels[invitation.ClusterLabel] != "" {
			k.notify(secret.Labels[invitation.ClusterLabel])
		}
		if k.command != nil && (!ok || secret.Labels[tokens.StandingLabel] == k.command.standing.Name) {
			k.queue.AddAfter(commandJob, settle)
		}
	})
	s.selector, s.watch = "type="+string(corev1.SecretTypeBootstrapToken), k.CoreV1().Secrets(tokenSecrets.Namespace).Watch
	return s
}

// maxRewatch is short, since a change that is made while no watch is open waits for the next.
const maxRewatch = 5 * time.Second

// source is a watch with no cache. An informer would list and keep every object
// of its kind, and a fleet has six RBAC objects for each member.
type source struct {
	ref      workflow.Ref
	selector string
	// list gives the version to watch from. If it is nil, the watch begins with what exists.
	list  func(context.Context, metav1.ListOptions) (*metav1.PartialObjectMetadataList, error)
	watch func(context.Context, metav1.ListOptions) (watch.Interface, error)
	// changed gets a nil object when any may have changed unseen.
	changed func(kind watch.EventType, obj metav1.Object)
}

// metadataSource watches a resource, in ref's namespace if it has one, and decodes only metadata.
func (c clients) metadataSource(ref workflow.Ref, changed func(watch.EventType, metav1.Object)) source {
	// The recipe has only generally available kinds.
	client := c.metadata.Resource(schema.GroupVersionResource{Group: ref.Group, Version: "v1", Resource: ref.Resource}).Namespace(ref.Namespace)
	return source{ref: ref, list: client.List, watch: client.Watch, changed: changed}
}

// secretSource watches one Secret, and so needs no right to list them.
func (c clients) secretSource(namespace, name string, changed func()) source {
	s := c.metadataSource(workflow.Ref{Resource: "secrets", Kind: "Secret", Namespace: namespace, Name: name}, func(watch.EventType, metav1.Object) { changed() })
	s.list, s.selector = nil, fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()
	return s
}

// follow watches until ctx ends, and reports only the first of a run of failures.
func (s source) follow(ctx context.Context, failed func(context.Context, error)) {
	pause, failing := firstRetry, false
	for {
		started := time.Now()
		err := s.watchOnce(ctx)
		if ctx.Err() != nil {
			return
		}
		if time.Since(started) > maxRewatch {
			pause, failing = firstRetry, false
		}
		if err != nil && !failing && !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
			failing = true
			failed(ctx, err)
		}
		if !sleep(ctx, wait.Jitter(pause, 0.2)) {
			return
		}
		pause = min(2*pause, maxRewatch)
	}
}

// watchOnce returns when the watch ends. It never resumes an earlier watch: after etcd is
// restored, that version is in the future, and the server sends neither an event nor an error.
func (s source) watchOnce(ctx context.Context) error {
	opts := metav1.ListOptions{FieldSelector: s.selector, ResourceVersion: "0"}
	if s.list != nil {
		page, err := s.list(ctx, metav1.ListOptions{FieldSelector: s.selector, Limit: 1})
		if err != nil {
			return &workflow.Error{Verb: "list", Ref: s.ref, Err: err}
		}
		opts.ResourceVersion = page.GetResourceVersion()
	}
	w, err := s.watch(ctx, opts)
	if err != nil {
		return &workflow.Error{Verb: "watch", Ref: s.ref, Err: err}
	}
	defer w.Stop()
	s.changed("", nil)
	for event := range w.ResultChan() {
		obj, ok := event.Object.(metav1.Object)
		if !ok {
			return &workflow.Error{Verb: "watch", Ref: s.ref, Err: apierrors.FromObject(event.Object)}
		}
		s.changed(event.Type, obj)
	}
	return nil
}
