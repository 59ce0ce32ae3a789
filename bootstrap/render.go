package bootstrap

import (
	"fmt"
	"io"

	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Render writes cfg's objects as stable YAML for kubectl apply or GitOps. It
// needs no server, and leaves out tokens. It cannot read a recorded mode, so an
// empty Generator means rbac.Wildcard. For rbac.Confined use [RenderStage].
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
	policies, rights := rbac.ConfinedStages(cfg.ClusterNamespace)
	switch stage {
	case 1:
		return workflow.Render(w, append([]workflow.Task{policies.WithLabels(cfg.Labels)}, Tasks(cfg)[1:]...))
	case 2:
		return workflow.Render(w, []workflow.Task{rights.WithLabels(cfg.Labels)})
	}
	return workflow.Report{}, fmt.Errorf("%w: stage: %d is neither 1 nor 2", workflow.ErrInvalid, stage)
}
