package testutil

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

var shared *ControlPlane

// Main is the TestMain of a package that uses Shared or Build.
func Main(m *testing.M) {
	code := m.Run()
	if shared != nil {
		shared.Stop()
	}
	_ = os.RemoveAll(buildDir)
	os.Exit(code)
}

// Shared returns the package's one control plane, made bare again. That takes
// milliseconds where Start takes seconds, but the test must not be parallel.
func Shared(t testing.TB) *ControlPlane {
	t.Helper()
	Slow(t)
	if shared == nil || shared.controllers == nil || shared.died() != nil {
		if shared != nil {
			shared.Stop()
		}
		// The namespace controller could go on emptying a namespace that Reset has ended and the next test has made anew.
		shared = &ControlPlane{opts: Options{Controllers: strings.TrimPrefix(OperatorControllers, "namespace,")}}
		shared.start(t)
	}
	shared.reportDeath(t)
	shared.Reset(t)
	return shared
}

// resources are all those that the library writes, policies first since they can refuse the rest.
var resources = []schema.GroupVersionResource{
	{Group: "admissionregistration.k8s.io", Version: "v1", Resource: "validatingadmissionpolicybindings"},
	{Group: "admissionregistration.k8s.io", Version: "v1", Resource: "validatingadmissionpolicies"},
	{Version: "v1", Resource: "secrets"},
	{Version: "v1", Resource: "configmaps"},
	{Version: "v1", Resource: "serviceaccounts"},
	rbacv1.SchemeGroupVersion.WithResource("rolebindings"),
	rbacv1.SchemeGroupVersion.WithResource("clusterrolebindings"),
	rbacv1.SchemeGroupVersion.WithResource("roles"),
	rbacv1.SchemeGroupVersion.WithResource("clusterroles"),
	{Group: "certificates.k8s.io", Version: "v1", Resource: "certificatesigningrequests"},
	{Version: "v1", Resource: "namespaces"},
}

// each visits the objects that a bare control plane does not have.
func (cp *ControlPlane) each(t testing.TB, visit func(schema.GroupVersionResource, *unstructured.Unstructured)) {
	t.Helper()
	for _, resource := range resources {
		list := Must(cp.Dynamic.Resource(resource).List(t.Context(), metav1.ListOptions{}))(t)
		// Karmada's roles go before ours. The aggregation controller would otherwise write to them, and so create them again.
		for i, obj := range slices.Backward(list.Items) {
			name := obj.GetName()
			// Karmada's installers give their user roles the label of the built-in ones.
			builtIn := obj.GetLabels()["kubernetes.io/bootstrapping"] != "" && !strings.HasPrefix(name, "karmada-") ||
				resource.Resource == "namespaces" && (name == "default" || strings.HasPrefix(name, "kube-")) ||
				name == "extension-apiserver-authentication" || name == "kube-apiserver-legacy-service-account-token-tracking"
			if !builtIn {
				visit(resource, &list.Items[i])
			}
		}
	}
}

// Reset deletes every object of the kinds that the library writes, and every Cluster.
func (cp *ControlPlane) Reset(t testing.TB) {
	t.Helper()
	ctx := t.Context()
	// A policy that a test has deleted itself may still be in force, too.
	policies := []string{"karmada-bootstrap-confine-generator", "karmada-bootstrap-guard-generator", "karmada-bootstrap-restrict-agents"}
	var aggregated []string
	cp.each(t, func(resource schema.GroupVersionResource, obj *unstructured.Unstructured) {
		client := cp.Dynamic.Resource(resource).Namespace(obj.GetNamespace())
		if len(obj.GetFinalizers()) > 0 {
			Must(client.Patch(ctx, obj.GetName(), types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{}))(t)
		}
		if err := client.Delete(ctx, obj.GetName(), metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
			Check(t, err)
		}
		switch resource.Resource {
		case "namespaces":
			cp.FinalizeNamespace(t, obj.GetName())
		case "validatingadmissionpolicies":
			policies = append(policies, obj.GetName())
		case "clusterroles":
			if obj.Object["aggregationRule"] != nil {
				aggregated = append(aggregated, obj.GetName())
			}
		}
	})
	if !cp.opts.NotKarmada {
		Check(t, cp.Dynamic.Resource(Clusters).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	}
	for _, name := range policies {
		Eventually(t, func() error {
			probe := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name + "-probe"}}
			_, err := cp.Client.RbacV1().ClusterRoles().Create(ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			return err
		})
	}
	// A write of the aggregation controller that was already on its way creates a role again.
	for _, name := range aggregated {
		_ = cp.Client.RbacV1().ClusterRoles().Delete(ctx, name, metav1.DeleteOptions{})
	}
}

// FinalizeNamespace ends a terminating namespace now, where its controller would take five seconds.
func (cp *ControlPlane) FinalizeNamespace(t testing.TB, name string) {
	t.Helper()
	Eventually(t, func() error { return cp.finalize(t.Context(), name) })
}

func (cp *ControlPlane) finalize(ctx context.Context, name string) error {
	namespaces := cp.Client.CoreV1().Namespaces()
	ns, err := namespaces.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && ns.DeletionTimestamp == nil {
		return nil
	}
	if err == nil {
		ns.Spec.Finalizers = nil
		_, err = namespaces.Finalize(ctx, ns, metav1.UpdateOptions{})
	}
	return errors.Join(err, errors.New("namespace "+name+" is still there"))
}

// Snapshot returns what has been put on the control plane, by resource,
// namespace and name, without what differs from one server to the next.
func (cp *ControlPlane) Snapshot(t testing.TB) map[string]*unstructured.Unstructured {
	t.Helper()
	objs := map[string]*unstructured.Unstructured{}
	cp.each(t, func(resource schema.GroupVersionResource, obj *unstructured.Unstructured) {
		for _, field := range []string{"uid", "resourceVersion", "creationTimestamp", "managedFields", "generation"} {
			unstructured.RemoveNestedField(obj.Object, "metadata", field)
		}
		unstructured.RemoveNestedField(obj.Object, "status")
		objs[resource.Resource+"/"+obj.GetNamespace()+"/"+obj.GetName()] = obj
	})
	return objs
}
