package invite

import (
	"context"
	"strings"
	"time"

	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// withoutRegister ends a denial of the generator's certificate.
const withoutRegister = ", so `karmadactl register` cannot work; ask for the agent's certificate directly"

// Every token can read a denial, so the details go to the admin alone.
const errNotIntact denial = "the generator's confinement is not intact; the control plane's admin must repair it"

// auditPause is how long a failed audit stands. An audit lists all RBAC, and one
// invitation can post any number of CSRs. An audit that passes is never reused.
const auditPause = 5 * time.Second

// checkConfined denies the generator's certificate unless all that it can do is create agents' standard objects.
func (j *judge) checkConfined(ctx context.Context, step *workflow.Step) error {
	recorded, err := rbac.RecordedGenerator(ctx, step.Client)
	if err != nil {
		return err
	}
	if recorded.Mode != rbac.Confined {
		return denial("the generator is not confined" + withoutRegister)
	}
	if failed := j.auditFailed.Load(); failed != nil && time.Since(*failed) < auditPause {
		return errNotIntact
	}
	problems, err := rbac.AuditGenerator(ctx, step.Client, recorded)
	if len(problems) == 0 {
		return err
	}
	now := time.Now()
	j.auditFailed.Store(&now)
	step.Warnf("the generator is not held to its mode: %s", strings.Join(problems, "; "))
	return errNotIntact
}
