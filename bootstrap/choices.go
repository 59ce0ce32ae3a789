package bootstrap

import (
	"cmp"
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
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
	configMap, err := clusterinfo.Get(ctx, client)
	if err != nil && !apierrors.IsNotFound(err) {
		return Choices{}, err
	}
	return readChoices(ctx, client, configMap)
}

func readChoices(ctx context.Context, client kubernetes.Interface, clusterInfo *corev1.ConfigMap) (Choices, error) {
	record, err := choices.Read(ctx, client)
	if err != nil {
		return Choices{}, err
	}
	generator := record.Of(choices.Generator)
	if err := choices.CheckGenerator(generator); err != nil {
		return Choices{}, err
	}
	endpoint, ca := choices.Chosen(record.Of(choices.Address), clusterInfo)
	c := Choices{
		Generator:       rbac.Mode(generator[choices.Mode]),
		Endpoint:        endpoint,
		NoAnonymousRead: record.Of(choices.Anonymous)[choices.NoAnonymousRead] == "true",
		RestrictAgents:  record.Of(choices.Agents)[choices.RestrictAgents] == "true",
	}
	if c.AgentRules, err = rbac.ParseAgentRules([]byte(generator[choices.AgentRules])); err != nil {
		return Choices{}, choices.DamagedRules(err)
	}
	if ca != "" {
		c.CA = []byte(ca)
	}
	if approver := rbac.TokenApprover(generator[choices.TokenApprover]); approver != rbac.DefaultApprover {
		c.TokenApprover = approver
	}
	if namespace := generator[choices.ClusterNamespace]; namespace != rbac.DefaultClusterNamespace {
		c.ClusterNamespace = namespace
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
	return cfg.recipe(granting)
}

// Drift returns what a run that names nothing would change, and writes nothing.
// A task that fails does not hide the others; the error joins their failures.
func Drift(ctx context.Context, client kubernetes.Interface) (workflow.Report, error) {
	var failures []error
	var each []workflow.Task
	for _, task := range Tasks(Config{}.withAnyAddress()) {
		if task.Name() == CheckServerTask {
			continue
		}
		each = append(each, workflow.Func(task.Name(), func(ctx context.Context, step *workflow.Step) error {
			_, err := step.Run(ctx, []workflow.Task{task})
			if errors.Is(err, clusterinfo.ErrNoEndpoint) || errors.Is(err, clusterinfo.ErrNoCA) {
				err = recordUnpublished(ctx, step)
			}
			failures = append(failures, err)
			return nil
		}))
	}
	report, err := workflow.Run(ctx, client, each, workflow.DryRun())
	return report, cmp.Or(err, errors.Join(failures...))
}

// recordUnpublished stands in for the task cluster-info, which has no address to put there.
func recordUnpublished(ctx context.Context, step *workflow.Step) error {
	declared, err := clusterinfo.PublishWith(clusterinfo.Options{}).Declared()
	if err != nil {
		return err
	}
	preview, err := step.Preview(ctx, []workflow.Task{workflow.Objects(clusterinfo.PublishTask, declared...)})
	for _, e := range preview.Entries {
		if e.Action != workflow.Created {
			e.Action, e.Note = workflow.Updated, "it has no usable endpoint or CA"
		}
		step.Record(e)
	}
	return err
}
