package test

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestWithKarmadaEachFixCuresItsFinding(t *testing.T) {
	s := &site{T: t, karmada: tu.StartKarmada(t), agent: tu.NewRealAgent(t)}
	s.followsEachFix(s.agent.Run)
}

// Karmada's proxy, webhook and agent have stand-ins here. Both API servers are real.
func TestLongEachFixCuresItsFinding(t *testing.T) {
	tu.Long(t)
	t.Parallel()
	cp := tu.Start(t, tu.Options{})
	s := &site{T: t, karmada: &tu.Karmada{ControlPlane: cp}}
	admin := tu.WithClusterProxy(t, cp.Admin(), nil)
	admin.BearerToken = "without-which-kubectl-would-prompt"
	cp.Kubeconfig = tu.File(t, "admin", tu.Kubeconfig(t, admin))

	webhook := tu.Serve(t, cp.CA.Server(t), tls.NoClientCert, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if json.NewDecoder(r.Body).Decode(&review) == nil {
			review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(review)
		}
	}))
	tu.Must(cp.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Create(t.Context(), &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "mutating-config"},
		Webhooks: []registrationv1.MutatingWebhook{{
			Name: "work.karmada.io", ClientConfig: registrationv1.WebhookClientConfig{URL: &webhook, CABundle: cp.CA.Cert},
			SideEffects: ptr.To(registrationv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create, registrationv1.Update},
				Rule:       registrationv1.Rule{APIGroups: []string{tu.Works.Group}, APIVersions: []string{"*"}, Resources: []string{tu.Works.Resource}},
			}},
		}},
	}, metav1.CreateOptions{}))(t)
	s.followsEachFix(tu.StandInAgent)
}

func (s *site) followsEachFix(agent tu.Program) {
	// A Deployment controller would add pods that nothing runs, and doctor would report them.
	s.member = tu.Start(s, tu.Options{NotKarmada: true, Controllers: "serviceaccount-token"})
	tu.RunAgents(s, s.member.Admin(), agent)
	s.admin("init --generator none --endpoint " + s.karmada.Server + " --ca-file " + tu.File(s, "ca.crt", s.karmada.CA.Cert))
	s.joinsThroughAGateway()
	s.losesItsToken()
	s.losesItsCluster()
	s.hasFlagsThatAreGone()
	s.neverLoadsItsCertificate()
	s.hasAnOldCAInItsWebhooks()
}

func (s *site) joinsThroughAGateway() {
	ca := tu.NewCA(s)
	gateway := tu.Serve(s, ca.Server(s), tls.NoClientCert, http.StripPrefix("/clusters/c1", tu.Forward(s, s.member.Admin()))) + "/clusters/c1"
	kubeconfig := tu.File(s, "gateway", tu.Kubeconfig(s, &rest.Config{Host: gateway, TLSClientConfig: rest.TLSClientConfig{CAData: ca.Cert}}))
	_, output := s.sh(s.karmada.Kubeconfig, 0, "karmada-bootstrap enroll a --member-kubeconfig "+kubeconfig+agentImage)
	tu.Contains(s, output, "goes through a gateway")
	tu.Equal(s, s.read().Options.APIEndpoint, "")
	s.drawsNoFinding()

	s.Log("A member that is out of reach is no failure either.")
	s.admin("enroll a --member-kubeconfig " + kubeconfig + " --cluster-api-endpoint https://127.0.0.1:1")
	s.drawsNoFinding()

	s.Log("An earlier release has stored the gateway.")
	s.admin("enroll a --member-kubeconfig " + kubeconfig + " --cluster-api-endpoint " + gateway)
	s.finds(s.member, "--member", "proxy", doctor.Warn, gateway, "--cluster-api-endpoint")
	_, output = s.sh(s.karmada.Kubeconfig, 0, "karmada-bootstrap enroll a --member-kubeconfig "+kubeconfig)
	tu.Contains(s, output, "the cluster proxy fails", "unchanged")
	s.follow(s.karmada.ControlPlane, s.finds(s.karmada.ControlPlane, "--cluster-name a", "proxy", doctor.Fail, gateway, "x509"))
	s.isUsable()
}

