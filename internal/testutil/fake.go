package testutil

import (
	"context"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/memserver"
)

// Fake is client-go's fake clientset over the storage of bootstraptest, with no
// controllers and no reviews. It is for the code that only a fake reaches, as one
// has no REST client. Its Tracker is not used.
type Fake struct {
	*fake.Clientset
	// Context, once done, fails every request. A reactor cannot see a request's own.
	Context context.Context //nolint:containedctx // As above.
}

// NewFake returns an empty Fake.
func NewFake() *Fake {
	f := &Fake{Clientset: fake.NewSimpleClientset(), Context: context.Background()}
	server := memserver.New(memserver.Options{NoBootstrapSigner: true, NoApprover: true, NoCSRSigner: true})
	f.PrependReactor("*", "*", func(action k8stesting.Action) (bool, runtime.Object, error) {
		if err := f.Context.Err(); err != nil {
			return true, nil, err
		}
		return server.React(action)
	})
	f.PrependWatchReactor("*", func(action k8stesting.Action) (bool, watch.Interface, error) {
		return server.ReactToWatch(f.Context, action)
	})
	return f
}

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
