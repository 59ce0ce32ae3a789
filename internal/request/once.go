package request

import (
	"context"
	"errors"
	"net/http/httptrace"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	admissionv1 "k8s.io/client-go/kubernetes/typed/admissionregistration/v1"
	appsv1 "k8s.io/client-go/kubernetes/typed/apps/v1"
	authorizationv1 "k8s.io/client-go/kubernetes/typed/authorization/v1"
	certificatesv1 "k8s.io/client-go/kubernetes/typed/certificates/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	rbacv1 "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/rest"
)

// Once returns a client that sends each request once, for use inside [Retry].
// By itself client-go answers Retry-After with ten more tries, which no limit of
// ours covers, and reports a deadline with no word of the throttling.
//
// It covers the API groups that this module uses. A fake, or a caller's own
// wrapper of a group, is used as it is.
func Once(client kubernetes.Interface) kubernetes.Interface {
	if _, done := client.(once); done {
		return client
	}
	return once{client}
}

type once struct{ kubernetes.Interface }

func (c once) AdmissionregistrationV1() admissionv1.AdmissionregistrationV1Interface {
	return rebuild(c.Interface.AdmissionregistrationV1(), admissionv1.New)
}

func (c once) AppsV1() appsv1.AppsV1Interface { return rebuild(c.Interface.AppsV1(), appsv1.New) }

func (c once) AuthorizationV1() authorizationv1.AuthorizationV1Interface {
	return rebuild(c.Interface.AuthorizationV1(), authorizationv1.New)
}

func (c once) CertificatesV1() certificatesv1.CertificatesV1Interface {
	return rebuild(c.Interface.CertificatesV1(), certificatesv1.New)
}

func (c once) CoordinationV1() coordinationv1.CoordinationV1Interface {
	return rebuild(c.Interface.CoordinationV1(), coordinationv1.New)
}

func (c once) CoreV1() corev1.CoreV1Interface { return rebuild(c.Interface.CoreV1(), corev1.New) }
func (c once) RbacV1() rbacv1.RbacV1Interface { return rebuild(c.Interface.RbacV1(), rbacv1.New) }

// Group is the client of one API group and version.
type Group interface{ RESTClient() rest.Interface }

func rebuild[G, Generated Group](group G, build func(rest.Interface) Generated) G {
	if _, generated := Group(group).(Generated); !generated {
		return group
	}
	return Group(build(OnceREST(group.RESTClient()))).(G)
}

// OnceREST is [Once] for a REST client.
func OnceREST(client rest.Interface) rest.Interface { return onceREST{client} }

type onceREST struct{ rest.Interface }

func (c onceREST) Get() *rest.Request    { return c.Interface.Get().MaxRetries(0) }
func (c onceREST) Post() *rest.Request   { return c.Interface.Post().MaxRetries(0) }
func (c onceREST) Put() *rest.Request    { return c.Interface.Put().MaxRetries(0) }
func (c onceREST) Delete() *rest.Request { return c.Interface.Delete().MaxRetries(0) }
func (c onceREST) Patch(kind types.PatchType) *rest.Request {
	return c.Interface.Patch(kind).MaxRetries(0)
}

var errRetryAfter = errors.New("the server answered with Retry-After")

// SendOnce is [Once] for a client that cannot be rebuilt, such as the dynamic one.
// send makes one request. When client-go comes back from its pause to repeat that
// request, SendOnce stops it and returns a transient error.
func SendOnce[T any](ctx context.Context, send func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var answered atomic.Bool
	result, err := send(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotFirstResponseByte: func() { answered.Store(true) },
		GetConn: func(string) {
			if answered.Load() {
				cancel(errRetryAfter)
			}
		},
	}))
	if err != nil && errors.Is(context.Cause(ctx), errRetryAfter) {
		err = errRetryAfter
	}
	return result, err
}
