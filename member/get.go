package member

import (
	"context"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// get returns nil for an object that the server says does not exist. Any other 404 is an error.
func get[T any](ctx context.Context, fetch func(context.Context, string, metav1.GetOptions) (*T, error), ref workflow.Ref) (obj *T, err error) {
	err = workflow.Do(ctx, "get", ref, func() (err error) {
		obj, err = fetch(ctx, ref.Name, metav1.GetOptions{})
		return err
	})
	if request.MissingResource(err) != "" {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return obj, nil
}

func getDeployment(ctx context.Context, client kubernetes.Interface, namespace string) (*appsv1.Deployment, error) {
	return get(ctx, client.AppsV1().Deployments(namespace).Get, deploymentRef(namespace, karmada.AgentName))
}

func deploymentRef(namespace, name string) workflow.Ref {
	return workflow.Ref{Group: appsv1.GroupName, Resource: "deployments", Kind: "Deployment", Namespace: namespace, Name: name}
}

func secretRef(namespace, name string) workflow.Ref {
	return workflow.Ref{Group: corev1.GroupName, Resource: "secrets", Kind: "Secret", Namespace: namespace, Name: name}
}

func namespaceRef(name string) workflow.Ref {
	return workflow.Ref{Group: corev1.GroupName, Resource: "namespaces", Kind: "Namespace", Name: name}
}

const requestTimeout = 30 * time.Second

// connect returns a client of the control plane that acts as the agent.
func connect(creds join.Credentials) (kubernetes.Interface, error) {
	config, err := creds.RESTConfig()
	if err != nil {
		return nil, err
	}
	config.Timeout = requestTimeout
	return kubernetes.NewForConfig(config)
}
