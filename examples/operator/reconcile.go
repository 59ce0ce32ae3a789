package main

import (
	"context"
	"errors"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

// reconcileOnce is for an operator with a loop of its own in place of the controller. It repairs
// the objects, keeps a fresh token, and tells publish its command, or "" where none can work.
func reconcileOnce(ctx context.Context, config *rest.Config, publish func(line string)) (reconcile.Result, error) {
	client, clientErr := kubernetes.NewForConfig(config)
	own, err := clusterinfo.DefaultFrom(config)
	if err := errors.Join(clientErr, err); err != nil {
		return reconcile.Result{}, err
	}
	cfg := recipe
	cfg.ClusterInfo = &clusterinfo.Options{Default: own}
	cfg.Standing = &tokens.Standing{Name: "operator"}

	result, err := bootstrap.Reconcile(ctx, client, cfg)
	if result.NoCommand != nil {
		publish("")
	}
	// A command can come with an error, since a failed repair does not let a token expire.
	if result.Command != nil {
		line, err := result.Command.Register()
		if err != nil {
			return reconcile.Result{}, err
		}
		publish(line)
	}
	return reconcile.Result{RequeueAfter: result.RequeueAfter}, err
}