func (s *site) losesItsToken() {
	garble := func(cp *tu.ControlPlane, secret, key string, value []byte) {
		secrets := cp.Client.CoreV1().Secrets("karmada-cluster")
		stored := tu.Must(secrets.Get(s.Context(), secret, metav1.GetOptions{}))(s)
		stored.Data[key] = value
		tu.Must(secrets.Update(s.Context(), stored, metav1.UpdateOptions{}))(s)
	}
	for what, fault := range map[string]func(){
		"its Secret on the member is deleted": func() { s.member.Delete(s, tu.Named("Secret", "karmada-cluster", "karmada-impersonator")) },
		"both copies are from another signing key": func() {
			garble(s.member, "karmada-impersonator", "token", []byte("old"))
			garble(s.karmada.ControlPlane, "a-impersonator", "token", []byte("old"))
		},
		"an enrollment was cut off after it deleted the stored one": func() { s.karmada.Delete(s, tu.Named("Secret", "karmada-cluster", "a-impersonator")) },
		"the member has had another CA":                             func() { garble(s.karmada.ControlPlane, "a", "caBundle", tu.NewCA(s).Cert) },
	} {
		s.Log("The proxy fails: " + what)
		fault()
		s.finds(s.member, "--member", "proxy", doctor.Warn, "enroll a")
		s.finds(s.karmada.ControlPlane, "", "proxy", doctor.Warn, "enroll a")
		s.follow(s.karmada.ControlPlane, s.finds(s.karmada.ControlPlane, "--cluster-name a", "proxy", doctor.Fail))
		s.isUsable()
	}

	s.Log("CAs that an admin has put there, and that work, outlast a new token.")
	garble(s.karmada.ControlPlane, "a", "caBundle", slices.Concat(s.member.CA.Cert, tu.NewCA(s).Cert))
	garble(s.karmada.ControlPlane, "a-impersonator", "token", []byte("old"))
	s.finds(s.karmada.ControlPlane, "", "proxy", doctor.Warn)
	tu.Omits(s, s.admin("enroll a --member-kubeconfig "+s.member.Kubeconfig), "karmada-cluster/a deleted")
}

