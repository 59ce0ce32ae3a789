package doctor

import (
	"context"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/route"
)

const (
	useKarmada = "use the kubeconfig and address of the Karmada API server, not of its host cluster"
	notKarmada = "the server is not Karmada: %s"
)

func (c *checker) checkServer(ctx context.Context, f *findings) error {
	// The diagnosis needs time too, and a server that refuses connections is retried until the end.
	asking, cancel := context.WithTimeout(ctx, c.Timeout*4/5)
	defer cancel()
	isKarmada, saw, err := clusters.Identify(asking, c.admin)
	switch {
	case err != nil:
		// Every other check is then unknown, and that must not pass for health.
		c.explainSilence(ctx, f, err)
	case isKarmada:
		f.add(OK, "", "the server is a Karmada control plane")
	default:
		if namespace := agentNamespace(ctx, c.admin); namespace != "" {
			f.failAlone("karmada-bootstrap doctor --member -n "+namespace+"; or, for the control plane, use the kubeconfig of the Karmada API server",
				"this kubeconfig is a member cluster's, not the control plane's: the cluster has %s in the namespace %s", karmada.AgentName, namespace)
		} else {
			f.add(Fail, useKarmada+"; on a member, use karmada-bootstrap doctor --member", notKarmada, saw)
		}
	}
	return nil
}

// explainSilence says why the admin's own request failed.
func (c *checker) explainSilence(ctx context.Context, f *findings, err error) {
	config := withFiles(c.Admin)
	if cert := clientCertificate(config); isRefusal(err) && cert != nil && time.Now().After(cert.NotAfter) {
		f.failAlone("get a new kubeconfig from the installer's Secret, or renew its certificate", "the kubeconfig's certificate, for %q, %s", cert.Subject.CommonName, ending(cert.NotAfter))
		return
	}
	if apierrors.IsUnauthorized(err) {
		f.failAlone("check --kubeconfig and --context, and get new credentials", "the server rejects the kubeconfig's credentials: they are another cluster's, or have expired, or are from a CA that it no longer accepts")
		return
	}
	r := route.Route{Endpoint: config.Host, ServerName: config.ServerName, Proxy: config.Proxy, Connections: 1}
	takenForAnonymous := apierrors.IsForbidden(err) && strings.Contains(err.Error(), "system:anonymous")
	for _, p := range r.Try(ctx).Problems(config.CAData) {
		switch {
		case is(route.ErrUntrusted)(p):
			p.Advice = "check --kubeconfig and --context; if the CA was rotated, get a new kubeconfig"
		case is(route.ErrNoClientCertificate)(p) && !takenForAnonymous,
			is(route.ErrUnreachable)(p), config.Insecure && !is(route.ErrProxy)(p):
			continue
		}
		f.add(Fail, p.Advice, "the kubeconfig's server cannot be used: %s", p.Cause)
		return
	}
	f.add(Fail, "check --kubeconfig and --context, and that the API server is running", "the control plane does not answer: %v", err)
}

// agentNamespace returns where a cluster has karmada-agent, or nothing if it has none or will not say.
func agentNamespace(ctx context.Context, client kubernetes.Interface) string {
	opts := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, karmada.AgentName).String()}
	if list, err := client.AppsV1().Deployments(metav1.NamespaceAll).List(ctx, opts); err == nil && len(list.Items) > 0 {
		return list.Items[0].Namespace
	}
	return ""
}

func (c *checker) checkMembersServer(ctx context.Context, f *findings) error {
	client, err := c.withToken(ctx)
	if err != nil {
		return err
	}
	isKarmada, saw, err := clusters.Identify(ctx, client)
	if apierrors.IsForbidden(err) && strings.Contains(err.Error(), clusters.NodesPermission.Resource) {
		f.add(OK, "", "the server has Karmada's API groups; a token may not see whether it has Nodes")
		return nil
	}
	if err != nil {
		return err
	}
	if !isKarmada {
		f.add(Fail, useKarmada, notKarmada, saw)
	}
	f.okIfNone("the server is a Karmada control plane")
	return nil
}
