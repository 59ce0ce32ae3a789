package join_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestRenew(t *testing.T) {
	cp, opts := inMemory(t)
	old := tu.Must(join.Run(t.Context(), opts))(t)
	publish := func(ca []byte) {
		tu.Must(workflow.Run(t.Context(), cp, []workflow.Task{clusterinfo.Publish(clusterinfo.Info{Server: "elsewhere.example", CA: ca}, nil)}))(t)
	}
	next := tu.NewCA(t).Cert
	both := slices.Concat(cp.Info.CA, next)
	publish(both)
	creds := tu.Must(old.Renew(t.Context(), join.RenewOptions{Validity: 48 * time.Hour}))(t)
	tu.Equal(t, creds.CA, both)
	tu.Equal(t, creds.Server, old.Server)
	tu.Equal(t, time.Until(creds.Expires).Round(time.Hour), 48*time.Hour)
	if bytes.Equal(tu.Must(creds.RESTConfig())(t).KeyData, tu.Must(old.RESTConfig())(t).KeyData) {
		t.Fatal("the key is the same")
	}

	renewal := func(opts join.RenewOptions) error {
		_, err := old.Renew(t.Context(), opts)
		return err
	}
	publish(next)
	tu.Fails(t, renewal(join.RenewOptions{}), "would cut the agent off")
	tu.Must(workflow.Remove(t.Context(), cp, []workflow.Task{rbac.AnonymousRead()}))(t)
	matches(t, renewal(join.RenewOptions{}), join.ErrNoDiscovery)
	matches(t, renewal(join.RenewOptions{CA: []byte("nonsense"), Validity: time.Second}), workflow.ErrInvalid)
	tu.Equal(t, countCSRs(t, cp), 2)
	tu.Equal(t, tu.Must(old.Renew(t.Context(), join.RenewOptions{CA: both}))(t).CA, both)
	tu.Must(workflow.Remove(t.Context(), cp, []workflow.Task{rbac.CertificateRotation()}, workflow.All()))(t)
	matches(t, renewal(join.RenewOptions{CA: both}), join.ErrMayNotAsk)
}

func TestParseKubeconfig(t *testing.T) {
	ca := tu.NewCA(t)
	kubeconfig := func(user string, edit func(*rest.Config)) []byte {
		pair := ca.Client(t, user, rbac.AgentGroup)
		config := &rest.Config{Host: "https://karmada.example", TLSClientConfig: rest.TLSClientConfig{CAData: ca.Cert, CertData: pair.Cert, KeyData: pair.Key}}
		edit(config)
		return tu.Kubeconfig(t, config)
	}
	agent, asIs := rbac.AgentUser("a"), func(*rest.Config) {}
	creds := tu.Must(join.ParseKubeconfig(kubeconfig(agent, asIs)))(t)
	tu.Equal(t, creds.ClusterName, "a")
	creds.ClusterNamespace, creds.ProxyURL, creds.ServerName = "members", "socks5://proxy.example:1080", "other.example"
	creds.OwnEndpoint = true
	again := tu.Must(join.ParseKubeconfig(tu.Must(creds.Kubeconfig())(t)))(t)
	tu.Equal(t, fmt.Sprintf("%+v", again), fmt.Sprintf("%+v", creds))

	for want, data := range map[string][]byte{
		"has no cluster":          nil,
		"does not parse":          []byte("{"),
		"no current context":      []byte(strings.Replace(string(kubeconfig(agent, asIs)), "current-context: karmada", "", 1)),
		`is for "admin"`:          kubeconfig("admin", asIs),
		"rbac-generator":          kubeconfig(rbac.GeneratorUser, asIs),
		"lacks client-cert":       kubeconfig(agent, func(c *rest.Config) { c.CertData, c.BearerToken = nil, "secret" }),
		"does not match":          kubeconfig(agent, func(c *rest.Config) { c.KeyData = ca.Key }),
		"an https server":         kubeconfig(agent, func(c *rest.Config) { c.Host = "http://karmada.example" }),
		"no insecure-skip-tls-ve": kubeconfig(agent, func(c *rest.Config) { c.Insecure = true }),
	} {
		_, err := join.ParseKubeconfig(data)
		tu.Fails(t, err, want)
		tu.Omits(t, err.Error(), "PRIVATE", "secret")
	}
}