func (s *site) losesItsCluster() {
	deleteCluster := func() {
		// Karmada may take the agent's rights away before the agent has let go of its Works. The Cluster then stays while it is Ready.
		s.karmada.Kubectl(s, "", "delete", "cluster", "a", "--wait=false")
		tu.Eventually(s, func() error {
			works := s.karmada.Dynamic.Resource(tu.Works).Namespace("karmada-es-a")
			for _, work := range tu.Must(works.List(s.Context(), metav1.ListOptions{}))(s).Items {
				_, _ = works.Patch(s.Context(), work.GetName(), types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`), metav1.PatchOptions{})
			}
			if s.karmada.Kubectl(s, "", "get", "cluster", "a", "--ignore-not-found") != "" {
				return errors.New("the Cluster is still there")
			}
			return nil
		})
		// Karmada has done this by now, and nobody does it beside the stand-ins.
		s.karmada.Kubectl(s, "", "delete", "rolebinding", "-n", "karmada-es-a", "system:karmada:a:agent-work", "--ignore-not-found")
	}
	deleteCluster()
	s.finds(s.karmada.ControlPlane, "", "agents", doctor.Warn, "was deleted while its agent runs")
	found := s.finds(s.karmada.ControlPlane, "--cluster-name a", "cluster-name", doctor.Fail, "was deleted while its agent runs")
	s.admin("agent add a")
	s.finds(s.karmada.ControlPlane, "--cluster-name a", "cluster-name", doctor.Fail, "was deleted while its agent runs")
	s.follow(s.karmada.ControlPlane, found)
	s.isUsable()

	deleteCluster()
	s.follow(s.karmada.ControlPlane, s.finds(s.member, "--member", "rights", doctor.Fail))
	s.follow(s.member, s.finds(s.member, "--member", "heartbeat", doctor.Fail, "was deleted while its agent runs"))
	// The record of the agent went with the Cluster's namespace, and a member cannot write it.
	tu.Omits(s, s.admin("enroll a --member-kubeconfig "+s.member.Kubeconfig), "Deployment", "Secret")
	s.isUsable()
}

func (s *site) hasFlagsThatAreGone() {
	s.member.Kubectl(s, "", "-n", "karmada-system", "patch", "deployment", "karmada-agent", "--type=json", "-p",
		`[{"op": "add", "path": "/spec/template/spec/containers/0/args", "value": ["--bind-address=127.0.0.1", "--secure-port=10357", "--v=2"]}]`)
	s.finds(s.member, "--member", "pods", doctor.Fail, "unknown flag: --bind-address")
	s.onMember(0, "karmada-bootstrap member deploy --agent-image docker.io/karmada/karmada-agent:v1.18.1")
	s.isUsable()

	tu.Contains(s, s.onMember(1, "karmada-bootstrap member deploy --agent-arg --v=2 --agent-arg --no-such-flag --wait 5s"), "hint: karmada-bootstrap member deploy --agent-arg '--v=2'; or")
	s.follow(s.member, s.finds(s.member, "--member", "pods", doctor.Fail, "unknown flag: --no-such-flag"))
	s.isUsable()
}

func (s *site) neverLoadsItsCertificate() {
	tu.Contains(s, s.onMember(0, "karmada-bootstrap member deploy --agent-arg --leader-elect=false"), "will not renew", "without leader election")
	s.follow(s.member, s.finds(s.member, "--member", "renewal", doctor.Warn, "without leader election"))
	s.member.Kubectl(s, "", "-n", "karmada-system", "scale", "deployment/karmada-agent", "--replicas=2")
	s.follow(s.member, s.finds(s.member, "--member", "renewal", doctor.Warn, "standby"))

	s.Log("The agent starts with a certificate that is about to expire, and its Secret then gets the next.")
	life := 15 * time.Second
	if s.agent != nil {
		// The real agent first waits for the Lease of the last to run out.
		life = time.Minute
	}
	next, expiry := s.read().Credentials, time.Now().Add(life)
	short, pair := s.karmada.Anonymous(), s.karmada.CA.ClientUntil(s, expiry, next.User, rbac.AgentGroup)
	short.CertData, short.KeyData = pair.Cert, pair.Key
	s.onMember(0, "karmada-bootstrap member deploy --from-file "+tu.File(s, "short", tu.Kubeconfig(s, short)))
	tu.Must(workflow.Run(s.Context(), s.member.Client, []workflow.Task{next.SecretTask("karmada-system")}))(s)
	tu.Eventually(s, func() error {
		heartbeat, err := s.karmada.Client.CoordinationV1().Leases("karmada-cluster").Get(s.Context(), "a", metav1.GetOptions{})
		if err == nil && heartbeat.Spec.RenewTime.Sub(expiry) < 2*time.Second {
			return errors.New("there has been no heartbeat since the certificate expired")
		}
		return err
	})
	// This is the restart that an agent with a standby replica needs after each renewal.
	tu.Contains(s, s.onMember(0, "karmada-bootstrap member deploy"), "karmada-agent updated")
	s.isUsable()
}

func (s *site) hasAnOldCAInItsWebhooks() {
	configs := s.karmada.Client.AdmissionregistrationV1().MutatingWebhookConfigurations()
	swapCA := func(ca []byte) (old []byte) {
		config := tu.Must(configs.Get(s.Context(), "mutating-config", metav1.GetOptions{}))(s)
		for i := range config.Webhooks {
			old, config.Webhooks[i].ClientConfig.CABundle = config.Webhooks[i].ClientConfig.CABundle, ca
		}
		tu.Must(configs.Update(s.Context(), config, metav1.UpdateOptions{}))(s)
		return old
	}
	right := swapCA(tu.NewCA(s).Cert)
	s.finds(s.karmada.ControlPlane, "", "works", doctor.Fail, "work.karmada.io", "x509", "caBundle")
	s.finds(s.member, "--member", "works", doctor.Fail, "caBundle")
	output := s.onMember(1, "karmada-bootstrap member leave --delete-workloads")
	tu.Contains(s, output, "no Work can be written", "caBundle")
	tu.Omits(s, output, "not Ready")
	tu.Check(s, s.workload(fmt.Sprint("work-", s.workloads)))

	swapCA(right)
	s.isUsable()
	s.onMember(0, "karmada-bootstrap member leave --delete-workloads")
}

// examine runs doctor, whatever its exit code.
func (s *site) examine(cp *tu.ControlPlane, flags string) (report doctor.Report) {
	s.Helper()
	out := tu.Run(s, "", "sh", "-c", program(s)+" doctor -o json --timeout 30s --kubeconfig "+cp.Kubeconfig+" "+flags+" 2>/dev/null; true")
	tu.Check(s, json.Unmarshal([]byte(out), &report))
	return report
}

// finds waits for a finding that has the phrases, and returns its fix.
func (s *site) finds(cp *tu.ControlPlane, flags, check string, status doctor.Status, phrases ...string) (fix string) {
	s.Helper()
	tu.AwaitText(s, func() (string, error) {
		report := s.examine(cp, flags)
		for _, f := range report.Findings {
			if f.Check == check && f.Status == status {
				fix = f.Fix
				s.Logf("doctor %s: %s\n  fix: %s", flags, f.Cause, fix)
				return f.Cause + "\n" + fix, nil
			}
		}
		time.Sleep(time.Second)
		return "", fmt.Errorf("no %s of %s in:\n%s", status, check, report)
	}, phrases...)
	return fix
}

// follow runs the first command of a fix, with its capitals filled in.
func (s *site) follow(on *tu.ControlPlane, fix string) {
	s.Helper()
	fix = regexp.MustCompile(`(kubectl|karmada-bootstrap) [^,;]+`).FindString(fix)
	s.sh(on.Kubeconfig, 0, strings.NewReplacer("FILE", s.member.Kubeconfig, "URL", s.member.Server, "kubectl", tu.Binary(s, "kubectl")).Replace(fix))
}

func (s *site) drawsNoFinding() {
	s.Helper()
	tu.Eventually(s, func() error {
		for _, report := range []doctor.Report{s.examine(s.karmada.ControlPlane, "--cluster-name a"), s.examine(s.member, "--member")} {
			for _, f := range report.Findings {
				if f.Status != doctor.OK && !strings.Contains(f.Cause, "is a loopback address") && !strings.Contains(f.Cause, "no live token") {
					time.Sleep(time.Second)
					return errors.New(report.String())
				}
			}
		}
		return nil
	})
}

// isUsable checks both paths to the member, and that neither doctor nor enroll has anything left to do.
func (s *site) isUsable() {
	s.Helper()
	s.workloads++
	name := fmt.Sprint("work-", s.workloads)
	admin := tu.Client(s, tu.Must(clientcmd.BuildConfigFromFlags("", s.karmada.Kubeconfig))(s))
	tu.Eventually(s, func() error {
		return admin.Discovery().RESTClient().Get().AbsPath("/apis/cluster.karmada.io/v1alpha1/clusters/a/proxy/version").Do(s.Context()).Error()
	})
	s.drawsNoFinding()
	tu.CreateWork(s, s.karmada.Dynamic, "a", name)
	tu.Eventually(s, func() error { return s.workload(name) })
	tu.Omits(s, s.admin("enroll a --dry-run --member-kubeconfig "+s.member.Kubeconfig), "Deployment", "Secret")
}
