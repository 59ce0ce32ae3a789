package main

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/controller"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestTheOperatorsTwoParts(t *testing.T) {
	hostServer, plane := bootstraptest.NewServer(bootstraptest.NotKarmada), bootstraptest.NewServer()
	t.Cleanup(hostServer.Close)
	t.Cleanup(plane.Close)
	host, stopped := tu.NewHost(t, hostServer.Config()), make(chan error)
	go func() { stopped <- runManager(t.Context(), hostServer.Config()) }()
	t.Cleanup(func() { tu.Check(t, <-stopped) })

	host.Create(t, "demo", plane.Config(), map[string]string{controller.RegisterCommandAnnotation: "true"})
	tu.Check(t, runInitJob(plane.Config()))
	host.SetReady(t, "demo", metav1.ConditionTrue)
	tu.Must(tu.Register(t, host.AwaitCommand(t, "demo", "karmadactl register"), "member1"))(t)

	host.Annotate(t, "demo", "generator", "none")
	tu.AwaitEvent(t, host, "demo Warning RegisterCommandRefused")
	tu.Equal(t, len(tu.Must(tokens.List(t.Context(), plane))(t)), 0)
}

func TestTheEndpointFollowsTheServiceUntilAnAdminNamesOne(t *testing.T) {
	plane := bootstraptest.New()
	initJob := func(host string) string {
		tu.Check(t, newBootstrapTask().Run(jobData{plane, &rest.Config{Host: host, TLSClientConfig: rest.TLSClientConfig{CAData: plane.Info.CA}}}))
		return tu.Must(clusterinfo.Read(t.Context(), plane))(t).Server
	}
	const clusterIP, nodePort, loadBalancer = "https://demo-apiserver.test.svc.cluster.local:5443", "https://node.example:30443", "https://balancer.example:5443"
	for _, host := range []string{clusterIP, nodePort, loadBalancer} {
		tu.Equal(t, initJob(host), host)
	}
	named := bootstrap.Config{Info: clusterinfo.Info{Server: "karmada.example"}, ClusterInfo: &clusterinfo.Options{}}
	tu.Must(bootstrap.Ensure(t.Context(), plane, named))(t)
	tu.Equal(t, initJob(nodePort), "https://karmada.example")

	for _, name := range []string{"karmada-view", "system:karmada:agent-rbac-generator"} {
		role := tu.Must(plane.RbacV1().ClusterRoles().Get(t.Context(), name, metav1.GetOptions{}))(t)
		tu.Equal(t, role.Labels["karmada.io/system"], "true")
		tu.Equal(t, role.Labels[workflow.OwnerLabel], "karmada-operator")
	}
}

func TestALoopOfItsOwnKeepsACommandWhileOneCanWork(t *testing.T) {
	plane := bootstraptest.NewServer()
	t.Cleanup(plane.Close)
	var published string
	pass := func() {
		result := tu.Must(reconcileOnce(t.Context(), plane.Config(), func(line string) { published = line }))(t)
		tu.Equal(t, result.RequeueAfter, 10*time.Minute)
	}
	pass()
	first := published
	tu.Must(tu.Register(t, first, "member1"))(t)
	pass()
	tu.Equal(t, published, first)

	tu.Must(bootstrap.Ensure(t.Context(), plane, bootstrap.Config{Info: plane.Info, Generator: rbac.None}))(t)
	pass()
	tu.Equal(t, published, "")
	tu.Equal(t, len(tu.Must(tokens.List(t.Context(), plane))(t)), 0)
}
