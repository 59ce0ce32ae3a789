package manifests_test

import (
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/manifests"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const claimSpec = "accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}"

func claim(name, more string) string {
	return "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: " + name + "}, spec: {" + claimSpec + more + "}}"
}

// statefulSet is scaled to zero. Its claim template replaces the volume of the same name.
func statefulSet(name string) string {
	return strings.NewReplacer("Deployment", "StatefulSet", "spec: {selector",
		"spec: {replicas: 0, volumeClaimTemplates: [{metadata: {name: data}, spec: {storageClassName: fast, "+claimSpec+"}}], selector",
	).Replace(workload(name, "volumes: [{name: data, persistentVolumeClaim: {claimName: placeholder}}]"))
}

func TestWhatASurvivingWorkloadNamesSurvives(t *testing.T) {
	cp := tu.Shared(t)
	const (
		mounts   = "volumes: [{name: v, persistentVolumeClaim: {claimName: x}}]"
		volume   = "{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /disk}}}"
		storage  = "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: fast}, provisioner: a.example}"
		requests = "{devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu}}]}}"
	)
	for _, c := range []struct{ namespace, ours, theirs, want string }{
		{"claim", claim("x", ""), workload("user", mounts), `PersistentVolumeClaim claim/x is in use by Deployment claim/user (volume "v")`},
		{"volume", volume, workload("user", mounts) + "\n---\n" + claim("x", ", volumeName: disk"), `disk is in use by Deployment volume/user (volume "v", through its PersistentVolumeClaim x)`},
		{"scaled", claim("data-db-2", ""), statefulSet("db"), "scaled/data-db-2 is in use by StatefulSet scaled/db"},
		{"storage", storage, statefulSet("db"), "StorageClass fast is in use by StatefulSet storage/db"},
		{"priority", "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: x}, value: 1}", workload("user", "priorityClassName: x"), "PriorityClass x is in use by Deployment priority/user"},
		{"runtime", "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: x}, handler: x}", workload("user", "runtimeClassName: x"), "RuntimeClass x is in use by Deployment runtime/user"},
		{"device", "{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: x}, spec: " + requests + "}", workload("user", "resourceClaims: [{name: a, resourceClaimName: x}]"), "device/x is in use"},
		{"devices", "{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: x}, spec: {spec: " + requests + "}}", workload("user", "resourceClaims: [{name: a, resourceClaimTemplateName: x}]"), "devices/x is in use"},
	} {
		t.Run(c.namespace, func(t *testing.T) {
			ctx, opts := t.Context(), manifests.Options{Namespace: c.namespace}
			if _, err := cp.Client.Discovery().ServerResourcesForGroupVersion(read(t, c.ours)[0].Object.GetAPIVersion()); err != nil {
				t.Log("this version of Kubernetes lacks the kind:", err)
				return
			}
			ours, theirs := task(t, cp, c.ours, opts), task(t, cp, c.theirs, opts)
			tu.Must(workflow.Run(ctx, cp.Client, append(ours, theirs...)))(t)
			_, err := workflow.Remove(ctx, cp.Client, ours)
			tu.Fails(t, err, c.want)
			// A run would create a deleted object, and refuse one that is being deleted.
			tu.Equal(t, tu.Must(workflow.Run(ctx, cp.Client, ours))(t).Changed(), false)
			tu.Contains(t, tu.Must(doctor.Workloads(ctx, cp.Client, c.namespace))(t).String(), "has what it needs")

			// A user that goes too holds nothing back.
			tu.Omits(t, tu.Must(workflow.Remove(ctx, cp.Client, task(t, cp, c.ours+"\n---\n"+c.theirs, opts)))(t).String(), "kept")
		})
	}

	opts := manifests.Options{Namespace: "unused"}
	unused := task(t, cp, claim("placeholder", "")+"\n---\n"+claim("data-db-backup", ""), opts)
	tu.Must(workflow.Run(t.Context(), cp.Client, append(task(t, cp, statefulSet("db")+"\n---\n"+workload("user", mounts), opts), unused...)))(t)
	tu.Equal(t, strings.Count(tu.Must(workflow.Remove(t.Context(), cp.Client, unused))(t).String(), " deleted"), 2)
	tu.Contains(t, tu.Must(doctor.Workloads(t.Context(), cp.Client, "unused"))(t).String(), "PersistentVolumeClaim unused/x is gone")
}

const sharedAccount = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: shared}}"

func set(t *testing.T, cp *tu.ControlPlane, name, text string) []workflow.Task {
	return []workflow.Task{manifests.Task(name, cp.Dynamic, read(t, text), manifests.Options{Namespace: "default", Force: true})}
}

