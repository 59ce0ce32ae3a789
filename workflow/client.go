package workflow

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
)

// Client reaches the kinds that a clientset does not have: CRDs, APIServices and
// custom resources. Make one with [Dynamic] or [ControllerRuntime], for the same
// server as the workflow's own client.
type Client struct{ source *apply.Source }

// Dynamic returns a Client that uses client-go's dynamic client, or its fake.
// Objects must be Unstructured, or have their apiVersion and kind set.
//
// mapper may be nil. A kind's resource then comes from a CRD that is declared in
// the same workflow, or else from the server. [Permissions], which has no server,
// and fakes take the usual plural of the kind.
func Dynamic(client dynamic.Interface, mapper meta.RESTMapper) Client {
	return Client{apply.Dynamic(client, mapper)}
}

// ControllerRuntime returns a Client that uses a controller-runtime client.Client,
// or its fake. Objects may be of any type in that client's scheme.
//
// Call it as ControllerRuntime(mgr.GetClient()). Go infers the type parameters,
// which are there so that this package need not import controller-runtime.
func ControllerRuntime[O, L, Get, List, Create, Update, Delete any](client interface {
	Get(context.Context, types.NamespacedName, O, ...Get) error
	List(context.Context, L, ...List) error
	Create(context.Context, O, ...Create) error
	Update(context.Context, O, ...Update) error
	Delete(context.Context, O, ...Delete) error
	Scheme() *runtime.Scheme
	RESTMapper() meta.RESTMapper
}) Client {
	return Client{apply.ControllerRuntime[O, L, Get, List, Create, Update, Delete](client)}
}

// WithClient returns t with a client for those of its objects that are not of a
// built-in kind. The others still go through the workflow's clientset.
func (t Task) WithClient(client Client) Task {
	if t.objects.source = client.source; t.objects.given != nil {
		t.objects = declare(t.objects.given, client.source, t.objects.rule)
	}
	return t
}
