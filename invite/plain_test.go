package invite_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// plainToken returns a working plain token, in the form that the helpers take.
func (p plane) plainToken() (plain invite.Invitation) {
	p.t.Helper()
	tu.Must(bootstrap.Issue(p.t.Context(), p.client, bootstrap.IssueOptions{Register: true, Wait: time.Minute, Deliver: func(c bootstrap.Command) error {
		plain.Command = c
		return nil
	}}))(p.t)
	return plain
}

// stopKarmada records opts, and waits until Karmada's approver would be refused.
func (p plane) stopKarmada(opts rbac.GeneratorOptions) {
	p.t.Helper()
	p.run(rbac.Generator(opts), rbac.AutoApprove())
	tu.AwaitText(p.t, func() (string, error) {
		allowed, err := agentcsr.MayCreate(p.t.Context(), p.client, "token", []string{tokens.Group}, "clusteragent")
		return map[bool]string{false: "refused"}[allowed], err
	}, "refused")
}

func TestInKarmadasPlaceOnlyAFreeNameIsApproved(t *testing.T) {
	t.Parallel()
	onBoth(t, "", func(t *testing.T, p plane) {
		p.stopKarmada(rbac.GeneratorOptions{TokenApprover: rbac.ControllerApprover})
		plain := p.plainToken()
		p.cluster("name: taken", "syncMode: Push")
		_, report := p.create(invite.Options{Cluster: "invited"})
		tu.Equal(t, report.Warnings, nil)
		for name, verdict := range map[string]string{
			"free":               "Approved: the agent of free",
			"taken":              "Denied: the name taken is taken",
			"invited":            "Denied: the name invited is taken by an invitation",
			"taken-impersonator": "could read the Secret of taken",
			"taken:abc123":       "Denied: cluster name",
		} {
			tu.Contains(t, p.decided(plain, agentCSR(t, name)), verdict)
		}
		tu.Equal(t, p.decided(plain, tu.NewCSR(t, "system:node:old")), "Pending")
		serving := agentCSR(t, "free")
		serving.Spec.Usages = append(serving.Spec.Usages, "server auth")
		tu.Contains(t, p.decided(plain, serving), "Denied", "its usages")
		capped := p.post(plain, agentCSR(t, "free"))
		p.run(invite.Approver{MaxValidity: time.Hour}.Task())
		tu.Contains(t, p.verdict(capped), "Denied", "at most 1h")

		withdrawn := p.plainToken()
		late := p.post(withdrawn, agentCSR(t, "free"))
		p.run(tokens.Delete(withdrawn.Command.Token.ID()), invite.Approver{}.Task())
		tu.Contains(t, p.verdict(late), "Denied", "was deleted")

		extra := rbac.Grant("extra", rbacv1.Subject{Kind: "User", Name: tu.Generator}, []workflow.Permission{{Verb: "get", Resource: "secrets"}})
		p.run(extra)
		tu.Contains(t, p.decided(plain, tu.NewCSR(t, tu.Generator)), "Denied", "not intact")
		tu.Must(workflow.Remove(t.Context(), p.client, []workflow.Task{extra}))(t)

		// A watch with the least rights serves register from start to end.
		p.watch()
		tu.Must(tu.Register(t, tu.Must(plain.Command.Register())(t), "registered"))(t)
	})
}

func TestUnderNoneNobodyApprovesAPlainToken(t *testing.T) {
	t.Parallel()
	onBoth(t, "", func(t *testing.T, p plane) {
		plain := p.plainToken()
		p.stopKarmada(rbac.GeneratorOptions{Mode: rbac.None, TokenApprover: rbac.ControllerApprover})
		for _, csr := range []tu.CSR{agentCSR(t, "free"), tu.NewCSR(t, tu.Generator)} {
			tu.Equal(t, p.decided(plain, csr), "Denied: this control plane admits members by invitation only")
		}
	})
}

func TestAPlainTokenIsLeftToKarmadaByDefault(t *testing.T) {
	t.Parallel()
	p, _ := inMemory(t, "", bootstraptest.NoApprover)
	tu.Equal(t, p.decided(p.plainToken(), agentCSR(t, "free")), "Pending")
}

func TestAMissingClusterAPIDoesNotShowThatANameIsFree(t *testing.T) {
	t.Parallel()
	onBoth(t, "", func(t *testing.T, p plane) {
		p.stopKarmada(rbac.GeneratorOptions{TokenApprover: rbac.ControllerApprover})
		p.joined()
		p.setReady("a")
		waiting := []string{p.post(p.plainToken(), agentCSR(t, "a")), p.post(p.invite("b"), agentCSR(t, "b")), p.post(p.rejoin(), csrFrom(t, "new"))}
		tokensBefore := p.tokenIDs()

		// The server's own answer for an API group that is not registered.
		client := (&tu.Traffic{Fault: func(_ int, r *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
			r.URL.Path = strings.Replace(r.URL.Path, "cluster.karmada.io", "missing.karmada.io", 1)
			return send()
		}}).Client(t, p.admin)
		for _, task := range []workflow.Task{invite.Approver{}.Task(), fleet.Remove(fleet.RemoveOptions{DeleteCluster: true}, "a"), fleet.Prune()} {
			report, err := workflow.Run(t.Context(), client, []workflow.Task{task})
			tu.Fails(t, err, "the Cluster API is not served")
			tu.Equal(t, report.Changed(), false)
		}
		for _, names := range [][]string{{"a"}, append(numbered(20), "a")} {
			_, err := createAll(t.Context(), client, invite.Options{}, names)
			tu.Fails(t, err, "the Cluster API is not served")
		}
		for _, name := range waiting {
			tu.Equal(t, p.verdict(name), "Pending")
		}
		tu.Equal(t, p.tokenIDs(), tokensBefore)
		p.only(standard)
	})
}
