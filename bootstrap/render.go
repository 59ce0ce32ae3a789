package bootstrap

import (
	"fmt"
	"io"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Render writes cfg's objects as stable YAML for kubectl apply or GitOps. It
// needs no server, and leaves out tokens. It cannot read what is recorded, so what
// cfg leaves empty is the default. For rbac.Confined use [RenderStage].
func Render(w io.Writer, cfg Config) (workflow.Report, error) {
	return workflow.Render(w, Tasks(cfg))
}

// RenderStage is [Render] for rbac.Confined. Stage 1 is all but the generator's
// role and binding, and stage 2 is those two. Apply stage 2 only once the
// policies of stage 1 are in force; docs/security.md shows how to tell.
func RenderStage(w io.Writer, cfg Config, stage int) (workflow.Report, error) {
	if cfg.Generator != rbac.Confined {
		return workflow.Report{}, fmt.Errorf("%w: stage: only the confined generator is rendered in stages", workflow.ErrInvalid)
	}
	policies, rights := cfg.generatorOptions().Stages()
	switch stage {
	case 1:
		tasks := Tasks(cfg)
		tasks[slices.IndexFunc(tasks, func(t workflow.Task) bool { return t.Name() == rbac.GeneratorTask })] = cfg.renderingRecord(policies).WithLabels(cfg.Labels)
		return workflow.Render(w, tasks)
	case 2:
		return workflow.Render(w, []workflow.Task{rights.WithLabels(cfg.Labels)})
	}
	return workflow.Report{}, fmt.Errorf("%w: stage: %d is neither 1 nor 2", workflow.ErrInvalid, stage)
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
			obj.SetAnnotations(labels.Merge(obj.GetAnnotations(), labels.Set{choices.AgentRulesAnnotation: text}))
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
		return append([]workflow.Object{choices.Object(others)}, objs...), err
	})
}
