package doctor_test

import (
	"crypto/tls"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

// trial returns the warnings for the plane's printed command, but that of its loopback address.
func (p plane) trial() string {
	p.t.Helper()
	var warnings []string
	// A loaded machine may not get through in the trial's five seconds.
	tu.Eventually(p.t, func() error {
		warnings = doctor.TryCommand(p.t.Context(), p.command())
		if text := strings.Join(warnings, "\n"); strings.Contains(text, "deadline exceeded") || strings.Contains(text, "no answer in time") {
			return errors.New(text)
		}
		return nil
	})
	tu.Contains(p.t, warnings[0], "is a loopback address")
	return strings.Join(warnings[1:], "\n")
}

// behind publishes a load balancer, which a test can then mend with no change to cluster-info.
func (p plane) behind(backends ...string) *tu.Balancer {
	balancer := tu.NewBalancer(p.t, backends...)
	p.publish(balancer.URL)
	return balancer
}

// cured sees that the admin's doctor, the member's, the trial and a real join all agree.
func (p plane) cured() {
	p.t.Helper()
	p.doctor(p.probing(ample)).clean().has("probe", doctor.OK, "authenticates")
	p.doctor(p.atPublished()).clean()
	tu.Equal(p.t, p.trial(), "")
	p.memberJoins()
}

func (p plane) atPublished() doctor.Options {
	opts := p.asMember()
	opts.Endpoint = p.command().Info.Server
	return opts
}

func TestAnIngressThatEndsTLS(t *testing.T) {
	p := newPlane(t)
	p.StartApprover(t)
	ingress := func(ca tu.KeyPair, clientAuth tls.ClientAuthType) string {
		return tu.Serve(t, ca.Server(t), clientAuth, tu.Forward(t, p.anonymous()))
	}
	public := tu.NewCA(t)
	balancer := p.behind(ingress(public, tls.NoClientCert))
	p.doctor(p.asAdmin()).has("endpoint", doctor.Fail, "asks for no client certificate", "pass TLS through").omits("--ca-file FILE")

	// Publishing the ingress's CA must not make it pass.
	p.publish(balancer.URL, p.info.CA, public.Cert)
	p.doctor(p.probing(ample)).has("endpoint", doctor.Fail, "pass TLS through").has("probe", doctor.Fail, "pass TLS through")
	p.doctor(p.atPublished()).has("endpoint", doctor.Fail, "pass TLS through")
	tu.Contains(t, p.trial(), "asks for no client certificate")

	// Only a certificate shows an ingress that asks for one, and drops it.
	balancer.Set(ingress(public, tls.RequestClientCert))
	p.doctor(p.probing(ample)).has("probe", doctor.Fail, "never reaches the API server", "pass TLS through")

	balancer.Set(p.Server)
	p.cured()
}

func TestAGatewayThatAnswersItself(t *testing.T) {
	p := quickPlane(t)
	p.StartApprover(t)
	balancer := p.behind(p.Server)
	for code, fix := range map[int]string{http.StatusBadGateway: "point the gateway at a running API server", http.StatusForbidden: "let members past the gateway's rules"} {
		balancer.Set(tu.Answering(t, p.CA.Server(t), code))
		p.doctor(p.probing(ample)).has("endpoint", doctor.Fail, strconv.Itoa(code), fix).has("anonymous", doctor.Unknown).has("probe", doctor.Fail, fix)
		p.doctor(p.atPublished()).has("endpoint", doctor.Fail, strconv.Itoa(code), fix).omits("fix: karmada-bootstrap init\n", "system:anonymous")
		tu.Contains(t, p.trial(), fix)
	}
	balancer.Set(p.Server)
	p.cured()
}

func TestOneBackendOfThree(t *testing.T) {
	p := quickPlane(t)
	p.StartApprover(t)
	nameless := tu.Serve(t, p.CA.ServerFor(t, time.Now().AddDate(1, 0, 0), "other.example"), tls.RequestClientCert, tu.Forward(t, p.anonymous()))
	balancer := p.behind(p.Server, nameless, p.Server)
	for range 3 {
		p.doctor(p.asAdmin()).has("endpoint", doctor.Fail, "127.0.0.1 is not among the certificate's names: other.example", "8 of 24 connections", "on every backend")
	}
	_, err := doctor.Wait(t.Context(), p.asAdmin(), time.Second)
	tu.Fails(t, err, "not healthy")

	balancer.Set(p.Server, p.Server, p.Server)
	p.cured()
}

func TestTheServersOwnCertificate(t *testing.T) {
	takeTurn(t)
	p := onReal(t, tu.Shared(t)).prepare(rbac.Wildcard)
	p.StartApprover(t)
	defer p.ServeCertificate(t, p.CA.Server(t))
	nextYear := time.Now().AddDate(1, 0, 0)

	p.publish(strings.Replace(p.Server, "127.0.0.1", "localhost", 1))
	const lacksName = "localhost is not among the certificate's names: karmada-apiserver.karmada-system.svc, 127.0.0.1"
	p.doctor(p.asAdmin()).has("endpoint", doctor.Fail, lacksName, "certSANs")
	tu.Contains(t, p.trial(), lacksName, "certSANs")
	p.ServeCertificate(t, p.CA.ServerFor(t, nextYear, "127.0.0.1", "localhost"))
	p.cured()

	p.publish(p.Server)
	p.ServeCertificate(t, p.CA.ServerFor(t, time.Now().Add(24*time.Hour), "127.0.0.1"))
	p.doctor(p.asAdmin()).has("endpoint", doctor.Warn, "expires in 23h", "--tls-cert-file").healthy()
	tu.Contains(t, p.trial(), "expires in 23h")

	p.ServeCertificate(t, p.CA.ServerFor(t, time.Now().Add(-time.Hour), "127.0.0.1"))
	// Other credentials get a new connection, as a new process would.
	admin := doctor.Options{Admin: p.as("another", "system:masters"), Timeout: ample}
	p.doctor(admin).has("server", doctor.Fail, "expired on", "--tls-cert-file").omits("--ca-file", "check --kubeconfig")
	p.doctor(p.asMember()).has("endpoint", doctor.Fail, "expired on", "--tls-cert-file").omits("init --ca-file")

	intermediate := p.CA.Intermediate(t, nextYear)
	p.ServeCertificate(t, intermediate.Server(t))
	p.doctor(p.asMember()).has("endpoint", doctor.Fail, "does not verify", "intermediate")
	p.ServeCertificate(t, intermediate.Server(t).WithChain(intermediate))
	p.cured()
}

func TestTheAdminsGatewayPlaysNoPart(t *testing.T) {
	p := quickPlane(t)
	p.StartApprover(t)
	// It takes anyone for the admin.
	access := tu.NewCA(t)
	opts := p.probing(ample)
	opts.Admin = p.anonymous()
	opts.Admin.Host, opts.Admin.CAData = tu.Serve(t, access.Server(t), tls.NoClientCert, http.StripPrefix("/karmada", tu.Forward(t, p.admin)))+"/karmada", access.Cert
	p.doctor(opts).clean()

	p.Delete(t, tu.Named("RoleBinding", "kube-public", "system:karmada:bootstrap-signer-clusterinfo"))
	p.settle()
	p.doctor(opts).has("anonymous", doctor.Fail, "system:anonymous may not get").has("probe", doctor.Fail, "cannot read cluster-info")
}

func TestProxiesAndAddresses(t *testing.T) {
	p := quickPlane(t)
	p.StartApprover(t)
	proxy := tu.NewProxy(t)
	opts := p.probing(ample)
	opts.Proxy = http.ProxyURL(proxy.URL)
	p.doctor(opts).has("endpoint", doctor.Fail, "the proxy "+proxy.URL.Host+" refuses", "403", "NO_PROXY").has("probe", doctor.Fail, "the proxy")
	proxy.Allow(p.Server)
	p.doctor(opts).clean()

	opts = p.asAdmin()
	opts.Endpoint = tu.FreeAddress(t)
	p.doctor(opts).has("endpoint", doctor.Fail, "is unreachable")
	opts.Endpoint = tu.ServeTLS(t, p.CA, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Date", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat))
	})
	p.doctor(opts).has("clock", doctor.Fail, "apart", "NTP")

	// Through a proxy, the name is not looked up.
	p.publish("karmada-apiserver.karmada-system.svc:5443")
	opts = p.probing(ample)
	opts.Proxy = http.ProxyURL(tu.NewProxy(t).URL)
	p.doctor(opts).has("endpoint", doctor.Warn, "in-cluster").has("endpoint", doctor.Unknown).has("anonymous", doctor.Unknown).has("probe", doctor.Unknown, "--endpoint")
	for endpoint, want := range map[string]string{"a.b.svc:5443": "is an in-cluster address", "karmada.example": "is an example address"} {
		command := p.command()
		command.Info.Server = endpoint
		warnings := doctor.TryCommand(t.Context(), command)
		tu.Equal(t, len(warnings), 1)
		tu.Contains(t, warnings[0], want, "init --endpoint")
	}
}
