package clusterinfo

import (
	"cmp"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/reach"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// These annotations hold the endpoint, and the pins of the CA, that a run fell back on.
// Once someone publishes anything else they no longer match, and so mark nothing.
const (
	defaultEndpointAnnotation = "karmada-bootstrap/default-endpoint"
	defaultCAAnnotation       = "karmada-bootstrap/default-ca"
)

// decision works out what to publish. [Options.Default] has the rule.
type decision struct {
	publication
	// chosen is what the record says, once this run's named value is in it.
	chosen Info
	// published is as much of cluster-info as can be read, and annotations are its own.
	published   Info
	annotations map[string]string
	warnings    []string
}

// fill makes next, which is a copy of live or else new, say what is decided.
func (d *decision) fill(live, next *corev1.ConfigMap) (diff []string, err error) {
	var problem error
	if live != nil {
		d.annotations = live.Annotations
		d.published, problem = parse(live.Data[bootstrapapi.KubeConfigKey])
	}
	want := Info{Server: d.endpoint()}
	want.CA = d.ca(want.Server)
	if err := want.missing(); err != nil {
		return nil, fmt.Errorf("%w: %w", workflow.ErrInvalid, err)
	}
	if own := d.Default.CA; len(d.named.CA) == 0 && len(own) > 0 && !sameCA(own, want.CA) {
		d.warnings = append(d.warnings, fmt.Sprintf("cluster-info keeps the CA %s, which differs from this run's own, %s", pinsOf(want.CA), pinsOf(own)))
	}

	if d.chosen.Server != "" {
		delete(next.Annotations, defaultEndpointAnnotation)
	} else if d.ResetEndpoint || want.Server != d.published.Server {
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, defaultEndpointAnnotation, want.Server)
	}
	if len(d.chosen.CA) > 0 {
		delete(next.Annotations, defaultCAAnnotation)
	} else if d.ResetCA || !sameCA(want.CA, d.published.CA) {
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, defaultCAAnnotation, pinsOf(want.CA))
	}

	diff = describeChange(d.published, want, problem)
	if len(diff) == 0 {
		return nil, nil
	}
	maps.DeleteFunc(next.Data, func(key, _ string) bool { return strings.HasPrefix(key, bootstrapapi.JWSSignatureKeyPrefix) })
	if next.Data == nil {
		next.Data = map[string]string{}
	}
	// register takes the cluster with the empty name, and crashes on any other.
	content, err := clientcmd.Write(clientcmdapi.Config{Clusters: map[string]*clientcmdapi.Cluster{
		"": {Server: want.Server, CertificateAuthorityData: want.CA},
	}})
	next.Data[bootstrapapi.KubeConfigKey] = string(content)
	return diff, err
}

func (d *decision) endpoint() string {
	own, published := d.Default.Server, d.published.Server
	if d.chosen.Server != "" || own == "" || published == "" || d.ResetEndpoint || own == published {
		return cmp.Or(d.chosen.Server, own, published)
	}
	wasDefault := d.annotations[defaultEndpointAnnotation] == published
	if reach.Of(published) != reach.InCluster && (!wasDefault || reach.Of(own) < reach.Of(published)) {
		return published
	}
	// An address under another CA is likely to be a gateway's, which would end the members' TLS.
	ownCA := d.Default.CA
	if len(ownCA) == 0 {
		ownCA = d.named.CA
	}
	if len(d.published.CA) == 0 || holdsCA(ownCA, d.published.CA) || holdsCA(d.chosen.CA, ownCA) {
		return own
	}
	d.warnings = append(d.warnings, fmt.Sprintf("cluster-info keeps the endpoint %s, since this run's own, %s, is under another CA", published, own))
	return published
}

func (d *decision) ca(endpoint string) []byte {
	own, published := d.Default.CA, d.published.CA
	wasDefault := d.annotations[defaultCAAnnotation] == pinsOf(published)
	switch {
	case len(d.chosen.CA) > 0:
		return d.chosen.CA
	case len(own) == 0:
		return published
	case len(published) == 0, d.ResetCA, holdsCA(own, published):
		return own
	// The run's client has just verified the members' endpoint with its own CA.
	case hostPort(d.Default.Server) == hostPort(endpoint) && (wasDefault || !holdsCA(published, own)):
		return own
	}
	return published
}

// hostPort and pinsOf give nothing for a value that does not parse.
func hostPort(endpoint string) string {
	address, _ := Info{Server: endpoint}.HostPort()
	return address
}

func pinsOf(ca []byte) string {
	pins, _ := Info{CA: ca}.Pins()
	return strings.Join(pins, ",")
}

// describeChange returns nothing if published already means what want does.
func describeChange(published, want Info, problem error) []string {
	var diff []string
	add := func(prefix, value string) {
		if value != "" {
			diff = append(diff, prefix+value)
		}
	}
	if problem != nil {
		add("- ", strings.ReplaceAll(problem.Error(), "\n", "; "))
	}
	if hostPort(published.Server) != hostPort(want.Server) {
		add("- server ", published.Server)
		add("+ server ", want.Server)
	}
	switch before, after := pinsOf(published.CA), pinsOf(want.CA); {
	case sameCA(published.CA, want.CA):
	case before == after:
		add("~ CA: ", "other certificates for the same keys")
	default:
		add("- CA ", before)
		add("+ CA ", after)
	}
	return diff
}
