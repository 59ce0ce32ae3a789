package doctor

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/podrefs"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// workloadsTimeout allows for a large namespace on a client with the default limiter.
const workloadsTimeout = 2 * time.Minute

// Workloads reports, on any cluster, the workloads in a namespace that run now
// but could not restart, because a Secret, ConfigMap, ServiceAccount or claim that they
// need is gone. A missing pull secret is a warning, since the image may be
// public or cached. The error is as for [Run].
func Workloads(ctx context.Context, client kubernetes.Interface, namespace string) (Report, error) {
	if err := dnslabel.Check("namespace", namespace); err != nil {
		return Report{}, fmt.Errorf("%w: %w", workflow.ErrInvalid, err)
	}
	run := func(ctx context.Context, f *findings) error { return checkWorkloads(ctx, f, client, namespace) }
	return runChecks(ctx, workloadsTimeout, []check{{"workloads", run}}), ctx.Err()
}

func checkWorkloads(ctx context.Context, f *findings, client kubernetes.Interface, namespace string) error {
	// A mistyped namespace lists as empty, which would pass for health.
	if _, err := api.Get[*corev1.Namespace](ctx, client, "", namespace); err != nil && !apierrors.IsForbidden(err) {
		f.fail("check the name, --kubeconfig and --context", "cannot read the namespace %s: %v", namespace, err)
		return nil
	}
	workloads, err := podrefs.List(ctx, client, namespace)
	if err != nil {
		return err
	}
	answers := map[workflow.Ref]error{}
	for _, use := range podrefs.Uses(slices.DeleteFunc(workloads, func(w podrefs.Workload) bool { return w.Idle })) {
		ref := use.Needed()
		answer, asked := answers[ref]
		if !asked {
			_, answer = podrefs.Get(ctx, client, ref)
			answers[ref] = answer
		}
		const fix = "create it again, or take the reference out of the workload"
		switch gone := apierrors.IsNotFound(answer); {
		case gone && use.ForPull:
			f.warn(fix, "%s may not restart: %s is gone (%s)", use.Workload, ref, use.How)
		case gone:
			f.fail(fix, "%s could not restart: %s is gone (%s)", use.Workload, ref, use.How)
		case answer != nil && !asked:
			f.couldNotCheck(answer)
		}
	}
	f.ok("every running workload in %s has what it needs to restart", namespace)
	return nil
}
