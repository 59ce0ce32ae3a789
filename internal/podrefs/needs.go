// Package podrefs finds the Secrets, ConfigMaps and ServiceAccounts without which a pod cannot start.
package podrefs

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// The kinds of a Need.
const (
	Secret         = "Secret"
	ConfigMap      = "ConfigMap"
	ServiceAccount = "ServiceAccount"
)

// Need is one reference, not optional, to an object in the pod's namespace.
type Need struct {
	Kind, Name string
	// How says where the reference is, such as `volume "certs"`.
	How string
	// ForPull is true for an image pull secret, which a node that has the image may do without.
	ForPull bool
}

type needs []Need

func (n *needs) add(kind, name string, optional *bool, how string) {
	if name != "" && (optional == nil || !*optional) {
		*n = append(*n, Need{Kind: kind, Name: name, How: how})
	}
}

func (n *needs) addPullSecrets(secrets []corev1.LocalObjectReference, how string) {
	for _, secret := range secrets {
		if secret.Name != "" {
			*n = append(*n, Need{Kind: Secret, Name: secret.Name, How: how, ForPull: true})
		}
	}
}

// defaultAccount is put back by a controller whenever it is deleted.
const defaultAccount = "default"

func needsOf(pod *corev1.PodSpec, accounts map[string]*corev1.ServiceAccount) []Need {
	var n needs
	account := cmp.Or(pod.ServiceAccountName, pod.DeprecatedServiceAccount, defaultAccount)
	if account != defaultAccount {
		n.add(ServiceAccount, account, nil, "serviceAccountName")
	}
	n.addPullSecrets(pod.ImagePullSecrets, "imagePullSecrets")
	// A pod that names none is given its account's.
	if a := accounts[account]; a != nil && len(pod.ImagePullSecrets) == 0 {
		n.addPullSecrets(a.ImagePullSecrets, "imagePullSecrets of ServiceAccount "+account)
	}
	for i := range pod.Volumes {
		n.addVolume(&pod.Volumes[i])
	}
	// Ephemeral containers never restart.
	for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
		how := fmt.Sprintf("environment of container %q", c.Name)
		for _, from := range c.EnvFrom {
			if ref := from.SecretRef; ref != nil {
				n.add(Secret, ref.Name, ref.Optional, how)
			}
			if ref := from.ConfigMapRef; ref != nil {
				n.add(ConfigMap, ref.Name, ref.Optional, how)
			}
		}
		for _, env := range c.Env {
			if from := env.ValueFrom; from != nil && from.SecretKeyRef != nil {
				n.add(Secret, from.SecretKeyRef.Name, from.SecretKeyRef.Optional, how)
			} else if from != nil && from.ConfigMapKeyRef != nil {
				n.add(ConfigMap, from.ConfigMapKeyRef.Name, from.ConfigMapKeyRef.Optional, how)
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
		n.add(Secret, v.Secret.SecretName, v.Secret.Optional, how)
	case v.ConfigMap != nil:
		n.add(ConfigMap, v.ConfigMap.Name, v.ConfigMap.Optional, how)
	case v.Projected != nil:
		for _, source := range v.Projected.Sources {
			if s := source.Secret; s != nil {
				n.add(Secret, s.Name, s.Optional, how)
			}
			if c := source.ConfigMap; c != nil {
				n.add(ConfigMap, c.Name, c.Optional, how)
			}
		}
	case v.AzureFile != nil:
		n.add(Secret, v.AzureFile.SecretName, nil, how)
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
		n.add(Secret, credentials.Name, nil, how)
	}
}
