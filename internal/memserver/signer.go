package memserver

import (
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/cluster-bootstrap/token/jws"
	tokenutil "k8s.io/cluster-bootstrap/token/util"
	secretutil "k8s.io/cluster-bootstrap/util/secrets"
)

var clusterInfo = key{metav1.NamespacePublic, bootstrapapi.ConfigMapClusterInfo}

// signClusterInfo does the work of kube-controller-manager's bootstrapsigner.
func (s *Server) signClusterInfo(e event) {
	stored, _ := s.objects[configMaps][clusterInfo].(*corev1.ConfigMap)
	if s.opts.NoBootstrapSigner || stored == nil || stored.Immutable != nil && *stored.Immutable || stored.Data[bootstrapapi.KubeConfigKey] == "" {
		return
	}
	// A change to one token costs one signature, so that a test can make thousands.
	var ids []string
	if id, ok := secretutil.ParseName(e.object.GetName()); ok && e.resource == secrets {
		ids = append(ids, id)
	} else if e.object == stored && stored != s.signed {
		for at := range s.objects[secrets] {
			if id, ok := secretutil.ParseName(at.name); ok {
				ids = append(ids, id)
			}
		}
		for name := range stored.Data {
			if id, ok := strings.CutPrefix(name, bootstrapapi.JWSSignatureKeyPrefix); ok {
				ids = append(ids, id)
			}
		}
	} else {
		return
	}
	signed := stored.DeepCopy()
	for _, id := range ids {
		delete(signed.Data, bootstrapapi.JWSSignatureKeyPrefix+id)
		if obj, found := s.objects[secrets][key{metav1.NamespaceSystem, tokenutil.BootstrapTokenSecretName(id)}]; found {
			if _, secret, usable := strings.Cut(usableToken(obj, bootstrapapi.BootstrapTokenUsageSigningKey), "."); usable {
				signed.Data[bootstrapapi.JWSSignatureKeyPrefix+id] = must(jws.ComputeDetachedSignature(signed.Data[bootstrapapi.KubeConfigKey], id, secret))
			}
		}
	}
	if !maps.Equal(signed.Data, stored.Data) {
		s.signed = signed
		s.store(configMaps, signed)
	}
}
