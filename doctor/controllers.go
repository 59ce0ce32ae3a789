package doctor

import (
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// manager is a controller manager, which has its leader election Lease's name.
type manager struct{ namespace, name string }

var (
	kubeManager    = manager{metav1.NamespaceSystem, "kube-controller-manager"}
	karmadaManager = manager{karmada.SystemNamespace, "karmada-controller-manager"}
)

// leaderGrace allows for a restart, and for another replica to take over.
const leaderGrace = 30 * time.Second

// leadership is what a manager's Lease tells. Without leader election it tells nothing.
type leadership struct {
	running bool
	// stopped says how the Lease shows that the manager has exited.
	stopped string
}

func (c *checker) readLeadership(m manager) fact[leadership] {
	return once(func(ctx context.Context) (leadership, error) {
		var lease *coordinationv1.Lease
		err := workflow.Do(ctx, "get", leaseRef(m.namespace, m.name), func() (err error) {
			lease, err = c.admin.CoordinationV1().Leases(m.namespace).Get(ctx, m.name, metav1.GetOptions{})
			return err
		})
		if apierrors.IsNotFound(err) || err == nil && (lease.Spec.RenewTime == nil || lease.Spec.LeaseDurationSeconds == nil) {
			return leadership{}, nil
		}
		if err != nil {
			return leadership{}, err
		}
		age, term := c.clock.since(lease.Spec.RenewTime.Time), time.Duration(*lease.Spec.LeaseDurationSeconds)*time.Second
		if age > term+leaderGrace {
			return leadership{stopped: fmt.Sprintf("%s is not running: it last renewed its Lease %s", m.name, ago(age))}, nil
		}
		return leadership{running: age <= term && lease.Spec.HolderIdentity != nil && *lease.Spec.HolderIdentity != ""}, nil
	})
}

func leaseRef(namespace, name string) workflow.Ref {
	return workflow.Ref{Group: coordinationv1.GroupName, Resource: "leases", Kind: "Lease", Namespace: namespace, Name: name}
}

func (m manager) start() string {
	return "get " + m.name + " running; its pod's log on the host cluster says why it exited"
}

// checkControllers says nothing of a manager that has no Lease.
func (c *checker) checkControllers(ctx context.Context, f *findings) error {
	for _, m := range []manager{kubeManager, karmadaManager} {
		switch state, err := c.leaders[m](ctx); {
		case err != nil:
			return err
		case state.stopped != "":
			f.add(Fail, m.start()+"; if it runs without leader election now, kubectl -n "+m.namespace+" delete lease "+m.name, "%s", state.stopped)
		case state.running:
			f.add(OK, "", "%s holds its Lease", m.name)
		}
	}
	return nil
}

// whyIdle says why one of a manager's controllers does nothing. needs are the
// flags that it takes beside its name.
func (c *checker) whyIdle(ctx context.Context, m manager, controller, needs string) (cause, fix string) {
	enable := "with " + controller + " among its --controllers" + needs
	switch state, _ := c.leaders[m](ctx); {
	case state.stopped != "":
		return state.stopped, m.start()
	case state.running:
		return m.name + " is running, but not its " + controller + " controller", "run " + m.name + " " + enable
	}
	return m.name + " has exited, or runs without its " + controller + " controller", "check that " + m.name + " is running, and then that it runs " + enable
}
