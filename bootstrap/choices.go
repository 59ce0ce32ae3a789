package bootstrap

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// ErrSuperseded means that another run named something else before this one had
// finished. That run's choice holds.
var ErrSuperseded = choices.ErrSuperseded

// Choices are what holds on a control plane. Generator and RestrictAgents always
// have their values. Any other field is empty while it follows its default.
//
// To go back to a default, name it: rbac.Confined, rbac.DefaultApprover, rbac.DefaultClusterNamespace
// or empty agent rules. For the endpoint and the CA, see clusterinfo.Options.
type Choices struct {
	Generator        rbac.Mode          `json:"generator"`
	TokenApprover    rbac.TokenApprover `json:"tokenApprover,omitempty"`
	ClusterNamespace string             `json:"clusterNamespace,omitempty"`
	AgentRules       *rbac.AgentRules   `json:"agentRules,omitempty"`
	Endpoint         string             `json:"endpoint,omitempty"`
	// CA is PEM.
	CA              []byte `json:"ca,omitempty"`
	NoAnonymousRead bool   `json:"noAnonymousRead,omitempty"`
	RestrictAgents  bool   `json:"restrictAgents"`
}

// ReadChoices returns what the control plane has recorded.
func ReadChoices(ctx context.Context, client kubernetes.Interface) (Choices, error) {
	configMap, err := findClusterInfo(ctx, client)
	if err != nil {
		return Choices{}, err
	}
	return readChoices(ctx, client, configMap)
}

// findClusterInfo returns nil if nothing is published.
func findClusterInfo(ctx context.Context, client kubernetes.Interface) (*corev1.ConfigMap, error) {
	return api.Find[*corev1.ConfigMap](ctx, client, metav1.NamespacePublic, bootstrapapi.ConfigMapClusterInfo)
}

func readChoices(ctx context.Context, client kubernetes.Interface, clusterInfo *corev1.ConfigMap) (Choices, error) {
	record, err := choices.Read(ctx, client)
	if err != nil {
		return Choices{}, err
	}
	s, err := record.Settings(choices.Generator, choices.Anonymous, choices.Agents)
	if err != nil {
		return Choices{}, err
	}
	rules, err := rbac.ParseAgentRules([]byte(s.AgentRules))
	if err != nil {
		return Choices{}, choices.DamagedRules(err)
	}
	if clusterInfo != nil {
		// The next run moves these to the record.
		s.Endpoint = cmp.Or(clusterInfo.Annotations[choices.EndpointAnnotation], s.Endpoint)
		s.CA = cmp.Or(clusterInfo.Annotations[choices.CAAnnotation], s.CA)
	}
	c := Choices{Generator: rbac.Mode(s.Mode), AgentRules: rules, Endpoint: s.Endpoint, NoAnonymousRead: s.NoAnonymousRead, RestrictAgents: s.RestrictAgents}
	if s.CA != "" {
		c.CA = []byte(s.CA)
	}
	if s.TokenApprover != choices.ByDefault {
		c.TokenApprover = rbac.TokenApprover(s.TokenApprover)
	}
	if s.ClusterNamespace != rbac.DefaultClusterNamespace {
		c.ClusterNamespace = s.ClusterNamespace
	}
	return c, nil
}

// Rights returns the tasks whose rights a registration depends on under these
// choices, for rbac.NotInForce and rbac.WaitInForce. Do not run them.
func (c Choices) Rights() []workflow.Task {
	cfg := Config{Generator: c.Generator, TokenApprover: c.TokenApprover, NoAnonymousRead: &c.NoAnonymousRead}
	if c.Generator == rbac.Wildcard {
		// What the confined generator may do is what register needs of any generator.
		cfg.Generator = rbac.Confined
	}
	return cfg.rights()
}
