package agentcsr

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
)

// clusterAnnotation holds a Cluster as JSON.
const clusterAnnotation = "karmada-bootstrap/cluster"

// Cluster is the part of a Cluster's spec that its agent writes, under the same
// JSON names. An agent exits if it cannot make the spec agree, so a CSR carries
// this for the approver of a rebuilt member. As JSON it is a merge patch that does
// what the agent would: an empty provider, region or list of zones keeps the old one.
type Cluster struct {
	// ID is the UID of the member's kube-system namespace.
	ID          string   `json:"id"`
	APIEndpoint string   `json:"apiEndpoint"`
	ProxyURL    string   `json:"proxyURL"`
	Provider    string   `json:"provider,omitempty"`
	Region      string   `json:"region,omitempty"`
	Zones       []string `json:"zones,omitempty"`
	// Deploys is no part of the spec. It is true if the sender goes on to start an agent with these values.
	Deploys bool `json:"deploys,omitempty"`
}

// Check refuses what Karmada would refuse in a Cluster. Any field may be empty.
func (c Cluster) Check() error {
	problems := []error{CheckProxy("member's proxy", c.ProxyURL), checkLabel("ID", c.ID), checkLabel("provider", c.Provider), checkLabel("region", c.Region)}
	if u, err := url.Parse(c.ProxyURL); err == nil && u.User != nil {
		problems = append(problems, errors.New("member's proxy: it holds credentials, which every agent and every token could read"))
	}
	for _, zone := range c.Zones {
		if zone == "" {
			problems = append(problems, errors.New("zone: empty"))
		}
		problems = append(problems, checkLabel("zone", zone))
	}
	if c.APIEndpoint != "" {
		// The value is not quoted, since it may hold a password.
		u, err := url.Parse(c.APIEndpoint)
		if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" || !redact.IsPrintable(c.APIEndpoint) {
			problems = append(problems, errors.New("member's endpoint: want a URL such as https://member.example:6443, with no user, query, fragment or control character"))
		}
	}
	return errors.Join(problems...)
}

// CheckProxy refuses a proxy's URL that client-go cannot use. It may be empty.
func CheckProxy(field, proxy string) error {
	if proxy == "" {
		return nil
	}
	if u, err := url.Parse(proxy); err != nil || !slices.Contains([]string{"http", "https", "socks5"}, u.Scheme) || u.Hostname() == "" || !redact.IsPrintable(proxy) {
		return fmt.Errorf("%s: want a URL such as http://proxy.example:3128, whose scheme is http, https or socks5, with no control character", field)
	}
	return nil
}

func checkLabel(field, value string) error {
	if problems := validation.IsValidLabelValue(value); len(problems) > 0 {
		return fmt.Errorf("%s %.80q: %s", field, value, problems[0])
	}
	return nil
}

// SetCluster records in a CSR which cluster it comes from.
func SetCluster(csr *certificatesv1.CertificateSigningRequest, cluster Cluster) {
	// Strings always encode.
	text, _ := json.Marshal(cluster)
	metav1.SetMetaDataAnnotation(&csr.ObjectMeta, clusterAnnotation, string(text))
}

// ClusterOf returns the cluster that a CSR says it comes from, checked, or nil if it does not say.
func ClusterOf(csr *certificatesv1.CertificateSigningRequest) (*Cluster, error) {
	text, ok := csr.Annotations[clusterAnnotation]
	if !ok {
		return nil, nil
	}
	var cluster Cluster
	if json.Unmarshal([]byte(text), &cluster) != nil || cluster.ID == "" {
		return nil, fmt.Errorf("its annotation %s is not JSON with an id", clusterAnnotation)
	}
	if err := cluster.Check(); err != nil {
		return nil, fmt.Errorf("its annotation %s: %w", clusterAnnotation, err)
	}
	return &cluster, nil
}
