package main

import (
	"context"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

// recipe is said once, for the init job and for whatever keeps things right afterwards.
var recipe = bootstrap.Config{
	Owner:     "karmada-operator",
	UserRoles: &rbac.UserRoleOptions{},
	Labels:    map[string]string{"karmada.io/system": "true"},
}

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
		// The address follows the type of the Service. As a default, it yields to one that an admin names.
		own, err := clusterinfo.DefaultFrom(data.ControlplaneConfig())
		if err != nil {
			return err
		}
		cfg := recipe
		cfg.ClusterInfo = &clusterinfo.Options{Default: own}
		_, err = bootstrap.Ensure(context.TODO(), data.KarmadaClient(), cfg)
		return err
	}}
}

// runInitJob stands in for the operator's job.
func runInitJob(config *rest.Config) error {
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	return newBootstrapTask().Run(jobData{client, config})
}

type jobData struct {
	client kubernetes.Interface
	config *rest.Config
}

func (d jobData) KarmadaClient() kubernetes.Interface { return d.client }
func (d jobData) ControlplaneConfig() *rest.Config    { return d.config }
