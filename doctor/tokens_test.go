package doctor_test

import (
	"strings"
	"testing"
	"time"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

// settleTokens returns once the authenticator and the signer have seen every earlier change to a token.
func (p plane) settleTokens() {
	p.t.Helper()
	mark := tu.Must(tokens.Generate())(p.t)
	p.run(tokens.Ensure(tokens.Spec{Token: mark}), tokens.WaitAccepted(mark, time.Minute), clusterinfo.WaitForSignature(mark, time.Minute))
}

func TestTokens(t *testing.T) {
	p := newPlane(t)
	for problem, c := range map[string]struct{ patch, asMember string }{
		"expired":                        {`expiration: "2001-01-01T00:00:00Z"`, "it has expired"},
		"is mistyped":                    {`token-secret: "0000000000000000"`, "is mistyped"},
		"is malformed":                   {`auth-extra-groups: admins`, "rejects"},
		"is in the wrong group":          {`auth-extra-groups: "system:bootstrappers:kubeadm"`, "wrong group"},
		"lacks the usage authentication": {`usage-bootstrap-authentication: "True"`, "lacks that usage"},
		"lacks the usage signing":        {`usage-bootstrap-signing: "false"`, ""},
	} {
		admin, member := p.asAdmin(), p.asMember()
		admin.Token = tu.Must(tokens.Generate())(t)
		member.Token, member.Pins = admin.Token, tu.Must(p.info.Pins())(t)
		p.run(tokens.Ensure(tokens.Spec{Token: admin.Token}))
		p.Patch(t, tu.Named("Secret", "kube-system", "bootstrap-token-"+admin.Token.ID()), "stringData: {"+c.patch+"}")
		p.settleTokens()
		p.doctor(admin).has("token", doctor.Fail, problem, "token create")
		if c.asMember != "" {
			p.doctor(member).has("token", doctor.Fail, c.asMember)
		} else {
			p.doctor(member).has("signature", doctor.Fail, "no signature")
		}
	}
	p.run(tokens.Ensure(tokens.Spec{Token: p.token, NeverExpire: true}))
	admin, member := p.asAdmin(), p.asMember()
	admin.Token = tu.Must(tokens.Generate())(t)
	member.Token = admin.Token
	p.doctor(admin).has("token", doctor.Warn, "never expire: "+p.token.ID()).has("token", doctor.Fail, "is absent")
	p.doctor(member).has("token", doctor.Unknown, "not sent")
}

// Nothing wakes the signer when a token expires, so its signature stays.
func TestAnExpiredTokenWithNoCleaner(t *testing.T) {
	p := newPlane(t)
	p.StartApprover(t)
	member := p.asMember()
	member.Token = tu.Must(tokens.Generate())(t)
	expires := time.Now().Add(3 * time.Second)
	p.run(tokens.Ensure(tokens.Spec{Token: member.Token}))
	p.Patch(t, tu.Named("Secret", "kube-system", "bootstrap-token-"+member.Token.ID()), "stringData: {expiration: '"+expires.Format(time.RFC3339)+"'}")
	member.Pins = tu.Must(p.info.Pins())(t)
	time.Sleep(time.Until(expires))

	found := p.doctor(member).has("token", doctor.Fail, "rejects token "+member.Token.ID()+": it has expired")
	for _, f := range found.Findings {
		if f.Check == "token" && !strings.HasPrefix(f.Fix, "on the control plane, karmada-bootstrap token create") {
			t.Errorf("the first fix is not a new token: %s", f.Fix)
		}
	}
	p.memberJoins()
}

func TestInvitations(t *testing.T) {
	p := newPlane(t)
	p.token = p.invite(invite.Options{Cluster: "a"}).Token
	opts := p.asAdmin()
	opts.Token = p.token
	p.doctor(opts).has("invitations", doctor.OK, "--probe")

	p.post(p.withToken(p.token), tu.NewCSR(t, rbac.AgentUser("a")))
	p.run(invite.Approver{}.Task())
	opts.ClusterName = "b"
	p.doctor(opts).has("invitations", doctor.Fail, "has been used").has("invitations", doctor.Fail, "invites a, not b")

	p.Delete(t, tu.Named("ClusterRoleBinding", "", "system:karmada:agent-bootstrap-invited"))
	p.Patch(t, tu.Named("ClusterRoleBinding", "", "system:karmada:agent-autoapprove-bootstrap"), `subjects: [{kind: Group, name: "system:bootstrappers"}]`)
	p.settle()
	p.doctor(opts).has("invitations", doctor.Fail, tokens.InvitedGroup+" may not create").has("invitations", doctor.Fail, "for any name")
	p.doctor(p.asMember()).has("token", doctor.Fail, "may not create", "invite NAME")
}
