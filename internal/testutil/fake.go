package testutil

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"
)

// Fake is a fake clientset that, like a real server, checks resource versions,
// preconditions, namespaces and immutable fields, converts StringData, fills in
// subjects' groups and honours dry runs.
type Fake struct {
	*fake.Clientset
	// Context, once done, fails every request. A reactor cannot see a request's own.
	Context context.Context //nolint:containedctx // As above.

	mu      sync.Mutex
	version int
}

// NewFake returns the quicker of the two fakes.
func NewFake() *Fake { return strict(fake.NewSimpleClientset()) }

// Backend is a fake or a real server, with a count of the requests made to it.
type Backend struct {
	Client kubernetes.Interface
	// Take returns the requests since the last call.
	Take func() Requests
}

// OnEachBackend runs test on both fakes and on the shared control plane.
func OnEachBackend(t *testing.T, test func(*testing.T, Backend)) {
	for name, f := range map[string]*Fake{"simple fake": NewFake(), "managed fake": strict(fake.NewClientset())} {
		t.Run(name, func(t *testing.T) { test(t, Backend{f, f.Take}) })
	}
	t.Run("real", func(t *testing.T) {
		var traffic Traffic
		test(t, Backend{traffic.Client(t, Shared(t).Admin()), traffic.Take})
	})
}

// Take returns the requests since the last call.
func (f *Fake) Take() Requests {
	var lines Requests
	for _, action := range f.Actions() {
		lines = append(lines, action.GetVerb()+" "+action.GetResource().Resource)
	}
	f.ClearActions()
	return lines
}

func strict(client *fake.Clientset) *Fake {
	f := &Fake{Clientset: client, Context: context.Background()}
	for _, name := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic} {
		_ = client.Tracker().Add(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	client.PrependReactor("*", "*", func(action k8stesting.Action) (bool, runtime.Object, error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		if err := f.Context.Err(); err != nil {
			return true, nil, err
		}
		var (
			obj    runtime.Object
			dryRun []string
			err    error
		)
		switch a := action.(type) {
		case k8stesting.CreateActionImpl:
			obj, dryRun, err = a.Object, a.CreateOptions.DryRun, f.admitCreate(a)
		case k8stesting.UpdateActionImpl:
			obj, dryRun, err = a.Object, a.UpdateOptions.DryRun, f.admitUpdate(a)
		case k8stesting.DeleteActionImpl:
			dryRun, err = a.DeleteOptions.DryRun, f.admitDelete(a)
		}
		if err != nil {
			return true, nil, err
		}
		if len(dryRun) > 0 {
			return true, obj, nil
		}
		return k8stesting.ObjectReaction(f.Tracker())(action)
	})
	return f
}

func (f *Fake) admitCreate(a k8stesting.CreateActionImpl) error {
	obj := a.Object.(metav1.Object)
	if obj.GetResourceVersion() != "" {
		return apierrors.NewBadRequest("resourceVersion should not be set on objects to be created")
	}
	switch a.Resource.Resource {
	case "configmaps", "secrets", "serviceaccounts", "roles", "rolebindings":
		if a.Namespace == "" {
			return apierrors.NewMethodNotSupported(a.Resource.GroupResource(), "create")
		}
		if _, err := f.Tracker().Get(corev1.SchemeGroupVersion.WithResource("namespaces"), "", a.Namespace); err != nil {
			return err
		}
	}
	f.store(a.Object)
	obj.SetUID(types.UID("uid-" + obj.GetResourceVersion()))
	return nil
}

func (f *Fake) admitUpdate(a k8stesting.UpdateActionImpl) error {
	obj := a.Object.(metav1.Object)
	old, err := f.Tracker().Get(a.Resource, a.Namespace, obj.GetName())
	if err != nil {
		return err
	}
	if version := obj.GetResourceVersion(); version != "" && version != old.(metav1.Object).GetResourceVersion() {
		return conflict(a.Resource, obj.GetName())
	}
	f.store(a.Object)
	if immutablePart(old, old) != immutablePart(old, a.Object) {
		return apierrors.NewInvalid(schema.GroupKind{Kind: fmt.Sprintf("%T", old)}, obj.GetName(), field.ErrorList{field.Forbidden(nil, "field is immutable")})
	}
	return nil
}

func (f *Fake) admitDelete(a k8stesting.DeleteActionImpl) error {
	old, err := f.Tracker().Get(a.Resource, a.Namespace, a.Name)
	want := a.DeleteOptions.Preconditions
	if err != nil || want == nil {
		return err
	}
	live := old.(metav1.Object)
	if want.UID != nil && *want.UID != live.GetUID() || want.ResourceVersion != nil && *want.ResourceVersion != live.GetResourceVersion() {
		return conflict(a.Resource, a.Name)
	}
	return nil
}

func conflict(resource schema.GroupVersionResource, name string) error {
	return apierrors.NewConflict(resource.GroupResource(), name, errors.New("the object has been modified"))
}

// store does to an object what a server does on every write.
func (f *Fake) store(obj runtime.Object) {
	f.version++
	obj.(metav1.Object).SetResourceVersion(strconv.Itoa(f.version))
	var subjects []rbacv1.Subject
	switch o := obj.(type) {
	case *rbacv1.RoleBinding:
		subjects = o.Subjects
	case *rbacv1.ClusterRoleBinding:
		subjects = o.Subjects
	case *corev1.Secret:
		if o.Data == nil {
			o.Data = map[string][]byte{}
		}
		for key, value := range o.StringData {
			o.Data[key] = []byte(value)
		}
		o.StringData = nil
	}
	for i := range subjects {
		if subjects[i].Kind != rbacv1.ServiceAccountKind {
			subjects[i].APIGroup = rbacv1.GroupName
		}
	}
}

// immutablePart prints the fields of obj that may not differ from old's.
func immutablePart(old, obj runtime.Object) string {
	switch o := obj.(type) {
	case *rbacv1.RoleBinding:
		return fmt.Sprint(o.RoleRef)
	case *rbacv1.ClusterRoleBinding:
		return fmt.Sprint(o.RoleRef)
	case *corev1.ConfigMap:
		if frozen := old.(*corev1.ConfigMap).Immutable; frozen != nil && *frozen {
			return fmt.Sprint(o.Data, o.BinaryData)
		}
	case *corev1.Secret:
		if frozen := old.(*corev1.Secret).Immutable; frozen != nil && *frozen {
			return fmt.Sprint(o.Type, o.Data)
		}
		return string(o.Type)
	}
	return ""
}
