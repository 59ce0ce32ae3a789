package doctor_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

var yes = true

// anonymousGate is off by default in Kubernetes 1.31.
const anonymousGate = "--feature-gates=AnonymousAuthConfigurableEndpoints=true"

func authenticationConfig(t *testing.T, paths ...string) string {
	return "--authentication-config=" + tu.File(t, "authentication.yaml",
		"apiVersion: apiserver.config.k8s.io/v1beta1\nkind: AuthenticationConfiguration\nanonymous: {enabled: true, conditions: [{path: "+strings.Join(paths, "}, {path: ")+"}]}")
}

// Restarts are slow, so one control plane goes through all the faults that need its flags changed.
func TestFaultsInTheControlPlanesFlags(t *testing.T) {
	tu.Versioned(t)
	t.Parallel()
	const clusterInfoPath = "/api/v1/namespaces/kube-public/configmaps/cluster-info"
	cp := tu.Start(t, tu.Options{
		NotKarmada: true, Controllers: "bootstrapsigner,csrsigning", ControllerFlags: []string{"--use-service-account-credentials"},
		APIServerFlags: []string{anonymousGate, authenticationConfig(t, "/livez")},
	})
	p := onReal(t, cp).prepare(rbac.Wildcard)
	step := func(name string, run func(*testing.T, plane)) {
		if !t.Run(name, func(t *testing.T) { run(t, p.in(t)) }) {
			t.FailNow()
		}
	}

	step("not Karmada", func(_ *testing.T, p plane) {
		p.doctor(p.probing(ample)).has("server", doctor.Fail, "not Karmada").has("cluster-api", doctor.Fail, "not served").has("probe", doctor.Unknown, "nothing is written")
	})

	step("a member's own kubeconfig", func(t *testing.T, p plane) {
		p.Kubectl(t, "", "create", "deployment", "karmada-agent", "--image", "registry.example/agent", "--", "agent", "--karmada-kubeconfig=/kubeconfig", "--cluster-name=a")
		tu.Equal(t, len(p.doctor(p.asAdmin()).has("server", doctor.Fail, "a member cluster's", "doctor --member -n default").Findings), 1)
		p.doctor(doctor.Options{Member: p.admin, Namespace: "default", Timeout: ample}).has("secret", doctor.Fail, "does not exist").has("pods", doctor.Fail, "no pod")
	})

	step("karmada-aggregated-apiserver is down", func(t *testing.T, p plane) {
		// An aggregated API whose Service does not exist is unavailable, and nothing is dialled.
		service := tu.Unstructured(t, `{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1alpha1.cluster.karmada.io}, spec: {group: cluster.karmada.io,
version: v1alpha1, groupPriorityMinimum: 1, versionPriority: 1, insecureSkipTLSVerify: true, service: {namespace: default, name: absent}}}`)
		p.InstallCRD(t, tu.Works, "Work", "Namespaced")
		p.Create(t, service)
		p.awaitClusterAPI("unable to handle")
		pending := p.post(p.withToken(p.token), tu.NewCSR(t, "system:karmada:agent:a"))
		p.awaitAge(pending)
		member := p.asMember()
		member.CA = p.CA.Cert
		p.doctor(member).has("cluster-api", doctor.Fail, "karmada-aggregated-apiserver")
		p.doctor(p.asAdmin()).has("cluster-api", doctor.Fail, "unavailable", "karmada-aggregated-apiserver").has("agents", doctor.Unknown, "Cluster API").
			has("csr", doctor.Fail, "the Cluster API is unavailable", "karmada-aggregated-apiserver").omits("agentcsrapproving")

		p.Delete(t, service)
		p.InstallCRD(t, tu.Clusters, "Cluster", "Cluster")
		tu.Check(t, p.Client.CertificatesV1().CertificateSigningRequests().Delete(t.Context(), pending.Name, metav1.DeleteOptions{}))
	})

	step("anonymous access is limited", func(t *testing.T, p plane) {
		for _, opts := range []doctor.Options{p.asAdmin(), p.asMember()} {
			p.doctor(opts).has("anonymous", doctor.Fail, "limited", "--authentication-config", clusterInfoPath)
		}
		tu.Contains(t, p.trial(), "--authentication-config")
	})

	step("the signer's Role is gone", func(t *testing.T, p plane) {
		p.Delete(t, tu.Named("Role", "kube-public", "system:controller:bootstrap-signer"))
		p.settle()
		p.run(tokens.Ensure(tokens.Spec{Token: tu.Must(tokens.Generate())(t)}))
		p.doctor(p.asAdmin()).has("signature", doctor.Fail, "the signer may not update configmaps in kube-public", "restart kube-apiserver")
	})

	// This follows the last two fixes, and adds a name that has a certificate and a CA of its own.
	public := tu.NewCA(t)
	named := public.ServerFor(t, time.Now().AddDate(1, 0, 0), "localhost")
	cp.RestartAPIServer(t, anonymousGate, authenticationConfig(t, "/livez", clusterInfoPath), "--tls-sni-cert-key="+tu.File(t, "sni.crt", named.Cert)+","+tu.File(t, "sni.key", named.Key))
	cp.ResumeControllers(t)
	step("cured, and healthy with SNI", func(t *testing.T, p plane) {
		p.StartApprover(t)
		p.publish(strings.Replace(p.Server, "127.0.0.1", "localhost", 1), public.Cert)
		p.cured()
	})

	step("the signer's CA is not accepted", func(t *testing.T, p plane) {
		p.StartApprover(t)
		signer := tu.NewCA(t).Intermediate(t, time.Now().AddDate(1, 0, 0))
		cp.SignWith(t, signer)
		p.doctor(p.probing(ample)).has("probe", doctor.Fail, "rejects a certificate", "--client-ca-file")
		// The CSRs of one second have no order.
		tu.Check(t, p.Client.CertificatesV1().CertificateSigningRequests().DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
		tu.Must(tu.Certificate(t, p.withToken(p.token), tu.NewCSR(t, "system:karmada:agent:a")))(t)
		p.doctor(p.asAdmin()).has("csr", doctor.Warn, "does not accept for clients", "--client-ca-file")

		// The serving, signing and admin's CAs now all differ.
		cp.AcceptClients(t, signer)
		p.cured()
	})

	cp.RestartAPIServer(t, "--enable-bootstrap-token-auth=false")
	step("bootstrap tokens are off", func(_ *testing.T, p plane) {
		p.publish(p.Server, p.CA.Cert)
		p.doctor(p.probing(brief)).has("token-auth", doctor.Fail, "authentication is off", "--enable-bootstrap-token-auth").has("probe", doctor.Fail, "--enable-bootstrap-token-auth")
		p.doctor(p.asMember()).has("token", doctor.Fail, "authentication is off", "--enable-bootstrap-token-auth")
	})

	cp.RestartAPIServer(t, "--anonymous-auth=false")
	step("anonymous access is off", func(_ *testing.T, p plane) { p.withoutAnonymousAccess() })

	cp.StopAPIServer()
	report, err := doctor.Wait(t.Context(), doctor.Options{Admin: p.admin, Timeout: time.Second}, time.Second)
	tu.Fails(t, err, "not healthy after 1s")
	tu.Contains(t, report.String(), "does not answer")
}

func TestAnonymousAccessIsOff(t *testing.T) {
	takeTurn(t)
	inMemory(t, bootstraptest.NoAnonymous).prepare("").withoutAnonymousAccess()
}

func (p plane) withoutAnonymousAccess() {
	for _, opts := range []doctor.Options{p.asAdmin(), p.asMember()} {
		p.doctor(opts).has("anonymous", doctor.Fail, "anonymous access is off", "--anonymous-auth=false", "--authentication-config", "init --no-anonymous-read")
	}
	tu.Contains(p.t, p.trial(), "anonymous access is off")

	p.ensure(bootstrap.Config{NoAnonymousRead: &yes})
	p.StartApprover(p.t)
	p.approveInvitations()
	command := p.invite(invite.Options{Cluster: "invited"})
	p.doctor(p.probing(ample)).clean()
	tu.Equal(p.t, len(doctor.TryCommand(p.t.Context(), command)), 1)
	p.joins(command)
}

func (p plane) awaitClusterAPI(phrase string) {
	p.t.Helper()
	tu.Eventually(p.t, func() error {
		err := p.Client.Discovery().RESTClient().Get().AbsPath("/apis/cluster.karmada.io/v1alpha1/clusters").MaxRetries(0).Do(p.t.Context()).Error()
		if err == nil || !strings.Contains(err.Error(), phrase) {
			return errors.Join(errors.New("another answer"), err)
		}
		return nil
	})
}
