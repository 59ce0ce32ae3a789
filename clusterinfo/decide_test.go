package clusterinfo_test

import (
	"crypto/tls"
	"net/http"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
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
	const inCluster, balancer = "https://karmada-apiserver.karmada-system.svc:5443", "https://lb.example"
	serverCA, gatewayCA := tu.NewCA(t), tu.NewCA(t)
	ca, gateways, next := serverCA.Cert, gatewayCA.Cert, tu.NewCA(t).Cert
	live := tu.Serve(t, serverCA.Server(t), tls.RequestClientCert, http.NotFoundHandler())
	gateway := tu.Serve(t, gatewayCA.Server(t), tls.NoClientCert, http.NotFoundHandler())

	task := func(task workflow.Task) writer {
		return func(t *testing.T, client kubernetes.Interface) workflow.Report { return run(t, client, task) }
	}
	plain := func(server string, ca []byte) writer {
		return task(clusterinfo.PublishWith(options{Default: info{Server: server, CA: ca}}))
	}
	names := func(chosen, fallback info) writer {
		return task(clusterinfo.PublishWith(options{Chosen: chosen, Default: fallback}))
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
	keepEndpoint := func(server string, ca []byte) writer {
		return task(clusterinfo.PublishDefault(info{Server: server, CA: ca}))
	}
	own := info{Server: live, CA: ca}

	for name, c := range map[string]struct {
		writers []writer
		server  string
		ca      []byte
		warns   bool
	}{
		"a plain run keeps a chosen endpoint and CA":       {[]writer{names(info{Server: balancer, CA: next}, own), plain(live, ca)}, balancer, next, true},
		"and so does KeepEndpoint":                         {[]writer{names(info{Server: balancer, CA: next}, own), keepEndpoint(inCluster, ca)}, balancer, next, true},
		"a plain run through a gateway with a path":        {[]writer{plain(live, ca), plain("", gateways)}, live, ca, true},
		"a plain run through a gateway with none":          {[]writer{plain(live, ca), plain(gateway, gateways)}, live, ca, true},
		"an endpoint named through a gateway":              {[]writer{plain(live, ca), names(info{Server: live}, info{CA: gateways})}, live, ca, true},
		"one that cannot be tried from there":              {[]writer{plain(live, ca), names(info{Server: balancer}, info{CA: gateways})}, balancer, ca, true},
		"a choice comes back after the chart's upgrade":    {[]writer{names(info{Server: balancer, CA: next}, own), installer(inCluster, ca), plain(live, ca)}, balancer, next, true},
		"and so does what Publish named":                   {[]writer{task(clusterinfo.Publish(info{Server: balancer, CA: next})), installer(inCluster, ca), plain(live, ca)}, balancer, next, true},
		"the chart's in-cluster name is a default":         {[]writer{installer(inCluster, ca), plain(live, ca)}, live, ca, false},
		"another installer's outside address is not":       {[]writer{installer(balancer, ca), plain(live, ca)}, balancer, ca, false},
		"a default follows a newer one":                    {[]writer{keepEndpoint(inCluster, ca), keepEndpoint(balancer, ca), keepEndpoint("lb2.example", ca)}, "https://lb2.example", ca, false},
		"but not into the cluster":                         {[]writer{plain(balancer, ca), plain(inCluster, ca)}, balancer, ca, false},
		"and onto loopback only with a warning":            {[]writer{plain(balancer, ca), plain(live, ca)}, live, ca, true},
		"a first CA that does not work is a warning":       {[]writer{names(info{Server: live}, info{Server: gateway, CA: gateways})}, live, gateways, true},
		"naming a default makes it a choice":               {[]writer{plain(balancer, ca), names(info{Server: balancer}, own), plain(live, ca)}, balancer, ca, false},
		"a hand's edit of a default stays":                 {[]writer{plain(live, ca), installer(balancer, ca), plain(live, ca)}, balancer, ca, false},
		"a bundle that someone else published stays":       {[]writer{installer(live, slices.Concat(ca, next)), plain(live, ca)}, live, slices.Concat(ca, next), true},
		"a default bundle follows a narrower default":      {[]writer{plain(live, slices.Concat(ca, next)), plain(live, ca)}, live, ca, false},
		"a CA that does not work is replaced":              {[]writer{installer(live, next), plain(live, ca)}, live, ca, false},
		"KeepEndpoint's CA yields to one that works":       {[]writer{installer(live, ca), keepEndpoint(inCluster, next)}, live, ca, true},
		"the later of Publish and a recorded choice holds": {[]writer{names(info{Server: balancer}, own), task(clusterinfo.Publish(own)), plain(inCluster, ca)}, live, ca, false},
		"in either order":                                  {[]writer{task(clusterinfo.Publish(own)), names(info{Server: balancer}, own), plain(live, ca)}, balancer, ca, false},
		"a reset publishes the default": {[]writer{
			task(clusterinfo.Publish(info{Server: "a.example", CA: gateways})), names(info{Server: balancer, CA: next}, own),
			task(clusterinfo.PublishWith(options{Default: info{Server: inCluster, CA: next}, ResetEndpoint: true, ResetCA: true})), plain(live, ca),
		}, live, ca, false},
	} {
		t.Run(name, func(t *testing.T) {
			tu.OnEachBackend(t, func(t *testing.T, b tu.Backend) {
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

	for want, opts := range map[string]options{
		"endpoint: missing":    {Default: info{CA: ca}},
		"CA: missing":          {Chosen: info{Server: live}},
		"not seen to verify":   {Chosen: info{Server: live}, Default: info{CA: gateways}},
		"both named and reset": {Chosen: own, ResetCA: true},
		"is not https":         {Chosen: info{Server: "http://a.example"}},
	} {
		_, err := workflow.Run(t.Context(), tu.NewFake(), []workflow.Task{clusterinfo.PublishWith(opts)})
		tu.Fails(t, err, want)
	}
}

func TestDefaultFromLeavesOutWhatMembersCannotUse(t *testing.T) {
	ca := tu.NewCA(t).Cert
	tu.Equal(t, tu.Must(clusterinfo.DefaultFrom(&rest.Config{Host: "https://gateway.example/k8s/clusters/a", TLSClientConfig: rest.TLSClientConfig{CAData: ca}}))(t), clusterinfo.Info{CA: ca})
	tu.Equal(t, tu.Must(clusterinfo.DefaultFrom(&rest.Config{Host: "gateway.example"}))(t), clusterinfo.Info{Server: "https://gateway.example"})
	_, err := clusterinfo.DefaultFrom(&rest.Config{Host: "a.example", TLSClientConfig: rest.TLSClientConfig{Insecure: true}})
	tu.Fails(t, err, "insecure-skip-tls-verify")
}
