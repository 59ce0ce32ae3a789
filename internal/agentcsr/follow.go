package agentcsr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Post creates the CSR, and returns it as the server has it.
func Post(ctx context.Context, client kubernetes.Interface, csr *certificatesv1.CertificateSigningRequest) (*certificatesv1.CertificateSigningRequest, error) {
	live, err := api.Create(ctx, client, csr)
	// The name is random, so a CSR that exists is ours, from an attempt whose reply was lost.
	if apierrors.IsAlreadyExists(err) {
		return api.Get[*certificatesv1.CertificateSigningRequest](ctx, client, "", csr.Name)
	}
	return live, err
}

// Approve approves a CSR that the caller has just posted, unless another approver is first.
func Approve(ctx context.Context, client kubernetes.Interface, csr *certificatesv1.CertificateSigningRequest) (*certificatesv1.CertificateSigningRequest, error) {
	csrs, ref := request.Once(client).CertificatesV1().CertificateSigningRequests(), api.Ref(csr)
	ref.Resource += "/approval"
	stale := false
	err := workflow.Do(ctx, "update", ref, func() (err error) {
		live := csr.DeepCopy()
		if stale {
			live, err = csrs.Get(ctx, csr.Name, metav1.GetOptions{})
		}
		stale = true
		if err == nil && live.UID != csr.UID {
			return errors.New("someone else has replaced it")
		}
		if err == nil && errors.Is(State(live), ErrPending) {
			live.Status.Conditions = append(live.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
				Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue, Reason: "Enrolled", Message: "approved by the admin who posted it",
			})
			live, err = csrs.UpdateApproval(ctx, live.Name, live, metav1.UpdateOptions{})
		}
		if err == nil {
			csr = live
		}
		return err
	})
	return csr, err
}

// Groups returns the caller's groups, which the server writes into a CSR even in a dry run.
// Unlike a SelfSubjectReview, that works for everyone who may post a CSR.
func Groups(ctx context.Context, client kubernetes.Interface) (groups []string, err error) {
	csr, _, err := New("dry-run", time.Hour, 0)
	if err != nil {
		return nil, err
	}
	err = workflow.Do(ctx, "create", api.Ref(csr), func() error {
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
	mayWatch := true
	err := request.Poll(ctx, math.MaxInt64, func(ctx context.Context) (err error) {
		if mayWatch && !settled(csr) {
			csr, err = watchOnce(ctx, client, csr)
		}
		if apierrors.IsForbidden(err) {
			// An agent may get its CSRs, but not watch them.
			mayWatch = false
		} else if err != nil || settled(csr) {
			return request.Stop(err)
		}
		next, err := api.Get[*certificatesv1.CertificateSigningRequest](ctx, client, "", csr.Name)
		if err != nil {
			return request.Stop(err)
		}
		csr = next
		if settled(csr) {
			return nil
		}
		return State(csr)
	})
	if err != nil && ctx.Err() != nil {
		return csr, fmt.Errorf("%w (%w)", State(csr), ctx.Err())
	}
	return csr, cmp.Or(err, State(csr))
}

// watchOnce returns the last state that it saw before the CSR settled or the watch ended.
func watchOnce(ctx context.Context, client kubernetes.Interface, csr *certificatesv1.CertificateSigningRequest) (*certificatesv1.CertificateSigningRequest, error) {
	err := workflow.Do(ctx, "watch", api.Ref(csr), func() error {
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
			csr = next
			if settled(csr) {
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
