package doctor

import (
	"context"
	"errors"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

func (c *checker) checkGenerator(ctx context.Context, f *findings) error {
	recorded, err := rbac.RecordedGenerator(ctx, c.admin)
	if errors.Is(err, rbac.ErrModeUnknown) {
		f.add(Fail, runInit+" --generator MODE", "%v", err)
		return nil
	}
	if errors.Is(err, choices.ErrDamagedRules) {
		f.add(Fail, runInit+" --agent-rules FILE, or --reset agent-rules", "%v", err)
		return nil
	}
	if err != nil {
		return err
	}
	if err := rbac.ValidateClusterNamespace(recorded.ClusterNamespace); errors.Is(err, rbac.ErrUnsafeNamespace) {
		f.add(Fail, runInit+" --cluster-namespace "+rbac.DefaultClusterNamespace, "the recorded %v", err)
		// The audit would refuse that namespace too.
		return nil
	}
	if recorded.Mode == rbac.Wildcard {
		f.add(Warn, runInit+" --reset generator", "the generator's mode is wildcard, so any plain token can gain every right")
	}
	problems, err := rbac.AuditGenerator(ctx, c.admin, recorded)
	if err != nil {
		return err
	}
	for _, problem := range problems {
		f.add(Fail, runInit+", and delete any binding of your own that is named here", "%s", problem)
	}
	f.okIfNone("the generator is held to its mode, %s", recorded.Mode)
	return nil
}
