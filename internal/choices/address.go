package choices

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
)

// These annotations of cluster-info hold an endpoint and a CA that were named by
// a run which does not write the record. They are newer than the record's, since
// a run that records either takes its annotation away.
const (
	EndpointAnnotation = "karmada-bootstrap/endpoint"
	CAAnnotation       = "karmada-bootstrap/ca"
)

// Chosen returns the endpoint and the CA that are chosen, given the record's
// values for [Address] and cluster-info, which may be nil.
func Chosen(recorded Values, clusterInfo *corev1.ConfigMap) (endpoint, ca string) {
	var noted map[string]string
	if clusterInfo != nil {
		noted = clusterInfo.Annotations
	}
	return cmp.Or(noted[EndpointAnnotation], recorded[Endpoint]), cmp.Or(noted[CAAnnotation], recorded[CA])
}