func TestAnObjectGoesWithTheLastSetThatDeclaresIt(t *testing.T) {
	tu.Versioned(t)
	cp, ctx := tu.Shared(t), t.Context()
	first, second := set(t, cp, "first", sharedAccount+"\n---\n"+two), set(t, cp, "second", sharedAccount)
	tu.Must(workflow.Run(ctx, cp.Client, append(first, second...)))(t)
	tu.Equal(t, tu.Must(workflow.Run(ctx, cp.Client, append(first, second...)))(t).Changed(), false)

	// After a dry run, the first set still declares the account.
	tu.Must(workflow.Remove(ctx, cp.Client, first, workflow.DryRun()))(t)
	tu.Contains(t, tu.Must(workflow.Remove(ctx, cp.Client, second, workflow.DryRun()))(t).String(), `shared kept (the set "first" declares it)`)
	tu.Contains(t, tu.Must(workflow.Remove(ctx, cp.Client, first, workflow.DryRun(), workflow.All()))(t).String(), "shared deleted")

	tu.Contains(t, tu.Must(workflow.Remove(ctx, cp.Client, first))(t).String(), "two deleted", `shared kept (the set "second" declares it)`)
	tu.Equal(t, tu.Must(workflow.Remove(ctx, cp.Client, first))(t).Changed(), false)
	cp.Kubectl(t, "", "get", "serviceaccount", "shared")
	tu.Contains(t, tu.Must(workflow.Remove(ctx, cp.Client, second))(t).String(), "shared deleted")
}

func TestAnotherOwnersSetHoldsAnObjectUntilItIsRemoved(t *testing.T) {
	cp, fake, ctx := tu.Shared(t), bootstraptest.New(), t.Context()
	for client, tasks := range map[kubernetes.Interface][]workflow.Task{cp.Client: set(t, cp, "app", sharedAccount), fake: inMemory(t, fake, sharedAccount)} {
		remove := func(owner string) string {
			return tu.Must(workflow.Remove(ctx, client, tasks, workflow.Owner(owner)))(t).String()
		}
		tu.Must(workflow.Run(ctx, client, tasks, workflow.Owner("maker")))(t)
		tu.Must(workflow.Run(ctx, client, tasks, workflow.Owner("guest")))(t)
		tu.Contains(t, remove("maker"), `kept (the set "app@guest" declares it)`)
		tu.Contains(t, remove("guest"), `kept (it belongs to "maker")`)
		tu.Contains(t, remove("maker"), "deleted")
	}
}

func TestAFieldStaysWhileAnotherSetDeclaresIt(t *testing.T) {
	cp := tu.Shared(t)
	cp.Create(t, tu.Named("ConfigMap", "default", "theirs"))
	for _, name := range []string{"ours", "theirs"} {
		declare := func(setName, keys string) []workflow.Task {
			return set(t, cp, setName, "{apiVersion: v1, kind: ConfigMap, metadata: {name: "+name+"}, data: {"+keys+"}}")
		}
		for _, tasks := range [][]workflow.Task{declare("first", "a: one, b: two"), declare("second", "c: three"), declare("second", "b: two, c: three"), declare("first", "a: one")} {
			tu.Must(workflow.Run(t.Context(), cp.Client, tasks))(t)
		}
		tu.Must(workflow.Remove(t.Context(), cp.Client, declare("first", "a: one")))(t)
		tu.Equal(t, cp.Kubectl(t, "", "get", "configmap", name, "-o", "jsonpath={.data}"), `{"a":"one","b":"two","c":"three"}`)
	}
}

func TestTheSetsOfEarlierReleasesAreKnown(t *testing.T) {
	cp := tu.Shared(t)
	// This is the request that those releases sent.
	const stored = "---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: shared, labels: {karmada-bootstrap/managed: 'true'}}}"
	cp.Kubectl(t, stored, "apply", "--server-side", "--field-manager=karmada-bootstrap/old", "-f", "-")
	tu.Equal(t, tu.Must(workflow.Run(t.Context(), cp.Client, set(t, cp, "old", sharedAccount)))(t).Changed(), false)
	tu.Contains(t, tu.Must(workflow.Remove(t.Context(), cp.Client, set(t, cp, "new", sharedAccount)))(t).String(), `kept (the set "old" declares it)`)
	tu.Contains(t, tu.Must(workflow.Remove(t.Context(), cp.Client, set(t, cp, "old", sharedAccount)))(t).String(), "deleted")
}
