package clusterinfo

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/cluster-bootstrap/token/jws"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// The errors of [VerifySignature].
var (
	ErrUnsigned       = errors.New("cluster-info has no signature")
	ErrWrongSignature = errors.New("cluster-info has a wrong signature")
)

// VerifySignature checks that a holder of the token signed the ConfigMap's content.
func VerifySignature(configMap *corev1.ConfigMap, token tokens.Token) error {
	signature, signed := configMap.Data[bootstrapapi.JWSSignatureKeyPrefix+token.ID()]
	if !signed {
		return fmt.Errorf("%w for token %s", ErrUnsigned, token.ID())
	}
	id, secret, _ := strings.Cut(token.Reveal(), ".")
	if !jws.DetachedTokenIsValid(signature, configMap.Data[bootstrapapi.KubeConfigKey], id, secret) {
		return fmt.Errorf("%w for token %s", ErrWrongSignature, id)
	}
	return nil
}

// WaitForSignature returns a task that, once run, waits until
// kube-controller-manager has signed cluster-info with the token. In a dry run
// it does nothing. client-go's fakes have no signer; bootstraptest has one.
func WaitForSignature(token tokens.Token, timeout time.Duration) workflow.Task {
	if token.IsZero() {
		return workflow.Invalid(WaitForSignatureTask, errors.New("token: missing"))
	}
	return workflow.Func(WaitForSignatureTask, func(ctx context.Context, step *workflow.Step) error {
		if step.DryRun {
			return nil
		}
		return request.Poll(ctx, timeout, func(ctx context.Context) error {
			configMap, err := Get(ctx, step.Client)
			if apierrors.IsNotFound(err) {
				return err
			}
			if err != nil {
				return request.Stop(err)
			}
			err = VerifySignature(configMap, token)
			switch {
			case err == nil:
				return nil
			case configMap.Immutable != nil && *configMap.Immutable:
				return request.Stop(fmt.Errorf("%w, and is immutable, so it never will be signed; run `kubectl delete configmap cluster-info -n kube-public` and publish it again", err))
			}
			return fmt.Errorf("%w; check that kube-controller-manager is running, with bootstrapsigner among its --controllers", err)
		})
	}).WithPermissions(api.Needs[*corev1.ConfigMap](metav1.NamespacePublic, bootstrapapi.ConfigMapClusterInfo, "get")...)
}
