package doctor

import (
	"context"
	"crypto/x509"
	"errors"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	certutil "k8s.io/client-go/util/cert"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
)

func (e *exam) checkServer(ctx context.Context, f *findings) error {
	client := e.admin
	if client == nil {
		var err error
		if client, err = e.memberClient(ctx); err != nil {
			return err
		}
	}
	isKarmada, err := karmada.Served(ctx, client)
	switch {
	case err != nil && e.admin == nil:
		return err
	case err != nil:
		// Every other check is then unknown, and that must not pass for health.
		f.add(Fail, "check --kubeconfig and --context, and that the API server is running", "the control plane does not answer: %v", err)
	case !isKarmada:
		f.add(Fail, "use the kubeconfig and address of the Karmada API server, not of its host cluster", "the server is not Karmada: it serves no karmada.io API group")
	}
	f.okIfNone("the server is a Karmada control plane")
	return nil
}

func (e *exam) checkClusterAPI(ctx context.Context, f *findings) error {
	err := karmada.ProbeClusterAPI(ctx, e.admin)
	var status apierrors.APIStatus
	switch {
	case errors.Is(err, karmada.ErrNoClusterAPI) || errors.As(err, &status) && status.Status().Code >= http.StatusInternalServerError:
		f.add(Fail, "check karmada-aggregated-apiserver: kubectl get apiservice v1alpha1."+karmada.ClusterGroup, "the Cluster API is unavailable: %v", err)
	case err != nil:
		return err
	}
	f.okIfNone("the Cluster API answers")
	return nil
}

func (e *exam) checkAnonymous(ctx context.Context, f *findings) error {
	_, err := e.anonymousRead(ctx)
	switch {
	case apierrors.IsUnauthorized(err):
		f.add(Fail, "run kube-apiserver with --anonymous-auth=true, or use `karmada-bootstrap join --ca-file`", "anonymous access is off, so members cannot read cluster-info")
		if len(e.CA) > 0 {
			// A member that has the CA does not need it.
			(*f)[0].Status = Warn
		}
	case apierrors.IsForbidden(err):
		f.add(Fail, runInit, "system:anonymous may not get the ConfigMap kube-public/cluster-info")
	case err != nil && !apierrors.IsNotFound(err):
		return err
	}
	f.okIfNone("anyone may read cluster-info")
	return nil
}

func (e *exam) checkClusterInfo(ctx context.Context, f *findings) error {
	configMap, err := e.clusterInfo(ctx)
	if apierrors.IsNotFound(err) {
		f.add(Fail, runInit, "ConfigMap kube-public/cluster-info is missing")
		return nil
	}
	if _, err := e.published(ctx); err != nil {
		return err
	}
	info, err := clusterinfo.FromConfigMap(configMap)
	if errors.Is(err, clusterinfo.ErrCredentials) {
		f.add(Fail, runInit+", and then replace those credentials: anyone could read them", "%v", err)
	} else if err != nil {
		f.add(Fail, runInit, "malformed %v", err)
	}

	// With no certificates there is a finding already.
	certs, _ := certutil.ParseCertsPEM(info.CA)
	expired := slices.DeleteFunc(slices.Clone(certs), func(cert *x509.Certificate) bool { return time.Now().Before(cert.NotAfter) })
	for _, cert := range expired {
		status := Warn
		if len(expired) == len(certs) {
			status = Fail
		}
		f.add(status, runInit+" --ca-file FILE, with the current CA", "the CA %q expired on %s", cert.Subject.CommonName, cert.NotAfter.Format(time.DateOnly))
	}
	if len(e.Pins) > 0 && len(certs) > 0 {
		if _, err := info.PinnedCA(e.Pins); err != nil {
			f.add(Fail, e.newToken(ctx), "%v", err)
		}
	}
	f.okIfNone("cluster-info is well-formed, and publishes %s", info.Server)
	return nil
}
