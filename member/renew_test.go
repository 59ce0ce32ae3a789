package member_test

import (
	"context"
	"crypto/tls"
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestRenew(t *testing.T) {
	tu.Slow(t)
	w := inMemory(t)
	w.fails(member.Renew(member.RenewOptions{}), member.ErrNoCredentials)
	w.fails(member.Renew(member.RenewOptions{Wait: -1}), workflow.ErrInvalid)
	w.joined(member.Options{})
	w.patchDeployment(`{"spec": {"template": {"spec": {"nodeSelector": {"pool": "infra"}}}}}`)
	before := w.read("")
	both := slices.Concat(before.Credentials.CA, tu.NewCA(t).Cert)
	w.admin(clusterinfo.Publish(clusterinfo.Info{Server: w.join.Endpoint, CA: both}, nil))

	// A rule that was recorded since must not keep an agent from renewing.
	newer := tu.Must(rbac.ParseAgentRules([]byte(`workRole: [{apiGroups: [a], resources: [b], verbs: [get]}]`)))(t)
	w.admin(rbac.Generator(rbac.GeneratorOptions{AgentRules: newer}), clusterinfo.Publish(clusterinfo.Info{}, &clusterinfo.Options{}))
	tu.Equal(t, tu.Must(before.Credentials.Verify(t.Context()))(t).LacksAdded, []string{"get on b.a in karmada-es-a"})

	renew := member.Renew(member.RenewOptions{Wait: long, Renew: join.RenewOptions{Validity: 48 * time.Hour, Progress: w.tell}})
	tu.Contains(t, w.run(renew, workflow.DryRun()).String(), "karmada-kubeconfig updated", "restarted")
	tu.Equal(t, w.csrs(), 1)
	tu.Contains(t, w.run(renew).String(), "karmada-kubeconfig updated", "restarted")
	tu.Contains(t, w.progress.String(), "cluster a is Ready")
	after := w.read("")
	tu.Equal(t, after.Credentials.CA, both)
	tu.Equal(t, time.Until(after.Credentials.Expires).Round(time.Hour), 48*time.Hour)
	tu.Equal(t, after.Deployment.Spec.Template.Spec, before.Deployment.Spec.Template.Spec)
	tu.Omits(t, after.Deployment.Spec.Template.Annotations["karmada-bootstrap/credentials"], before.Deployment.Spec.Template.Annotations["karmada-bootstrap/credentials"])
	// Deploy agrees with Renew on what a restart takes.
	unchanged(t, w.run(deploy(member.Options{})))

	tu.Check(t, w.member.AppsV1().Deployments("karmada-system").Delete(t.Context(), "karmada-agent", metav1.DeleteOptions{}))
	tu.Contains(t, w.run(renew).String(), "restart the agent yourself")
}

func TestTheTimeoutsHoldWithAServerThatNeverAnswers(t *testing.T) {
	w, ca := inMemory(t), tu.NewCA(t)
	silent := tu.Serve(t, ca.Server(t), tls.RequestClientCert, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	creds := tu.Must(join.Run(t.Context(), w.join))(t)
	creds.Server, creds.CA = silent, ca.Cert
	w.run(creds.SecretTask("default"))
	const timeout = 300 * time.Millisecond
	w.fails(member.Renew(member.RenewOptions{Namespace: "default", Renew: join.RenewOptions{Timeout: timeout}}), context.DeadlineExceeded)
	w.fails(member.Leave(member.LeaveOptions{Namespace: "default", Timeout: timeout}), context.DeadlineExceeded)

	w.useMember(tu.Must(creds.RESTConfig())(t))
	w.join.Timeout = timeout
	w.fails(member.Join(member.JoinOptions{Join: w.join}), context.DeadlineExceeded)
}

func TestAnExpiredCertificateCannotRenewAndIsReplacedByAJoin(t *testing.T) {
	w := inMemory(t)
	w.joined(member.Options{Region: "north"})
	config := tu.Must(w.read("").Credentials.RESTConfig())(t)
	expired := tu.NewCA(t).ClientUntil(t, time.Now().Add(-time.Hour), rbac.AgentUser("a"), rbac.AgentGroup)
	config.CertData, config.KeyData = expired.Cert, expired.Key
	w.run(tu.Must(join.ParseKubeconfig(tu.Kubeconfig(t, config)))(t).SecretTask("karmada-system"))
	w.fails(member.Renew(member.RenewOptions{}), join.ErrRejected, "expired on")

	w.run(member.Join(member.JoinOptions{Join: w.join, Wait: long}))
	tu.Equal(t, w.read("").Options.Region, "north")
}
