package bootstraptest_test

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestAuthentication(t *testing.T) {
	conform(t, func(t *testing.T, c *target) {
		ctx := t.Context()
		whoami := func(label string, config *rest.Config) {
			review, err := tu.Client(t, config).AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, creating)
			c.say(label, outcome(err), review.Status.UserInfo.Username, review.Status.UserInfo.Groups)
		}
		anonymous := rest.AnonymousClientConfig(c.admin)
		whoami("anonymous", anonymous)
		whoami("certificate", c.as("alice", "g"))
		stranger, pair := rest.CopyConfig(anonymous), tu.NewCA(t).Client(t, "alice")
		stranger.CertData, stranger.KeyData = pair.Cert, pair.Key
		whoami("other CA", stranger)
		for _, config := range []*rest.Config{rest.CopyConfig(c.admin), c.as("alice")} {
			config.Impersonate.UserName = "bob"
			whoami("impersonating", config)
		}

		for _, token := range []struct{ id, key, value string }{
			{"good00", "auth-extra-groups", "system:bootstrappers:x"}, {"old000", "expiration", "2001-01-01T00:00:00Z"}, {"date00", "expiration", "soon"},
			{"usage0", "usage-bootstrap-authentication", "True"}, {"group0", "auth-extra-groups", "x"}, {"secret", "token-secret", "ffffffffffffffff"},
		} {
			data := map[string]string{"token-id": token.id, "token-secret": "0123456789abcdef", "usage-bootstrap-authentication": "true"}
			data[token.key] = token.value
			tu.Must(c.CoreV1().Secrets("kube-system").Create(ctx, &corev1.Secret{ObjectMeta: named("bootstrap-token-" + token.id), Type: corev1.SecretTypeBootstrapToken, StringData: data}, creating))(t)
		}
		// The real server's cache has every token once it has the last.
		last := rest.CopyConfig(anonymous)
		last.BearerToken = "secret.ffffffffffffffff"
		tu.Eventually(t, func() error { _, err := tu.Client(t, last).Discovery().ServerVersion(); return err })
		for _, id := range []string{"good00", "old000", "date00", "usage0", "group0", "secret"} {
			review := tu.Must(c.AuthenticationV1().TokenReviews().Create(ctx, &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: id + ".0123456789abcdef"}}, creating))(t)
			c.say(id, review.Status.Authenticated)
		}
		anonymous.BearerToken = "good00.0123456789abcdef"
		whoami("token", anonymous)
		anonymous.BearerToken = "old000.0123456789abcdef"
		whoami("expired token", anonymous)
	}, `
		anonymous: Forbidden  []
		certificate: ok alice [g system:authenticated]
		other CA: Unauthorized  []
		impersonating: ok bob [system:authenticated]
		impersonating: Forbidden  []
		good00: true
		old000: false
		date00: false
		usage0: false
		group0: false
		secret: false
		token: ok system:bootstrap:good00 [system:bootstrappers system:bootstrappers:x system:authenticated]
		expired token: Unauthorized  []`)
}

func TestAuthorization(t *testing.T) {
	conform(t, func(t *testing.T, c *target) {
		ctx, alice := t.Context(), tu.Client(t, c.as("alice"))
		rule := func(group, resource, verb string, names ...string) rbacv1.PolicyRule {
			return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: []string{verb}, ResourceNames: names}
		}
		binding := func(name, kind, role string) *rbacv1.RoleBinding {
			return &rbacv1.RoleBinding{ObjectMeta: named(name), RoleRef: rbacv1.RoleRef{Kind: kind, Name: role}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "alice"}}}
		}
		tu.Must(c.RbacV1().Roles("default").Create(ctx, &rbacv1.Role{ObjectMeta: named("r"), Rules: []rbacv1.PolicyRule{
			rule("", "secrets", "list", "mine"), rule("", "*", "get", "mine"), rule(rbacv1.GroupName, "*", "create"),
		}}, creating))(t)
		tu.Must(c.RbacV1().RoleBindings("default").Create(ctx, binding("r", "Role", "r"), creating))(t)
		secrets := alice.CoreV1().Secrets("default")
		tu.Eventually(t, func() error {
			_, err := secrets.List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=mine"})
			return err
		})
		c.note("her name")(secrets.Get(ctx, "mine", getting))
		c.note("all names")(secrets.List(ctx, metav1.ListOptions{}))
		_, err := alice.CoreV1().Secrets("kube-system").Get(ctx, "mine", getting)
		c.say("other namespace", err)
		c.note("held role")(alice.RbacV1().Roles("default").Create(ctx, &rbacv1.Role{ObjectMeta: named("a"), Rules: []rbacv1.PolicyRule{rule("", "secrets", "get", "mine")}}, creating))
		c.note("wider role")(alice.RbacV1().Roles("default").Create(ctx, &rbacv1.Role{ObjectMeta: named("b"), Rules: []rbacv1.PolicyRule{rule("", "secrets", "get")}}, creating))
		c.note("wider binding")(alice.RbacV1().RoleBindings("default").Create(ctx, binding("c", "ClusterRole", "cluster-admin"), creating))
		c.note("missing role")(alice.RbacV1().RoleBindings("default").Create(ctx, binding("d", "Role", "absent"), creating))
		for _, path := range []string{"/version", "/readyz", "/apis"} {
			c.say("anonymous "+path, outcome(tu.Client(t, rest.AnonymousClientConfig(c.admin)).Discovery().RESTClient().Get().AbsPath(path).Do(ctx).Error()))
		}
		for _, name := range []string{"cluster-admin", "system:node-bootstrapper"} {
			c.say(name, tu.Must(c.RbacV1().ClusterRoles().Get(ctx, name, getting))(t).Rules[0].Verbs)
		}
	}, `
		her name: NotFound
		all names: Forbidden
		other namespace: secrets "mine" is forbidden: User "alice" cannot get resource "secrets" in API group "" in the namespace "kube-system"
		held role: ok
		wider role: Forbidden
		wider binding: Forbidden
		missing role: NotFound
		anonymous /version: ok
		anonymous /readyz: ok
		anonymous /apis: Forbidden
		cluster-admin: [*]
		system:node-bootstrapper: [create get list watch]`)
}

