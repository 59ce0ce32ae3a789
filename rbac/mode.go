package rbac

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Mode is how much the generator may do. Any bootstrap token can obtain the
// generator's certificate, so this is what a leaked token is worth.
type Mode string

const (
	// Wildcard is Karmada's own choice: the generator may do anything.
	Wildcard Mode = "wildcard"
	// Confined lets it create agents' standard objects and nothing else. It needs
	// ValidatingAdmissionPolicy, in Kubernetes 1.30 and later.
	Confined Mode = "confined"
	// None gives it no rights. `karmadactl register` then fails; members use join.
	None Mode = "none"
)

func (m Mode) check() error {
	if m != Wildcard && m != Confined && m != None {
		return fmt.Errorf("generator mode %q: want wildcard, confined or none", m)
	}
	return nil
}

var recordRef = workflow.Ref{Resource: "configmaps", Kind: "ConfigMap", Namespace: metav1.NamespaceSystem, Name: "karmada-bootstrap-generator"}

const modeKey, namespaceKey = "mode", "clusterNamespace"

// RecordedGenerator returns the mode that the control plane has recorded, with
// its cluster namespace. With no record that is [Wildcard].
func RecordedGenerator(ctx context.Context, client kubernetes.Interface) (GeneratorOptions, error) {
	recorded, _, err := readRecord(ctx, client)
	return recorded, err
}

func readRecord(ctx context.Context, client kubernetes.Interface) (recorded GeneratorOptions, exists bool, err error) {
	var record *corev1.ConfigMap
	err = workflow.Do(ctx, "get", recordRef, func() (err error) {
		record, err = client.CoreV1().ConfigMaps(recordRef.Namespace).Get(ctx, recordRef.Name, metav1.GetOptions{})
		return err
	})
	if apierrors.IsNotFound(err) {
		return GeneratorOptions{Mode: Wildcard}, false, nil
	}
	if err != nil {
		return GeneratorOptions{}, false, err
	}
	recorded = GeneratorOptions{Mode: Mode(record.Data[modeKey]), ClusterNamespace: record.Data[namespaceKey]}
	if err := cmp.Or(recorded.Mode.check(), checkNamespace(recorded.agent().namespace())); err != nil {
		return GeneratorOptions{}, true, fmt.Errorf("%s is damaged or from a later release: %w; name a mode to replace it", recordRef, err)
	}
	return recorded, true, nil
}

func (o GeneratorOptions) record() workflow.Object {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: recordRef.Namespace, Name: recordRef.Name},
		Data:       map[string]string{modeKey: string(o.Mode), namespaceKey: o.agent().namespace()},
	}
}
