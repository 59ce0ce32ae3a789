package testutil

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
)

var memberResources = schema.GroupVersionResource{Group: "karmada-bootstrap.karmadabootstrap.github.com", Version: "v1alpha1", Resource: "members"}

// Members are the Member resources in one namespace of a host cluster.
type Members struct {
	dynamic.ResourceInterface
	host      dynamic.Interface
	namespace string
}

// NewMembers installs the chart's CRD unless it is there, and returns the namespace "default".
func NewMembers(t testing.TB, admin *rest.Config) Members {
	t.Helper()
	_, here, _, _ := runtime.Caller(0)
	crd := Must(os.ReadFile(filepath.Join(filepath.Dir(here), "../../charts/karmada-bootstrap/files/members.yaml")))(t)
	m := Members{host: Must(dynamic.NewForConfig(admin))(t)}.In(metav1.NamespaceDefault)
	Check(t, ignoreExists(Create(t, m.host, Unstructured(t, string(crd)))))
	Eventually(t, func() error {
		_, err := m.List(t.Context(), metav1.ListOptions{})
		return err
	})
	return m
}

// In returns those of another namespace.
func (m Members) In(namespace string) Members {
	return Members{m.host.Resource(memberResources).Namespace(namespace), m.host, namespace}
}

// Apply creates a Member, or replaces its spec, which is YAML.
func (m Members) Apply(t testing.TB, name, spec string) {
	t.Helper()
	m.put(t, fmt.Sprintf("{apiVersion: %s, kind: Member, metadata: {name: %s}, spec: %s}", memberResources.GroupVersion(), name, spec), "spec")
}

// SetKubeconfig writes the Secret <name>-kubeconfig as Cluster API does.
func (m Members) SetKubeconfig(t testing.TB, name string, admin *rest.Config) {
	t.Helper()
	m.put(t, fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s-kubeconfig}, stringData: {value: %q}}", name, Kubeconfig(t, admin)), "stringData")
}

func (m Members) put(t testing.TB, text, field string) {
	t.Helper()
	obj := Unstructured(t, text)
	obj.SetNamespace(m.namespace)
	client := resourceFor(m.host, obj)
	Check(t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		live, err := client.Get(t.Context(), obj.GetName(), metav1.GetOptions{})
		if err != nil {
			return Create(t, m.host, obj)
		}
		live.Object[field] = obj.Object[field]
		_, err = client.Update(t.Context(), live, metav1.UpdateOptions{})
		return err
	}))
}

// Status returns a line "type status reason: message" for each condition that is about the Member's present spec.
func (m Members) Status(t testing.TB, name string) string {
	t.Helper()
	obj := Must(m.Get(t.Context(), name, metav1.GetOptions{}))(t)
	conditions, _, _ := unstructured.NestedSlice(obj.Object, "status", "conditions")
	var text strings.Builder
	for _, item := range conditions {
		if c := item.(object); c["observedGeneration"] == obj.GetGeneration() {
			fmt.Fprintf(&text, "%s %s %s: %s\n", c["type"], c["status"], c["reason"], c["message"])
		}
	}
	return text.String()
}

// Await waits until the Status holds all the phrases.
func (m Members) Await(t testing.TB, name string, phrases ...string) {
	t.Helper()
	AwaitText(t, func() (string, error) { return m.Status(t, name), nil }, phrases...)
}
