package invite

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	// resync catches what a watch can miss without saying so.
	resync     = time.Minute
	retryPause = 2 * time.Second
)

// Watch runs [Approve] at once, and again whenever an invitation posts a CSR. It
// gives each outcome to onPass, which may be nil, and outlives passing faults. It
// returns when ctx ends, with ctx's error, or when the server refuses the watch.
func Watch(ctx context.Context, client kubernetes.Interface, onPass func(workflow.Report, error)) error {
	if onPass == nil {
		onPass = func(workflow.Report, error) {}
	}
	for {
		err := watchOnce(ctx, client, onPass)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
			return err
		}
		if err != nil {
			onPass(workflow.Report{}, err)
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func watchOnce(ctx context.Context, client kubernetes.Interface, onPass func(workflow.Report, error)) error {
	// The watch starts before the first pass, so that no CSR falls between them.
	var w watch.Interface
	err := workflow.Do(ctx, "watch", agentcsr.Ref(""), func() (err error) {
		w, err = client.CertificatesV1().CertificateSigningRequests().Watch(ctx, metav1.ListOptions{ResourceVersion: "0"})
		return err
	})
	if err != nil {
		return err
	}
	defer w.Stop()

	for {
		report, err := workflow.Run(ctx, client, []workflow.Task{Approve()})
		if ctx.Err() != nil {
			return ctx.Err()
		}
		onPass(report, err)
		pause := resync
		if err != nil {
			pause = retryPause
		}
		if !awaitWork(ctx, w, pause) {
			return nil
		}
	}
}

// awaitWork returns true when it is time for a pass, and false when the watch is over.
func awaitWork(ctx context.Context, w watch.Interface, pause time.Duration) bool {
	for due := time.After(pause); ; {
		select {
		case <-ctx.Done():
			return false
		case <-due:
			return true
		case event := <-w.ResultChan():
			request, ok := event.Object.(*csr)
			if !ok || event.Type != watch.Deleted && awaitsUs(request) {
				return ok
			}
		}
	}
}
