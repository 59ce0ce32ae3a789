package bootstrap

import (
	"io"
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Render writes cfg's objects as stable YAML for kubectl apply or GitOps. It
// needs no server, and leaves out tokens. It cannot read what is recorded, so what
// cfg leaves empty is the default. The policy comes first, but kubectl does not wait
// for it: at the very first apply, the generator is unconfined for about a second.
func Render(w io.Writer, cfg Config) (workflow.Report, error) {
	return workflow.Render(w, Tasks(cfg))
}

// renderingRules has cluster-info rendered with the agent rules, which a run takes from the record.
func (c Config) renderingRules(clusterInfo workflow.Task) workflow.Task {
	text := c.AgentRules.String()
	if text == "" {
		return clusterInfo
	}
	return clusterInfo.WithRender(func() ([]workflow.Object, error) {
		objs, err := clusterInfo.Objects()
		for _, obj := range objs {
			choices.Stamp(obj, choices.Address, choices.Values{choices.AgentRules: text})
		}
		return objs, err
	})
}

// renderingRecord has the generator's task render the other tasks' choices as well, since all share one ConfigMap.
func (c Config) renderingRecord(generator workflow.Task) workflow.Task {
	others := choices.Values{}
	maps.Copy(others, choices.Flag(choices.NoAnonymousRead, c.NoAnonymousRead))
	maps.Copy(others, choices.Flag(choices.RestrictAgents, c.RestrictAgents))
	if len(others) == 0 {
		return generator
	}
	return generator.WithRender(func() ([]workflow.Object, error) {
		objs, err := generator.Objects()
		for _, obj := range objs {
			if record, ok := obj.(*corev1.ConfigMap); ok {
				maps.Copy(record.Data, others)
				return objs, nil
			}
		}
		return append(objs, choices.Object(others)), err
	})
}
