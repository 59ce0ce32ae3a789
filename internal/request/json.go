package request

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// ErrFake means that the client is a fake clientset, which has no paths to read.
var ErrFake = errors.New("a fake clientset has no REST client")

// IsFake reports whether client is one of client-go's fake clientsets. It goes by the
// client's lack of a connection, which no server and no answer of a server can imitate.
func IsFake(client kubernetes.Interface) bool {
	connection, ok := client.RbacV1().RESTClient().(*rest.RESTClient)
	return ok && connection == nil
}

// OnlyReplica is a cause in the in-memory control plane's answer to a policy's
// probe. It says that there is no other API server to wait for.
const OnlyReplica metav1.CauseType = "karmada-bootstrap/OnlyReplica"

// GetJSON decodes the reply to the request that build describes. Unlike
// client-go's discovery methods, it takes a context.
func GetJSON[T any](ctx context.Context, client kubernetes.Interface, build func(*rest.Request)) (*T, error) {
	restClient := client.Discovery().RESTClient()
	if restClient == nil {
		return nil, ErrFake
	}
	// The client may prefer protobuf, which only built-in kinds speak.
	request := restClient.Get().SetHeader("Accept", "application/json")
	if _, ok := client.(once); ok {
		request.MaxRetries(0)
	}
	build(request)
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	body, _ := result.Raw()
	var value T
	if err := json.Unmarshal(body, &value); err != nil {
		return nil, fmt.Errorf("the reply is not from a Kubernetes API server: %w", err)
	}
	return &value, nil
}
