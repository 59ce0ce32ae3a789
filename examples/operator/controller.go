package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	// kubeconfigKey is where the operator keeps the admin's kubeconfig in its Secret.
	kubeconfigKey = "karmada.config"
	// endpointAnnotation, on that Secret, stands in for a field of the Karmada resource.
	endpointAnnotation = "karmada-bootstrap/endpoint"

	commandSecret, commandKey = "karmada-register-command", "command"
)

// controller keeps one control plane ready for members, and the register command
// in a Secret on the host cluster.
type controller struct {
	host                   kubernetes.Interface
	namespace, adminSecret string
	resync                 time.Duration
}

// run calls reconcile until ctx ends. In an operator, its work queue does this.
func (c controller) run(ctx context.Context) {
	for ctx.Err() == nil {
		pause := c.resync
		if comeBack, err := c.reconcile(ctx); err != nil {
			klog.FromContext(ctx).Error(err, "Reconciling the bootstrap objects")
		} else {
			pause = min(pause, time.Until(comeBack))
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// reconcile is one pass. It returns when the token is next due for replacement.
func (c controller) reconcile(ctx context.Context) (time.Time, error) {
	plane, err := c.controlPlane(ctx)
	if err != nil {
		return time.Time{}, err
	}
	info, err := clusterinfo.FromRESTConfig(plane.config)
	if err != nil {
		return time.Time{}, err
	}
	info.Server = cmp.Or(plane.endpoint, info.Server)
	cfg := bootstrap.Config{Info: info, KeepEndpoint: plane.endpoint == "", Standing: &tokens.Standing{Name: "operator"}, Labels: labels}

	if _, err := bootstrap.Ensure(ctx, plane.client, cfg); err != nil {
		return time.Time{}, err
	}
	command, comeBack, err := bootstrap.Current(ctx, plane.client, cfg)
	if err != nil {
		return time.Time{}, err
	}
	return comeBack, c.publish(ctx, plane.client, command)
}

// publish stores a new command only once it would work. The old one is good meanwhile.
func (c controller) publish(ctx context.Context, client kubernetes.Interface, command bootstrap.Command) error {
	line, err := command.Register()
	if err != nil {
		return err
	}
	store := []workflow.Task{workflow.Objects("register-command", &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: c.namespace, Name: commandSecret},
		StringData: map[string]string{commandKey: line},
	}).WithLabels(labels)}

	if report, err := workflow.Run(ctx, c.host, store, workflow.DryRun()); err != nil || !report.Changed() {
		return err
	}
	if _, err := workflow.Run(ctx, client, bootstrap.WaitReady(command.Token, time.Minute)); err != nil {
		return err
	}
	_, err = workflow.Run(ctx, c.host, store)
	return err
}

type controlPlane struct {
	config   *rest.Config
	client   kubernetes.Interface
	endpoint string
}

func (p controlPlane) KarmadaClient() kubernetes.Interface { return p.client }
func (p controlPlane) ControlplaneConfig() *rest.Config    { return p.config }

// controlPlane reads the Secret on every pass, and so follows a new endpoint or CA.
func (c controller) controlPlane(ctx context.Context) (controlPlane, error) {
	secret, err := c.host.CoreV1().Secrets(c.namespace).Get(ctx, c.adminSecret, metav1.GetOptions{})
	if err != nil {
		return controlPlane{}, err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(secret.Data[kubeconfigKey])
	if err != nil {
		return controlPlane{}, fmt.Errorf("key %s of Secret %s: %w", kubeconfigKey, c.adminSecret, err)
	}
	client, err := kubernetes.NewForConfig(config)
	return controlPlane{config, client, secret.Annotations[endpointAnnotation]}, err
}
