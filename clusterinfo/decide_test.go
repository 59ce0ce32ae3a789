package clusterinfo_test

import (
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestWhatIsPublishedAfterSeveralWriters(t *testing.T) {
	type (
		info    = clusterinfo.Info
		options = clusterinfo.Options
		writer  func(*testing.T, kubernetes.Interface) workflow.Report
	)
	const (
		inCluster, loopback     = "https://karmada-apiserver.karmada-system.svc:5443", "https://127.0.0.1:5443"
		live, balancer, gateway = "https://node.example:32443", "https://lb.example", "https://gateway.example"
	)
	ca, gateways, next := tu.NewCA(t).Cert, tu.NewCA(t).Cert, tu.NewCA(t).Cert

	task := func(task workflow.Task) writer {
		return func(t *testing.T, client kubernetes.Interface) workflow.Report { return run(t, client, task) }
	}
	plain := func(server string, ca []byte) writer {
		return task(fallBackOn(server, ca))
	}
	names := func(chosen, fallback info) writer {
		return task(clusterinfo.Publish(chosen, &options{Default: fallback}))
	}
	// Karmada's chart applies the content, and leaves annotations.
	installer := func(server string, ca []byte) writer {
		return func(t *testing.T, client kubernetes.Interface) workflow.Report {
			data := map[string]string{"kubeconfig": content("", server, ca, "")}
			if configMap, err := clusterinfo.Get(t.Context(), client); err != nil {
				put(t, client, false, data)
			} else {
				configMap.Data = data
				tu.Must(client.CoreV1().ConfigMaps("kube-public").Update(t.Context(), configMap, metav1.UpdateOptions{}))(t)
			}
			return workflow.Report{}
		}
	}
	own := info{Server: live, CA: ca}

	for name, c := range map[string]struct {
		writers []writer
		server  string
		ca      []byte
		warns   bool
	}{
		"a plain run keeps a chosen endpoint and CA":            {[]writer{names(info{Server: balancer, CA: next}, own), plain(live, ca)}, balancer, next, true},
		"and so does one in the cluster":                        {[]writer{names(info{Server: balancer, CA: next}, own), plain(inCluster, ca)}, balancer, next, true},
		"a plain run through a gateway with a path":             {[]writer{plain(live, ca), plain("", gateways)}, live, ca, true},
		"a plain run through a gateway with none":               {[]writer{plain(live, ca), plain(gateway, gateways)}, live, ca, true},
		"an endpoint named through a gateway":                   {[]writer{plain(live, ca), names(info{Server: live}, info{CA: gateways})}, live, ca, true},
		"one that cannot be tried from there":                   {[]writer{plain(live, ca), names(info{Server: balancer}, info{CA: gateways})}, balancer, ca, true},
		"a choice comes back after the chart's upgrade":         {[]writer{names(info{Server: balancer, CA: next}, own), installer(inCluster, ca), plain(live, ca)}, balancer, next, true},
		"and so does a whole Info":                              {[]writer{task(clusterinfo.Publish(info{Server: balancer, CA: next}, nil)), installer(inCluster, ca), plain(live, ca)}, balancer, next, true},
		"the chart's in-cluster name is a default":              {[]writer{installer(inCluster, ca), plain(live, ca)}, live, ca, false},
		"another installer's outside address is not":            {[]writer{installer(balancer, ca), plain(live, ca)}, balancer, ca, false},
		"a default follows a newer one":                         {[]writer{plain(inCluster, ca), plain(balancer, ca), plain("lb2.example", ca)}, "https://lb2.example", ca, false},
		"but not into the cluster":                              {[]writer{plain(balancer, ca), plain(inCluster, ca)}, balancer, ca, false},
		"nor onto loopback":                                     {[]writer{plain(balancer, ca), plain(loopback, ca)}, balancer, ca, false},
		"a loopback default follows any but an in-cluster one":  {[]writer{plain(loopback, ca), plain("localhost:1", ca), plain(inCluster, ca)}, "https://localhost:1", ca, false},
		"and gives way to an outside address":                   {[]writer{plain(loopback, ca), plain(live, ca)}, live, ca, false},
		"a gateway does not replace an in-cluster name":         {[]writer{installer(inCluster, ca), plain(gateway, gateways)}, inCluster, ca, true},
		"nor does one that the system trusts":                   {[]writer{plain(live, ca), plain(gateway, nil)}, live, ca, true},
		"nor does its CA come in through a bundle":              {[]writer{plain(live, ca), plain(live, slices.Concat(ca, gateways)), plain(gateway, gateways)}, live, slices.Concat(ca, gateways), true},
		"a first CA is the run's own":                           {[]writer{names(info{Server: balancer}, own)}, balancer, ca, false},
		"a run elsewhere keeps even a default CA":               {[]writer{names(info{Server: balancer}, info{Server: inCluster, CA: ca}), plain(inCluster, next)}, balancer, ca, true},
		"a default CA follows a wider bundle anywhere":          {[]writer{names(info{Server: balancer}, own), plain(live, slices.Concat(ca, next))}, balancer, slices.Concat(ca, next), false},
		"naming a default makes it a choice":                    {[]writer{plain(balancer, ca), names(info{Server: balancer}, own), plain(live, ca)}, balancer, ca, false},
		"a hand's edit of a default stays":                      {[]writer{plain(live, ca), installer(balancer, ca), plain(live, ca)}, balancer, ca, false},
		"a bundle that someone else published stays":            {[]writer{installer(live, slices.Concat(ca, next)), plain(live, ca)}, live, slices.Concat(ca, next), true},
		"a default bundle follows a narrower default":           {[]writer{plain(live, slices.Concat(ca, next)), plain(live, ca)}, live, ca, false},
		"a CA that does not work is replaced":                   {[]writer{installer(live, next), plain(live, ca)}, live, ca, false},
		"another installer's CA stays for a run in the cluster": {[]writer{installer(live, ca), plain(inCluster, next)}, live, ca, true},
		"the later of two choices holds":                        {[]writer{names(info{Server: balancer}, own), task(clusterinfo.Publish(own, nil)), plain(inCluster, ca)}, live, ca, false},
		"in either order":                                       {[]writer{task(clusterinfo.Publish(own, nil)), names(info{Server: balancer}, own), plain(live, ca)}, balancer, ca, false},
		"a reset publishes the default": {[]writer{
			task(clusterinfo.Publish(info{Server: "a.example", CA: gateways}, nil)), names(info{Server: balancer, CA: next}, own),
			task(clusterinfo.Publish(info{}, &options{Default: info{Server: inCluster, CA: ca}, ResetEndpoint: true, ResetCA: true})), plain(live, ca),
		}, live, ca, false},
	} {
		t.Run(name, func(t *testing.T) {
			onEachClient(t, func(t *testing.T, b tu.Backend) {
				var last workflow.Report
				for _, write := range c.writers {
					last = write(t, b.Client)
				}
				tu.Equal(t, tu.Must(clusterinfo.Read(t.Context(), b.Client))(t), info{Server: c.server, CA: c.ca})
				tu.Equal(t, len(last.Warnings) > 0, c.warns)
				b.Take()
				c.writers[len(c.writers)-1](t, b.Client)
				b.Take().Within(t, 2, 0)
			})
		})
	}

	throughGateway := tu.Must(clusterinfo.DefaultFrom(&rest.Config{Host: gateway + "/k8s", TLSClientConfig: rest.TLSClientConfig{CAData: gateways}}))(t)
	for _, c := range []struct {
		task workflow.Task
		want string
	}{
		{fallBackOn("", ca), "endpoint: missing"},
		{clusterinfo.Publish(info{Server: live}, nil), "CA: missing"},
		{clusterinfo.Publish(info{Server: live}, &options{}), "CA: missing"},
		{clusterinfo.Publish(info{Server: live}, &options{Default: throughGateway}), "CA: missing"},
		{clusterinfo.Publish(own, &options{ResetCA: true}), "both named and reset"},
		{clusterinfo.Publish(info{Server: "http://a.example"}, &options{}), "is not https"},
	} {
		client := tu.NewFake()
		_, err := workflow.Run(t.Context(), client, []workflow.Task{c.task})
		tu.Fails(t, err, c.want)
		tu.Omits(t, err.Error(), "configmaps")
		tu.Equal(t, client.Take().Writes(), 0)
	}
}

func TestPublishConnectsToNoEndpoint(t *testing.T) {
	var connections atomic.Int32
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ConnState = func(net.Conn, http.ConnState) { connections.Add(1) }
	server.StartTLS()
	defer server.Close()
	client := fake.NewClientset()
	run(t, client, fallBackOn(server.URL, tu.NewCA(t).Cert))
	run(t, client, fallBackOn(server.URL, tu.NewCA(t).Cert))
	tu.Equal(t, connections.Load(), 0)
}

func TestDefaultFromLeavesOutWhatMembersCannotUse(t *testing.T) {
	ca := tu.NewCA(t).Cert
	for _, c := range []struct {
		host string
		tls  rest.TLSClientConfig
		want clusterinfo.Info
	}{
		{"https://gateway.example/k8s/clusters/a", rest.TLSClientConfig{CAData: ca}, clusterinfo.Info{}},
		{"gateway.example", rest.TLSClientConfig{}, clusterinfo.Info{Server: "https://gateway.example"}},
		{"a.example", rest.TLSClientConfig{Insecure: true}, clusterinfo.Info{Server: "https://a.example"}},
		{"a.example", rest.TLSClientConfig{CAFile: tu.File(t, "ca.crt", ca)}, clusterinfo.Info{Server: "https://a.example", CA: ca}},
	} {
		tu.Equal(t, tu.Must(clusterinfo.DefaultFrom(&rest.Config{Host: c.host, TLSClientConfig: c.tls}))(t), c.want)
	}
}