func TestCSRsThatAreRefused(t *testing.T) {
	conform(t, func(t *testing.T, c *target) {
		post := func(label string, csr tu.CSR) {
			c.note(label)(c.CertificatesV1().CertificateSigningRequests().Create(t.Context(), csr.CertificateSigningRequest, metav1.CreateOptions{DryRun: dryRun}))
		}
		csr := tu.NewCSR(t, "u", func(request *x509.CertificateRequest) { request.Subject.Organization = []string{"g", "system:masters"} })
		post("system:masters", csr)
		csr.Spec.SignerName = "example.com/other"
		post("from another signer", csr)
		csr.Spec.SignerName = "other"
		post("no domain", csr)

		csr = tu.NewCSR(t, "u")
		block, _ := pem.Decode(csr.Spec.Request)
		block.Bytes[len(block.Bytes)-1]++
		csr.Spec.Request = pem.EncodeToMemory(block)
		post("wrong signature", csr)
	}, `
		system:masters: Forbidden
		from another signer: ok
		no domain: Invalid
		wrong signature: Invalid`)
}

func TestRegistration(t *testing.T) {
	conform(t, func(t *testing.T, c *target) {
		ctx, token := t.Context(), tu.Must(tokens.Generate())(t)
		tasks := bootstrap.Tasks(bootstrap.Config{Info: c.info, Generator: rbac.Confined, Agents: []string{"m"}, Tokens: []tokens.Spec{{Token: token}}})
		tu.Must(workflow.Run(ctx, c, append(append([]workflow.Task{bootstrap.CheckServer(bootstrap.ServerCheck{})}, tasks...), bootstrap.WaitReady(token, 2*time.Minute)...)))(t)
		c.say("second run changed", tu.Must(workflow.Run(ctx, c, tasks))(t).Changed())

		credentials := tu.Must(join.Run(ctx, join.Options{Endpoint: c.info.Server, Token: token, ClusterName: "m", Pins: tu.Must(c.info.Pins())(t), Validity: 10 * time.Hour}))(t)
		cert := tu.Must(certutil.ParseCertsPEM(credentials.Certificate))(t)[0]
		c.say("joined", cert.Subject, cert.NotAfter.Sub(cert.NotBefore).Round(time.Minute), credentials.Lacks, credentials.MayRenew)

		csrs := c.CertificatesV1().CertificateSigningRequests()
		request, _, err := agentcsr.New("n", time.Minute, time.Minute)
		tu.Check(t, err)
		c.note("short life")(csrs.Create(ctx, request, creating))
		request.Spec.ExpirationSeconds, request.Spec.SignerName, request.Spec.Username = nil, "example.com/other", "forged"
		request = tu.Must(csrs.Create(ctx, request, creating))(t)
		c.say("requester", request.Spec.Username, agentcsr.State(request))
		request.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.CertificateDenied, Status: corev1.ConditionTrue}}
		request = tu.Must(csrs.UpdateApproval(ctx, request.Name, request, updating))(t)
		request.Status.Conditions[0].Type = certificatesv1.CertificateApproved
		c.note("second verdict")(csrs.UpdateApproval(ctx, request.Name, request, updating))

		tu.Check(t, c.CoreV1().Secrets("kube-system").Delete(ctx, "bootstrap-token-"+token.ID(), metav1.DeleteOptions{}))
		tu.Eventually(t, func() error {
			if clusterinfo.VerifySignature(tu.Must(clusterinfo.Get(ctx, c))(t), token) == nil {
				return errStillSigned
			}
			return nil
		})
	}, `
		second run changed: false
		joined: CN=system:karmada:agent:m,O=system:karmada:agents 10h0m0s [] true
		short life: Invalid
		requester: admin nobody has approved it
		second verdict: Invalid`)
}

var errStillSigned = errors.New("cluster-info is still signed by a deleted token")
