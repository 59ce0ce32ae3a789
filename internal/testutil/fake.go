package testutil

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/rest"
	k8stesting "k8s.io/client-go/testing"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/memserver"
)

// Fake is for the code that only a fake clientset reaches. Like one, it shows no REST client, discovers
// nothing, answers no review and runs no controller. Its storage is that of bootstraptest, which is stricter.
type Fake struct {
	kubernetes.Interface
	*memserver.Server
}

// NewFake returns an empty Fake.
func NewFake() *Fake {
	server := memserver.New(memserver.Options{NoBootstrapSigner: true, NoApprover: true, NoCSRSigner: true})
	server.PrependReactor("create", "*", func(action k8stesting.Action) (bool, runtime.Object, error) {
		return strings.HasSuffix(action.GetResource().Resource, "reviews"), nil, nil
	})
	client := kubernetes.NewForConfigOrDie(&rest.Config{Host: "https://fake.example", Transport: server, QPS: -1})
	return &Fake{withDiscovery(client, fake.NewSimpleClientset().Discovery()), server}
}

// withDiscovery has a type parameter because client-go 0.37 gives Discovery another result type.
func withDiscovery[D any](client kubernetes.Interface, discovery D) kubernetes.Interface {
	return any(otherDiscovery[D]{client, discovery}).(kubernetes.Interface)
}

type otherDiscovery[D any] struct {
	kubernetes.Interface
	discovery D
}

func (c otherDiscovery[D]) Discovery() D { return c.discovery }

// RbacV1 has no REST client, by which the library knows a fake.
func (f *Fake) RbacV1() rbacclient.RbacV1Interface { return withoutREST{f.Interface.RbacV1()} }

type withoutREST struct{ rbacclient.RbacV1Interface }

func (withoutREST) RESTClient() rest.Interface { return (*rest.RESTClient)(nil) }

// Backend is a fake or a real server, with a count of the requests made to it.
type Backend struct {
	Client kubernetes.Interface
	// Take returns the requests since the last call.
	Take func() Requests
}

// OnEachBackend runs test on a Fake and on the shared control plane.
func OnEachBackend(t *testing.T, test func(*testing.T, Backend)) {
	f := NewFake()
	t.Run("fake", func(t *testing.T) { test(t, Backend{f, f.Take}) })
	t.Run("real", func(t *testing.T) {
		var traffic Traffic
		test(t, Backend{traffic.Client(t, Shared(t).Admin()), traffic.Take})
	})
}

// Take returns the requests since the last call.
func (f *Fake) Take() Requests { return Take(f) }

// Take returns the requests to a fake clientset, or to bootstraptest, since the last call.
func Take(client interface {
	Actions() []k8stesting.Action
	ClearActions()
},
) Requests {
	var lines Requests
	for _, action := range client.Actions() {
		lines = append(lines, action.GetVerb()+" "+action.GetResource().Resource)
	}
	client.ClearActions()
	return lines
}
