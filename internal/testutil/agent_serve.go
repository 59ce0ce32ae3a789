package testutil

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/utils/ptr"
)

// serve leads, reports and executes Works. Like karmada-agent, it does nothing
// until it leads, exits when it can lead no longer, and outlives any other failure.
func (a *standIn) serve(ctx context.Context) error {
	for leads, again := false, true; again; again = sleep(ctx, 200*time.Millisecond) {
		var err error
		if a.flags["leader-elect"] != "false" {
			err = a.hold(ctx, cmp.Or(a.flags["leader-elect-resource-namespace"], "karmada-system"), "karmada-agent-"+a.name)
		}
		if err != nil && leads {
			return fmt.Errorf("leader election lost: %w", err)
		}
		leads = err == nil
		if leads {
			_ = errors.Join(a.reportReady(ctx), a.hold(ctx, "karmada-cluster", a.name), a.execute(ctx))
		}
	}
	return ctx.Err()
}

// hold takes or renews a Lease. It does not wait for the last holder's time to run out.
func (a *standIn) hold(ctx context.Context, namespace, name string) error {
	leases, now := a.controlPlane.CoordinationV1().Leases(namespace), metav1.NowMicro()
	spec := coordinationv1.LeaseSpec{HolderIdentity: &a.holder, AcquireTime: &now, RenewTime: &now, LeaseDurationSeconds: ptr.To[int32](15)}
	lease, err := leases.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}, metav1.CreateOptions{})
	} else if err == nil {
		if lease.Spec.HolderIdentity != nil && *lease.Spec.HolderIdentity == a.holder {
			spec.AcquireTime = lease.Spec.AcquireTime
		}
		lease.Spec = spec
		_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	return err
}

func (a *standIn) reportReady(ctx context.Context) error {
	cluster, err := a.karmadasAPI.Resource(Clusters).Get(ctx, a.name, metav1.GetOptions{})
	if err != nil || IsReady(cluster) {
		return err
	}
	cluster.Object["status"] = object{"conditions": []any{object{
		"type": "Ready", "status": "True", "reason": "ClusterReady", "message": "healthy", "lastTransitionTime": time.Now().UTC().Format(time.RFC3339),
	}}}
	_, err = a.karmadasAPI.Resource(Clusters).UpdateStatus(ctx, cluster, metav1.UpdateOptions{})
	return err
}

// IsReady reports whether a Cluster's Ready condition is true.
func IsReady(cluster *unstructured.Unstructured) bool {
	conditions, _, _ := unstructured.NestedSlice(cluster.Object, "status", "conditions")
	for _, item := range conditions {
		if condition := item.(object); condition["type"] == "Ready" {
			return condition["status"] == "True"
		}
	}
	return false
}

// execute creates each Work's objects on the member, and deletes them before it lets the Work go.
func (a *standIn) execute(ctx context.Context) error {
	works := a.karmadasAPI.Resource(Works).Namespace("karmada-es-" + a.name)
	list, err := works.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var errs []error
	for _, work := range list.Items {
		manifests, _, _ := unstructured.NestedSlice(work.Object, "spec", "workload", "manifests")
		var err error
		for _, manifest := range manifests {
			err = errors.Join(err, a.sync(ctx, &work, &unstructured.Unstructured{Object: manifest.(object)}))
		}
		if err == nil && work.GetDeletionTimestamp() != nil {
			work.SetFinalizers(nil)
			_, err = works.Update(ctx, &work, metav1.UpdateOptions{})
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// sync does for one object what its Work asks. Like karmada-agent, it deletes only
// what has Karmada's label, and never finishes preserving an object that lacks it.
func (a *standIn) sync(ctx context.Context, work, obj *unstructured.Unstructured) error {
	const managedLabel = "karmada.io/managed"
	client := resourceFor(a.workloads, obj)
	if work.GetDeletionTimestamp() == nil {
		obj.SetLabels(map[string]string{managedLabel: "true"})
		_, err := client.Create(ctx, obj, metav1.CreateOptions{})
		return ignoreExists(err)
	}
	live, err := client.Get(ctx, obj.GetName(), metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	managed := err == nil && live.GetLabels()[managedLabel] == "true"
	preserve, _, _ := unstructured.NestedBool(work.Object, "spec", "preserveResourcesOnDeletion")
	switch {
	case preserve && !managed:
		return errors.New("the object to preserve is missing, or not Karmada's")
	case preserve:
		unstructured.RemoveNestedField(live.Object, "metadata", "labels", managedLabel)
		_, err = client.Update(ctx, live, metav1.UpdateOptions{})
		return err
	case managed:
		return client.Delete(ctx, obj.GetName(), metav1.DeleteOptions{})
	}
	return nil
}

// CreateWork makes the Work that Karmada would to propagate the ConfigMap default/name to a cluster.
func CreateWork(t testing.TB, controlPlane dynamic.Interface, cluster, name string) {
	t.Helper()
	work := Unstructured(t, fmt.Sprintf(`
apiVersion: work.karmada.io/v1alpha1
kind: Work
metadata: {name: %[1]s, finalizers: [karmada.io/execution-controller]}
spec: {workload: {manifests: [{apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: %[1]s}}]}}
`, name))
	Must(controlPlane.Resource(Works).Namespace("karmada-es-"+cluster).Create(t.Context(), work, metav1.CreateOptions{}))(t)
}
