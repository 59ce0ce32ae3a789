package agentcsr

import (
	"context"
	"errors"
	"fmt"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Post creates the CSR, and returns it as the server has it.
func Post(ctx context.Context, client kubernetes.Interface, csr *certificatesv1.CertificateSigningRequest) (live *certificatesv1.CertificateSigningRequest, err error) {
	csrs := client.CertificatesV1().CertificateSigningRequests()
	err = workflow.Do(ctx, "create", Ref(csr.Name), func() (err error) {
		// The name is random, so one that exists is ours, from a try whose reply was lost.
		if live, err = csrs.Create(ctx, csr, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
			live, err = csrs.Get(ctx, csr.Name, metav1.GetOptions{})
		}
		return err
	})
	return live, err
}

// Groups returns the caller's groups, which the server writes into a CSR even in a dry run.
// Unlike a SelfSubjectReview, that works for everyone who may post a CSR.
func Groups(ctx context.Context, client kubernetes.Interface) (groups []string, err error) {
	csr, _, err := New("dry-run", time.Hour, 0)
	if err != nil {
		return nil, err
	}
	err = workflow.Do(ctx, "create", Ref(""), func() error {
		filled, err := client.CertificatesV1().CertificateSigningRequests().Create(ctx, csr, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil {
			groups = filled.Spec.Groups
		}
		return err
	})
	return groups, err
}

// Follow watches a CSR until it is signed or refused, or ctx ends. It returns the
// last state that it saw; when that has no certificate, the error wraps its [State].
func Follow(ctx context.Context, client kubernetes.Interface, csr *certificatesv1.CertificateSigningRequest) (*certificatesv1.CertificateSigningRequest, error) {
	for mayWatch := true; !settled(csr); {
		var err error
		if mayWatch {
			// An agent may get its CSRs but not watch them, so it polls.
			if csr, err = watchOnce(ctx, client, csr); apierrors.IsForbidden(err) {
				mayWatch, err = false, nil
			}
		}
		if err == nil && !settled(csr) {
			// The pause keeps a proxy that breaks every watch from making this a busy loop.
			select {
			case <-time.After(250 * time.Millisecond):
			case <-ctx.Done():
			}
			err = workflow.Do(ctx, "get", Ref(csr.Name), func() error {
				next, err := client.CertificatesV1().CertificateSigningRequests().Get(ctx, csr.Name, metav1.GetOptions{})
				if err == nil {
					csr = next
				}
				return err
			})
		}
		if err != nil && ctx.Err() != nil {
			return csr, fmt.Errorf("%w (%w)", State(csr), ctx.Err())
		}
		if err != nil {
			return csr, err
		}
	}
	return csr, State(csr)
}

// watchOnce returns the last state that it saw before the CSR settled or the watch ended.
func watchOnce(ctx context.Context, client kubernetes.Interface, csr *certificatesv1.CertificateSigningRequest) (*certificatesv1.CertificateSigningRequest, error) {
	err := workflow.Do(ctx, "watch", Ref(csr.Name), func() error {
		w, err := client.CertificatesV1().CertificateSigningRequests().Watch(ctx, metav1.ListOptions{
			FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, csr.Name).String(), ResourceVersion: csr.ResourceVersion,
		})
		if err != nil {
			return err
		}
		defer w.Stop()
		for event := range w.ResultChan() {
			next, ok := event.Object.(*certificatesv1.CertificateSigningRequest)
			if !ok || event.Type == watch.Deleted {
				break
			}
			if csr = next; settled(csr) {
				break
			}
		}
		return nil
	})
	return csr, err
}

func settled(csr *certificatesv1.CertificateSigningRequest) bool {
	state := State(csr)
	return state == nil || errors.Is(state, ErrRefused)
}
