// Package podrefs finds the objects, such as Secrets and claims, without which a pod cannot start. It uses workflow.
package podrefs

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// The kinds of a Need that Get can read.
const (
	secretKind    = "Secret"
	configMapKind = "ConfigMap"
	accountKind   = "ServiceAccount"
	claimKind     = "PersistentVolumeClaim"
)

// groups has the API group of each kind that is outside the core group.
var groups = map[string]string{
	"PriorityClass":         "scheduling.k8s.io",
	"RuntimeClass":          "node.k8s.io",
	"StorageClass":          "storage.k8s.io",
	"ResourceClaim":         "resource.k8s.io",
	"ResourceClaimTemplate": "resource.k8s.io",
}

// ClusterWide reports whether a pod in any namespace can depend on an object of this kind.
func ClusterWide(kind string) bool {
	return slices.Contains([]string{"PriorityClass", "RuntimeClass", "StorageClass", "PersistentVolume"}, kind)
}

// refTo names an object that a pod in the namespace depends on.
func refTo(kind, namespace, name string) workflow.Ref {
	if ClusterWide(kind) {
		namespace = ""
	}
	return workflow.Ref{Group: groups[kind], Resource: apply.GuessResource(schema.GroupVersionKind{Kind: kind}), Kind: kind, Namespace: namespace, Name: name}
}

// Need is one reference, not optional, from a pod to another object.
type Need struct {
	Kind, Name string
	// How says where the reference is, such as `volume "certs"`.
	How string
	// ForPull is true for an image pull secret, which a node that has the image may do without.
	ForPull bool
}

type needs []Need

func (n *needs) add(kind, name string, optional *bool, how string) {
	if name != "" && !ptr.Deref(optional, false) {
		*n = append(*n, Need{Kind: kind, Name: name, How: how})
	}
}

func (n *needs) addPullSecrets(secrets []corev1.LocalObjectReference, how string) {
	for _, secret := range secrets {
		if secret.Name != "" {
			*n = append(*n, Need{Kind: secretKind, Name: secret.Name, How: how, ForPull: true})
		}
	}
}

// defaultAccount is put back by a controller whenever it is deleted.
const defaultAccount = "default"

func needsOf(pod *corev1.PodSpec, namespace string, accounts map[workflow.Ref]*corev1.ServiceAccount) []Need {
	var n needs
	account := cmp.Or(pod.ServiceAccountName, pod.DeprecatedServiceAccount, defaultAccount)
	if account != defaultAccount {
		n.add(accountKind, account, nil, "serviceAccountName")
	}
	n.addPullSecrets(pod.ImagePullSecrets, "imagePullSecrets")
	// A pod that names none is given its account's.
	if a := accounts[refTo(accountKind, namespace, account)]; a != nil && len(pod.ImagePullSecrets) == 0 {
		n.addPullSecrets(a.ImagePullSecrets, "imagePullSecrets of ServiceAccount "+account)
	}
	n.add("PriorityClass", pod.PriorityClassName, nil, "priorityClassName")
	n.add("RuntimeClass", ptr.Deref(pod.RuntimeClassName, ""), nil, "runtimeClassName")
	for _, claim := range pod.ResourceClaims {
		n.add("ResourceClaim", ptr.Deref(claim.ResourceClaimName, ""), nil, "resourceClaims")
		n.add("ResourceClaimTemplate", ptr.Deref(claim.ResourceClaimTemplateName, ""), nil, "resourceClaims")
	}
	for i := range pod.Volumes {
		n.addVolume(&pod.Volumes[i])
	}
	// Ephemeral containers never restart.
	for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
		how := fmt.Sprintf("environment of container %q", c.Name)
		for _, from := range c.EnvFrom {
			if ref := from.SecretRef; ref != nil {
				n.add(secretKind, ref.Name, ref.Optional, how)
			}
			if ref := from.ConfigMapRef; ref != nil {
				n.add(configMapKind, ref.Name, ref.Optional, how)
			}
		}
		for _, env := range c.Env {
			if from := env.ValueFrom; from != nil && from.SecretKeyRef != nil {
				n.add(secretKind, from.SecretKeyRef.Name, from.SecretKeyRef.Optional, how)
			} else if from != nil && from.ConfigMapKeyRef != nil {
				n.add(configMapKind, from.ConfigMapKeyRef.Name, from.ConfigMapKeyRef.Optional, how)
			}
		}
	}
	return slices.Compact(n)
}

func (n *needs) addVolume(v *corev1.Volume) {
	how := fmt.Sprintf("volume %q", v.Name)
	var credentials *corev1.LocalObjectReference
	switch {
	case v.Secret != nil:
		n.add(secretKind, v.Secret.SecretName, v.Secret.Optional, how)
	case v.ConfigMap != nil:
		n.add(configMapKind, v.ConfigMap.Name, v.ConfigMap.Optional, how)
	case v.PersistentVolumeClaim != nil:
		n.add(claimKind, v.PersistentVolumeClaim.ClaimName, nil, how)
	case v.Ephemeral != nil && v.Ephemeral.VolumeClaimTemplate != nil:
		n.add("StorageClass", ptr.Deref(v.Ephemeral.VolumeClaimTemplate.Spec.StorageClassName, ""), nil, how)
	case v.Projected != nil:
		for _, source := range v.Projected.Sources {
			if s := source.Secret; s != nil {
				n.add(secretKind, s.Name, s.Optional, how)
			}
			if c := source.ConfigMap; c != nil {
				n.add(configMapKind, c.Name, c.Optional, how)
			}
		}
	case v.AzureFile != nil:
		n.add(secretKind, v.AzureFile.SecretName, nil, how)
	case v.CSI != nil:
		credentials = v.CSI.NodePublishSecretRef
	case v.CephFS != nil:
		credentials = v.CephFS.SecretRef
	case v.Cinder != nil:
		credentials = v.Cinder.SecretRef
	case v.FlexVolume != nil:
		credentials = v.FlexVolume.SecretRef
	case v.ISCSI != nil:
		credentials = v.ISCSI.SecretRef
	case v.RBD != nil:
		credentials = v.RBD.SecretRef
	case v.ScaleIO != nil:
		credentials = v.ScaleIO.SecretRef
	case v.StorageOS != nil:
		credentials = v.StorageOS.SecretRef
	}
	if credentials != nil {
		n.add(secretKind, credentials.Name, nil, how)
	}
}
