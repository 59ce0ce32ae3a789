package main

import (
	"context"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
)

// task and initData have the shape of karmada-operator's own types, which this module does not import.
type task struct {
	Name string
	Run  func(data any) error // any, as in the operator.
}

type initData interface {
	KarmadaClient() kubernetes.Interface
	ControlplaneConfig() *rest.Config
}

// newBootstrapTask is all that the operator's init job needs. The job runs once
// for each change of spec, so keeping things right is left to the controller.
func newBootstrapTask() task {
	return task{Name: "bootstrap", Run: func(r any) error {
		data := r.(initData)
		info, err := clusterinfo.FromRESTConfig(data.ControlplaneConfig())
		if err != nil {
			return err
		}
		// The operator's own address for the server is in-cluster, so it is only a default.
		_, err = bootstrap.Ensure(context.TODO(), data.KarmadaClient(), bootstrap.Config{Info: info, KeepEndpoint: true, Labels: labels})
		return err
	}}
}

var labels = map[string]string{"app.kubernetes.io/managed-by": "karmada-operator"}
