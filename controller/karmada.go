package controller

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/kubeconfig"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

const annotationPrefix = "karmada-bootstrap/"

// The annotations of a Karmada resource. Removing one that names a choice leaves that choice recorded.
const (
	// EndpointAnnotation is the address at which members reach the API server.
	EndpointAnnotation = annotationPrefix + "endpoint"
	// GeneratorAnnotation is the generator's mode: confined, none or wildcard.
	GeneratorAnnotation = annotationPrefix + "generator"
	// RegisterCommandAnnotation, if "true", keeps a standing token, and its `karmadactl register`
	// command under the key "command" of the Secret <name>-register-command beside the
	// resource. Neither is kept where that command cannot work, as under rbac.None.
	RegisterCommandAnnotation = annotationPrefix + "register-command"
	// IgnoreAnnotation, if "true", has the controller leave the control plane as it is.
	IgnoreAnnotation = annotationPrefix + "ignore"
)

var karmadaKind = schema.GroupVersionKind{Group: karmada.OperatorGroup, Version: "v1alpha1", Kind: "Karmada"}

// karmadaResource is the part of karmada-operator's resource that we read.
type karmadaResource struct {
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		SecretRef  corev1.SecretReference `json:"secretRef"`
		Conditions []metav1.Condition     `json:"conditions"`
	} `json:"status"`
}

func (k *karmadaResource) reference() *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: karmadaKind.GroupVersion().String(), Kind: karmadaKind.Kind, Namespace: k.Namespace, Name: k.Name, UID: k.UID}
}

// settings are what the annotations say.
type settings struct {
	endpoint        string
	generator       rbac.Mode
	registerCommand bool
}

// settings refuses a misspelt name, since the default must not stand in for a mode that someone meant to set.
func (k *karmadaResource) settings() (settings, error) {
	var (
		s        settings
		problems []error
	)
	for _, key := range slices.Sorted(maps.Keys(k.Annotations)) {
		var err error
		switch value := k.Annotations[key]; {
		case !strings.HasPrefix(key, annotationPrefix):
		case key == EndpointAnnotation:
			s.endpoint, err = clusterinfo.ParseEndpoint(value)
		case key == GeneratorAnnotation:
			s.generator = rbac.Mode(value)
			if !slices.Contains(choices.Modes, value) {
				err = fmt.Errorf("%q is none of %q", value, choices.Modes)
			}
		case key != RegisterCommandAnnotation && key != IgnoreAnnotation:
			err = fmt.Errorf("it is none of %q", []string{EndpointAnnotation, GeneratorAnnotation, RegisterCommandAnnotation, IgnoreAnnotation})
		case value != "true" && value != "false":
			err = fmt.Errorf(`%q is neither "true" nor "false"`, value)
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("annotation %s: %w", key, err))
		}
	}
	s.registerCommand = k.Annotations[RegisterCommandAnnotation] == "true"
	return s, errors.Join(problems...)
}

// kubeconfigKeys are where karmada-operator puts the admin's kubeconfig now, and where it did in 1.12.
var kubeconfigKeys = []string{"karmada.config", "kubeconfig"}

func adminKubeconfig(secret *corev1.Secret) ([]byte, error) {
	for _, key := range kubeconfigKeys {
		if data := secret.Data[key]; len(data) > 0 {
			return data, nil
		}
	}
	return nil, fmt.Errorf("it has none of the keys %q", kubeconfigKeys)
}

// restConfig takes only inline credentials. Whoever can write the Secret could
// otherwise run a program in our pod, or have our own token sent to their server.
func restConfig(data []byte) (*rest.Config, error) {
	config, err := kubeconfig.Parse(data)
	if err != nil {
		return nil, fmt.Errorf("its kubeconfig %w", err)
	}
	outside := false
	for _, user := range config.AuthInfos {
		outside = outside || user.Exec != nil || user.AuthProvider != nil || user.TokenFile+user.ClientCertificate+user.ClientKey != ""
	}
	for _, cluster := range config.Clusters {
		outside = outside || cluster.CertificateAuthority != ""
	}
	if outside {
		return nil, errors.New("its kubeconfig names a file or a credential plugin, and only inline credentials are used")
	}
	if _, err := kubeconfig.Cluster(config, ""); err != nil {
		return nil, fmt.Errorf("its kubeconfig: %w", err)
	}
	return clientcmd.NewNonInteractiveClientConfig(*config, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
}
