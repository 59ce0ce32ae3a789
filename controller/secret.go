package controller

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	ctrlclient "sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const commandKey = "command"

// ownedSecret is where a command goes on the host cluster, beside the resource that owns it.
type ownedSecret struct {
	metav1.ObjectMeta
	host clients
}

func newOwnedSecret(host clients, of *corev1.ObjectReference, suffix string) ownedSecret {
	owner := metav1.OwnerReference{APIVersion: of.APIVersion, Kind: of.Kind, Name: of.Name, UID: of.UID, Controller: ptr.To(true)}
	return ownedSecret{metav1.ObjectMeta{Namespace: of.Namespace, Name: of.Name + suffix, OwnerReferences: []metav1.OwnerReference{owner}}, host}
}

// read returns nil if there is no such Secret. One that we did not make for this very resource is foreign.
func (s ownedSecret) read(ctx context.Context) (secret *corev1.Secret, foreign bool, err error) {
	secret, err = api.Find[*corev1.Secret](ctx, s.host.Interface, s.Namespace, s.Name)
	if secret == nil {
		return nil, false, err
	}
	owner := metav1.GetControllerOf(secret)
	return secret, owner == nil || owner.UID != s.OwnerReferences[0].UID, nil
}

// store is for a Secret that read has not found foreign.
func (s ownedSecret) store(ctx context.Context, line string, labels map[string]string) error {
	secret := &corev1.Secret{ObjectMeta: s.ObjectMeta, Data: map[string][]byte{commandKey: []byte(line)}}
	_, err := workflow.Run(ctx, s.host.Interface, []workflow.Task{workflow.Objects("command", secret).WithLabels(labels)})
	return err
}

func (s ownedSecret) drop(ctx context.Context) error {
	stored, foreign, err := s.read(ctx)
	if stored == nil || foreign {
		return err
	}
	return ctrlclient.IgnoreNotFound(api.Delete(ctx, s.host.Interface, stored))
}
