package controller

import (
	"cmp"
	"net"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/replies"
)

// clients share one connection to a server.
type clients struct {
	kubernetes.Interface
	metadata metadata.Interface
	dynamic  dynamic.Interface
	// disconnect is for when they are no longer used.
	disconnect func()
}

func connect(config *rest.Config) (clients, error) {
	config, disconnect := disposable(config)
	// A timeout would end every watch, and the server's own flow control takes the limiter's place.
	config.Timeout, config.QPS, config.RateLimiter = 0, -1, nil
	config.UserAgent = cmp.Or(config.UserAgent, name)
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON
	config.Wrap(replies.Limit)
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return clients{}, err
	}
	typed, typedErr := kubernetes.NewForConfigAndClient(config, httpClient)
	partial, partialErr := metadata.NewForConfigAndClient(config, httpClient)
	untyped, untypedErr := dynamic.NewForConfigAndClient(config, httpClient)
	return clients{typed, partial, untyped, disconnect}, cmp.Or(typedErr, partialErr, untypedErr)
}

// disposable returns a copy of config, and a function after which its clients leave no connection, goroutine or metric behind.
func disposable(config *rest.Config) (*rest.Config, func()) {
	config = rest.CopyConfig(config)
	if config.Proxy == nil {
		// This is the default. Naming it keeps the transport out of client-go's cache, which never forgets a credential.
		config.Proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	if config.Dial == nil {
		config.Dial = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	}
	// Closing only the idle connections would miss one whose watches have just been stopped.
	dialer := connrotation.NewDialer(config.Dial)
	config.Dial = dialer.DialContext
	return config, func() {
		dialer.CloseAll()
		if server, _, err := rest.DefaultServerUrlFor(config); err == nil {
			forgetRequests(server.Host)
		}
	}
}
