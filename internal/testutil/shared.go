package testutil

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// pool holds the idle control planes of one set of Options.
type pool struct {
	started chan *ControlPlane
	// fresh has an element for each control plane that was started. A start is the last resort, since it costs seconds of CPU.
	fresh chan struct{}
}

const poolSize = 2

var (
	poolsMu sync.Mutex
	pools   = map[string]pool{}
	// leases maps a set of Options and a test's name to the control plane that the test holds.
	leases sync.Map
)

// Main is the TestMain of a package that uses Shared or Build.
func Main(m *testing.M) {
	code := m.Run()
	for _, p := range pools {
		for len(p.started) > 0 {
			(<-p.started).Stop()
		}
	}
	_ = os.RemoveAll(buildDir)
	os.Exit(code)
}

// Shared leases a bare control plane until the end of the test. That takes
// milliseconds where Start takes seconds. A test that holds a lease, and its
// subtests, get the same control plane again, made bare.
func Shared(t testing.TB) *ControlPlane {
	t.Helper()
	return SharedWith(t, Options{})
}

// SharedWith is Shared for other options. The next test inherits CRDs, a changed PKI and changes to built-in objects.
func SharedWith(t testing.TB, opts Options) *ControlPlane {
	t.Helper()
	Slow(t)
	// The namespace controller could go on emptying a namespace that Reset has ended and the next test has made anew.
	opts.Controllers = cmp.Or(opts.Controllers, strings.TrimPrefix(OperatorControllers, "namespace,"))
	cp := lease(t, fmt.Sprint(opts))
	flags := cp.opts.APIServerFlags
	cp.opts = opts
	switch {
	case cp.base == 0 || cp.died() != nil:
		cp.Stop()
		*cp = ControlPlane{opts: opts}
		cp.start(t)
	case !slices.Equal(flags, opts.APIServerFlags):
		cp.RestartAPIServer(t, opts.APIServerFlags...)
	}
	cp.reportDeath(t)
	cp.Reset(t)
	if opts.NoControllers {
		cp.StopControllers()
	} else if cp.running != opts.Controllers {
		cp.ResumeControllers(t)
	}
	return cp
}

func lease(t testing.TB, key string) *ControlPlane {
	if cp, held := inherited(&leases, key, t); held {
		return cp.(*ControlPlane)
	}
	poolsMu.Lock()
	p, found := pools[key]
	if !found {
		p = pool{make(chan *ControlPlane, poolSize), make(chan struct{}, poolSize)}
		pools[key] = p
	}
	poolsMu.Unlock()

	cp := &ControlPlane{}
	select {
	case cp = <-p.started:
	default:
		select {
		case cp = <-p.started:
		case p.fresh <- struct{}{}:
		}
	}
	leases.Store(key+t.Name(), cp)
	t.Cleanup(func() {
		leases.Delete(key + t.Name())
		p.started <- cp
	})
	return cp
}

// inherited returns what is stored under the prefix and the name of t, or of a test above t.
func inherited(values *sync.Map, prefix string, t testing.TB) (any, bool) {
	for name := t.Name(); ; name = name[:strings.LastIndex(name, "/")] {
		if value, found := values.Load(prefix + name); found || !strings.Contains(name, "/") {
			return value, found
		}
	}
}

// lasting matches the keys of CRDs, and of what the API server makes for itself after it is ready.
var lasting = regexp.MustCompile(`^/registry/(apiextensions|apiregistration|flowschemas|prioritylevel|ranges|servicecidrs|ipaddresses/10.96.0.1$|services/specs/default/kubernetes$` +
	`|namespaces/(default|kube-system|kube-public|kube-node-lease)$|leases/kube-system/apiserver-|configmaps/kube-system/(extension|kube)-apiserver-)`)

// Reset deletes every object that was made since the start, except CRDs. It does so
// in etcd, where one request finds them all, and no finalizer or policy is in the way.
func (cp *ControlPlane) Reset(t testing.TB) {
	t.Helper()
	// A policy that a test has deleted itself may still be in force, too.
	policies := []string{"karmada-bootstrap-confine-generator", "karmada-bootstrap-guard-generator", "karmada-bootstrap-restrict-agents"}
	// A write of a controller that was already on its way can create an object again.
	Eventually(t, func() (err error) {
		made := cp.askEtcd(t, "range", object{"key": []byte("/registry/"), "range_end": []byte("/registry0"), "keys_only": true, "min_create_revision": cp.base + 1})
		for _, kv := range made.KVs {
			if lasting.Match(kv.Key) {
				continue
			}
			cp.askEtcd(t, "deleterange", object{"key": kv.Key})
			err = fmt.Errorf("%s keeps coming back", kv.Key)
			if name, ok := strings.CutPrefix(string(kv.Key), "/registry/validatingadmissionpolicies/"); ok {
				policies = append(policies, name)
			}
		}
		for ; len(policies) > 0; policies = policies[1:] {
			probe := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: policies[0] + "-probe"}}
			if _, err := cp.Client.RbacV1().ClusterRoles().Create(t.Context(), probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
				return err
			}
		}
		return err
	})
}

// FinalizeNamespace ends a terminating namespace now, where its controller would take five seconds.
func (cp *ControlPlane) FinalizeNamespace(t testing.TB, name string) {
	t.Helper()
	namespaces := cp.Client.CoreV1().Namespaces()
	Eventually(t, func() error {
		ns, err := namespaces.Get(t.Context(), name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || err == nil && ns.DeletionTimestamp == nil {
			return nil
		}
		if err == nil {
			ns.Spec.Finalizers = nil
			_, err = namespaces.Finalize(t.Context(), ns, metav1.UpdateOptions{})
		}
		return errors.Join(err, errors.New("namespace "+name+" is still there"))
	})
}

// Snapshot returns what has been put on the control plane, by resource,
// namespace and name, without what differs from one server to the next.
func (cp *ControlPlane) Snapshot(t testing.TB) map[string]*unstructured.Unstructured {
	t.Helper()
	objs := map[string]*unstructured.Unstructured{}
	for group, resources := range map[string]string{
		"":                             "secrets configmaps serviceaccounts namespaces",
		rbacv1.GroupName:               "roles rolebindings clusterroles clusterrolebindings",
		"admissionregistration.k8s.io": "validatingadmissionpolicies validatingadmissionpolicybindings",
		"certificates.k8s.io":          "certificatesigningrequests",
	} {
		for resource := range strings.FieldsSeq(resources) {
			client := cp.Dynamic.Resource(schema.GroupVersionResource{Group: group, Version: "v1", Resource: resource})
			items := Must(client.List(t.Context(), metav1.ListOptions{LabelSelector: "!kubernetes.io/bootstrapping"}))(t).Items
			if resource == "clusterroles" {
				// Karmada's installers give their user roles the label of the built-in ones.
				for _, name := range []string{"karmada-view", "karmada-edit"} {
					items = append(items, Must(client.List(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + name}))(t).Items...)
				}
			}
			for _, obj := range items {
				if lasting.MatchString(path.Join("/registry", resource, obj.GetNamespace(), obj.GetName())) {
					continue
				}
				for _, field := range []string{"uid", "resourceVersion", "creationTimestamp", "managedFields", "generation"} {
					unstructured.RemoveNestedField(obj.Object, "metadata", field)
				}
				delete(obj.Object, "status")
				objs[resource+"/"+obj.GetNamespace()+"/"+obj.GetName()] = &obj
			}
		}
	}
	return objs
}
