package invite

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/audit"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/bulk"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// handover gives a Cluster to the member that rejoins under its name. An agent
// exits if its Cluster has another ID, and never refreshes the credentials that
// are stored for it. It has the right to mend neither, so the approver does.
type handover struct {
	cluster   *clusters.Cluster
	member    agentcsr.Cluster
	namespace string
	// secrets has the UID of each Secret to delete, by name. An empty UID matches any.
	secrets map[string]types.UID
}

// storedCredentials returns the value of invitation.ReplacesAnnotation. With the
// UIDs, an approver that is slow cannot delete what the new agent has stored.
func storedCredentials(ctx context.Context, client kubernetes.Interface, namespace, cluster string) (string, error) {
	var found []string
	for _, name := range clusters.SecretNames(cluster) {
		secret, err := api.Find[*corev1.Secret](ctx, client, namespace, name)
		if err != nil {
			return "", err
		}
		if secret != nil {
			found = append(found, name+"/"+string(secret.UID))
		}
	}
	return strings.Join(found, ","), nil
}

// planHandover returns nil if there is nothing to hand over.
func planHandover(ctx context.Context, client kubernetes.Interface, secret *corev1.Secret, member agentcsr.Cluster, cluster clusters.Cluster) (*handover, error) {
	name := cluster.Name
	switch {
	case cluster.DeletionTimestamp != nil:
		return nil, denial("the Cluster " + name + " is being deleted; the invitation is still good once it is gone")
	case cluster.Spec.SyncMode != karmada.PullMode:
		return nil, denial("the Cluster " + name + " is not in Pull mode; " + toPull)
	case cluster.Spec.ID == member.ID && !member.Deploys && secret.Annotations[invitation.HandoverAnnotation] == "":
		// It only needs a certificate, and its agent goes on with the values and Secrets that it has.
		return nil, nil
	}

	h := &handover{cluster: &cluster, member: member, namespace: secret.Annotations[invitation.NamespaceAnnotation], secrets: map[string]types.UID{}}
	for _, item := range splitList(secret.Annotations[invitation.ReplacesAnnotation]) {
		name, uid, _ := strings.Cut(item, "/")
		h.secrets[name] = types.UID(uid)
	}
	if h.namespace != "" {
		return h, nil
	}
	// An earlier release made the invitation, and stored neither annotation.
	for _, name := range clusters.SecretNames(name) {
		h.secrets[name] = ""
	}
	recorded, err := audit.Recorded(ctx, client)
	h.namespace = cmp.Or(recorded.ClusterNamespace, karmada.ClusterNamespace)
	return h, err
}

// apply can be repeated. The Secrets go last, so that a Cluster which refuses the change keeps them.
func (h *handover) apply(ctx context.Context, step *workflow.Step) error {
	err := h.registration().Write(ctx, step, h.cluster, "handed over to the member that rejoins")
	if apierrors.IsInvalid(err) {
		return denial(fmt.Sprintf("the Cluster refuses this member's values, so invite it again: %.500q", err.Error()))
	}
	if err != nil {
		return err
	}
	var toDelete []bulk.Deletion
	for _, name := range clusters.SecretNames(h.cluster.Name) {
		if uid, old := h.secrets[name]; old {
			secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: h.namespace, Name: name, UID: uid}}
			toDelete = append(toDelete, bulk.Deletion{Object: secret, Note: "the new agent stores its own"})
		}
	}
	return bulk.Delete(ctx, step, toDelete)
}

// registration takes an agent that chose to report no Secret to choose so again. A Cluster with no ID never had an agent.
func (h *handover) registration() clusters.Registration {
	r, old, names := clusters.Registration{Cluster: h.member}, h.cluster.Spec, clusters.SecretNames(h.cluster.Name)
	if old.SecretRef != nil || old.ID == "" {
		r.SecretRef = &corev1.SecretReference{Namespace: h.namespace, Name: names[0]}
	}
	if old.ImpersonatorSecretRef != nil || old.ID == "" {
		r.ImpersonatorSecretRef = &corev1.SecretReference{Namespace: h.namespace, Name: names[1]}
	}
	return r
}
