package testutil

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"
)

// The two of Karmada's resources that a test control plane serves, without schemas.
var (
	Clusters = schema.GroupVersionResource{Group: "cluster.karmada.io", Version: "v1alpha1", Resource: "clusters"}
	Works    = schema.GroupVersionResource{Group: "work.karmada.io", Version: "v1alpha1", Resource: "works"}
)

func (cp *ControlPlane) installKarmadaCRDs(t testing.TB) {
	cp.InstallCRD(t, Clusters, "Cluster", "Cluster")
	cp.InstallCRD(t, Works, "Work", "Namespaced")
}

// InstallCRD serves a resource with no schema and a status subresource, unless its CRD exists.
func (cp *ControlPlane) InstallCRD(t testing.TB, resource schema.GroupVersionResource, kind, scope string) {
	t.Helper()
	crd := Unstructured(t, fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[1]s.%[2]s}
spec:
  group: %[2]s
  scope: %[3]s
  names: {plural: %[1]s, kind: %[4]s}
  versions:
  - {name: %[5]s, served: true, storage: true, subresources: {status: {}},
     schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`, resource.Resource, resource.Group, scope, kind, resource.Version))
	Check(t, ignoreExists(Create(t, cp.Dynamic, crd)))
	Eventually(t, func() error {
		groups, err := cp.Client.Discovery().RESTClient().Get().AbsPath("/apis").DoRaw(t.Context())
		if err == nil && !strings.Contains(string(groups), resource.Group) {
			return fmt.Errorf("%s is not in discovery", resource.Group)
		}
		_, err = cp.Dynamic.Resource(resource).List(t.Context(), metav1.ListOptions{})
		return err
	})
}

// Unstructured reads one object from YAML.
func Unstructured(t testing.TB, text string) *unstructured.Unstructured {
	t.Helper()
	obj := &unstructured.Unstructured{}
	Check(t, obj.UnmarshalJSON(Must(yaml.YAMLToJSON([]byte(text)))(t)))
	return obj
}

// CreateCluster makes the Cluster that a running agent would.
func (cp *ControlPlane) CreateCluster(t testing.TB, name string) {
	t.Helper()
	cluster := Unstructured(t, `{apiVersion: cluster.karmada.io/v1alpha1, kind: Cluster, metadata: {name: `+name+`}, spec: {syncMode: Pull}}`)
	Must(cp.Dynamic.Resource(Clusters).Create(t.Context(), cluster, metav1.CreateOptions{}))(t)
}

// StartApprover stands in for Karmada's agentcsrapproving controller until the
// end of the test. Like that one, it does not look again at a CSR whose review was denied.
func (cp *ControlPlane) StartApprover(t testing.TB) {
	cp.OnCSR(t, func(ctx context.Context, csr *certificatesv1.CertificateSigningRequest) {
		block, _ := pem.Decode(csr.Spec.Request)
		request, err := x509.ParseCertificateRequest(block.Bytes)
		if err != nil || !agentShaped(csr, request) {
			return
		}
		self := csr.Spec.Username == request.Subject.CommonName && cp.mayCreate(ctx, csr, "selfclusteragent")
		if self || cp.mayCreate(ctx, csr, "clusteragent") {
			cp.Decide(ctx, csr, certificatesv1.CertificateApproved, "auto-approved")
		}
	})
}

// OnCSR calls handle for each new CSR until the end of the test.
func (cp *ControlPlane) OnCSR(t testing.TB, handle func(context.Context, *certificatesv1.CertificateSigningRequest)) {
	ctx := t.Context()
	// Version "0" starts from the server's cache, which this etcd cannot prove fresh.
	watcher := Must(cp.Client.CertificatesV1().CertificateSigningRequests().Watch(ctx, metav1.ListOptions{ResourceVersion: "0"}))(t)
	var running sync.WaitGroup
	running.Go(func() {
		for event := range watcher.ResultChan() {
			if csr, ok := event.Object.(*certificatesv1.CertificateSigningRequest); ok && event.Type == "ADDED" && len(csr.Status.Conditions) == 0 {
				handle(ctx, csr)
			}
		}
	})
	t.Cleanup(func() {
		watcher.Stop()
		running.Wait()
	})
}

// Decide approves or denies a CSR, unless it is gone.
func (cp *ControlPlane) Decide(ctx context.Context, csr *certificatesv1.CertificateSigningRequest, verdict certificatesv1.RequestConditionType, message string) {
	csr.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: verdict, Status: corev1.ConditionTrue, Reason: "Test", Message: message}}
	_, _ = cp.Client.CertificatesV1().CertificateSigningRequests().UpdateApproval(ctx, csr.Name, csr, metav1.UpdateOptions{})
}

func agentShaped(csr *certificatesv1.CertificateSigningRequest, request *x509.CertificateRequest) bool {
	usages := slices.DeleteFunc(slices.Sorted(slices.Values(csr.Spec.Usages)), func(u certificatesv1.KeyUsage) bool { return u == "key encipherment" })
	return csr.Spec.SignerName == "kubernetes.io/kube-apiserver-client" &&
		slices.Equal(request.Subject.Organization, []string{"system:karmada:agents"}) &&
		strings.HasPrefix(request.Subject.CommonName, "system:karmada:agent:") &&
		len(request.DNSNames)+len(request.IPAddresses)+len(request.EmailAddresses)+len(request.URIs) == 0 &&
		slices.Equal(usages, []certificatesv1.KeyUsage{"client auth", "digital signature"})
}

func (cp *ControlPlane) mayCreate(ctx context.Context, csr *certificatesv1.CertificateSigningRequest, subresource string) bool {
	review, err := cp.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: csr.Spec.Username, Groups: csr.Spec.Groups,
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "create", Group: "certificates.k8s.io", Resource: "certificatesigningrequests", Subresource: subresource},
	}}, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed
}
