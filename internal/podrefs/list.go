package podrefs

import (
	"context"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Workload is a pod, or an object that holds a pod template.
type Workload struct {
	Ref    workflow.Ref
	UID    types.UID
	Owners []types.UID
	// Idle is true for one that runs nothing now but may again: scaled to zero, suspended, or a bare template.
	Idle  bool
	Needs []Need
	// claimPrefixes start the names of a StatefulSet's claims, which end in a replica's number.
	claimPrefixes []string
}

// Claims reports whether ref is the claim of one of a StatefulSet's replicas, running or not.
func (w Workload) Claims(ref workflow.Ref) bool {
	return ref.Kind == claimKind && ref.Namespace == w.Ref.Namespace && slices.Contains(w.claimPrefixes, strings.TrimRight(ref.Name, "0123456789"))
}

// List returns the workloads in a namespace, or in all, owners before what they own.
// A workload that will never start a container again is listed with no needs.
func List(ctx context.Context, client kubernetes.Interface, namespace string) ([]Workload, error) {
	l := lister{accounts: map[workflow.Ref]*corev1.ServiceAccount{}, seen: map[workflow.Ref]bool{}}
	for _, list := range []func(context.Context, kubernetes.Interface, string, *lister) error{
		addAll[*corev1.ServiceAccount], addAll[*appsv1.Deployment], addAll[*appsv1.StatefulSet], addAll[*appsv1.DaemonSet], addAll[*batchv1.CronJob],
		addAll[*appsv1.ReplicaSet], addAll[*batchv1.Job], addAll[*corev1.ReplicationController], addAll[*corev1.PodTemplate], addAll[*corev1.Pod],
	} {
		if err := list(ctx, client, namespace, &l); err != nil {
			return nil, err
		}
	}
	return l.found, nil
}

type lister struct {
	accounts map[workflow.Ref]*corev1.ServiceAccount
	seen     map[workflow.Ref]bool
	found    []Workload
}

func addAll[T workflow.Object](ctx context.Context, client kubernetes.Interface, namespace string, l *lister) error {
	return api.List(ctx, client, namespace, metav1.ListOptions{}, func(obj T) { l.add(obj) })
}

func (l *lister) add(obj workflow.Object) {
	ref := api.Ref(obj)
	if l.seen[ref] {
		return
	}
	l.seen[ref] = true
	if account, ok := obj.(*corev1.ServiceAccount); ok {
		l.accounts[ref] = account
		return
	}
	pod, idle := podOf(obj)
	w := Workload{Ref: ref, UID: obj.GetUID(), Owners: Owners(obj), Idle: idle}
	if set, ok := obj.(*appsv1.StatefulSet); ok {
		// A claim template replaces the volume of its name, and needs what an ephemeral volume does.
		for _, template := range set.Spec.VolumeClaimTemplates {
			w.claimPrefixes = append(w.claimPrefixes, template.Name+"-"+set.Name+"-")
			volume := corev1.Volume{Name: template.Name}
			volume.Ephemeral = &corev1.EphemeralVolumeSource{VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: template.Spec}}
			pod.Volumes = append(slices.DeleteFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == template.Name }), volume)
		}
	}
	if pod != nil && obj.GetDeletionTimestamp() == nil {
		w.Needs = needsOf(pod, ref.Namespace, l.accounts)
	}
	l.found = append(l.found, w)
}

// Owners returns the UIDs of the owners of obj.
func Owners(obj metav1.Object) []types.UID {
	var uids []types.UID
	for _, owner := range obj.GetOwnerReferences() {
		uids = append(uids, owner.UID)
	}
	return uids
}

// podOf returns nil for what has finished.
func podOf(obj workflow.Object) (pod *corev1.PodSpec, idle bool) {
	none := func(replicas *int32) bool { return ptr.Deref(replicas, 1) == 0 }
	switch o := obj.(type) {
	case *appsv1.Deployment:
		return &o.Spec.Template.Spec, none(o.Spec.Replicas)
	case *appsv1.StatefulSet:
		return &o.Spec.Template.Spec, none(o.Spec.Replicas)
	case *appsv1.DaemonSet:
		return &o.Spec.Template.Spec, false
	case *batchv1.CronJob:
		return &o.Spec.JobTemplate.Spec.Template.Spec, ptr.Deref(o.Spec.Suspend, false)
	case *appsv1.ReplicaSet:
		// An owned one at zero is a Deployment's history, which would pin every object that it ever used.
		if idle := none(o.Spec.Replicas); !idle || len(o.OwnerReferences) == 0 {
			return &o.Spec.Template.Spec, idle
		}
	case *batchv1.Job:
		if !slices.ContainsFunc(o.Status.Conditions, func(c batchv1.JobCondition) bool {
			return (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed) && c.Status == corev1.ConditionTrue
		}) {
			return &o.Spec.Template.Spec, ptr.Deref(o.Spec.Suspend, false)
		}
	case *corev1.ReplicationController:
		if o.Spec.Template != nil {
			return &o.Spec.Template.Spec, none(o.Spec.Replicas)
		}
	case *corev1.PodTemplate:
		return &o.Template.Spec, true
	case *corev1.Pod:
		if o.Status.Phase != corev1.PodSucceeded && o.Status.Phase != corev1.PodFailed {
			return &o.Spec, false
		}
	}
	return nil, true
}

// Use is one workload's need.
type Use struct {
	Workload workflow.Ref
	Need
}

// Uses returns the needs of the workloads, less those that only repeat an
// owner's: a Deployment stands for its pods. The order must be List's.
func Uses(workloads []Workload) []Use {
	type held struct {
		by         types.UID
		kind, name string
	}
	known := map[held]bool{}
	var uses []Use
	for _, w := range workloads {
		for _, need := range w.Needs {
			if !slices.ContainsFunc(w.Owners, func(owner types.UID) bool { return known[held{owner, need.Kind, need.Name}] }) {
				uses = append(uses, Use{w.Ref, need})
			}
			known[held{w.UID, need.Kind, need.Name}] = true
		}
	}
	return uses
}

// Needed names the object.
func (u Use) Needed() workflow.Ref {
	return refTo(u.Kind, u.Workload.Namespace, u.Name)
}

// Behind names the object without which a needed one ends: a token's account, or a claim's volume.
func Behind(needed workflow.Object) workflow.Ref {
	switch o := needed.(type) {
	case *corev1.Secret:
		if o.Type == corev1.SecretTypeServiceAccountToken {
			return refTo(accountKind, o.Namespace, o.Annotations[corev1.ServiceAccountNameKey])
		}
	case *corev1.PersistentVolumeClaim:
		return refTo("PersistentVolume", "", o.Spec.VolumeName)
	}
	return workflow.Ref{}
}

// Get reads an object that a Use needs. An object outside the core group is taken to exist, since a
// caller confined to a namespace may not read a class, and not every server has ResourceClaims.
func Get(ctx context.Context, client kubernetes.Interface, ref workflow.Ref) (workflow.Object, error) {
	switch ref.Kind {
	case secretKind:
		return api.Get[*corev1.Secret](ctx, client, ref.Namespace, ref.Name)
	case configMapKind:
		return api.Get[*corev1.ConfigMap](ctx, client, ref.Namespace, ref.Name)
	case accountKind:
		return api.Get[*corev1.ServiceAccount](ctx, client, ref.Namespace, ref.Name)
	case claimKind:
		return api.Get[*corev1.PersistentVolumeClaim](ctx, client, ref.Namespace, ref.Name)
	}
	return &metav1.PartialObjectMetadata{}, nil
}
