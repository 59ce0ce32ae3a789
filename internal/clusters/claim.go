package clusters

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
)

// ownerMarks are the labels and annotations with which Helm, Argo CD, Flux, kapp and Fleet claim an object.
var ownerMarks = []string{
	"meta.helm.sh/release-name", "argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance",
	"kustomize.toolkit.fluxcd.io/name", "kapp.k14s.io/app", "objectset.rio.cattle.io/id",
}

// Claim says what shows that an object on a member is someone else's, or returns "" if nothing does.
func Claim(obj metav1.Object) string {
	if owner := metav1.GetControllerOfNoCopy(obj); owner != nil {
		return fmt.Sprintf("is controlled by the %s %s", owner.Kind, owner.Name)
	}
	marks := ownerMarks
	// An installer that embeds us may put its own name on what we create.
	if obj.GetLabels()[apply.ManagedLabel] == "" {
		marks = append(slices.Clip(marks), "app.kubernetes.io/managed-by")
	}
	for _, mark := range marks {
		for _, values := range []map[string]string{obj.GetAnnotations(), obj.GetLabels()} {
			if value, ok := values[mark]; ok {
				return fmt.Sprintf("is marked %s=%q", mark, value)
			}
		}
	}
	// Karmada's chart keeps the admin's kubeconfig under the name of the agent's Secret, with another key and no mark.
	if secret, ok := obj.(*corev1.Secret); ok && len(secret.Data) > 0 && secret.Data[karmada.AgentSecret] == nil {
		return fmt.Sprintf("has the keys %q, and not the agent's", slices.Sorted(maps.Keys(secret.Data)))
	}
	return ""
}
