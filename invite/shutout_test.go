package invite_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/audit"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// standard is the user name that Karmada, and every earlier release, gives the agent of the cluster a.
const standard = "system:karmada:agent:a"

func userOf(invitation invite.Invitation) string {
	return rbac.AgentUser(invitation.Command.ClusterName) + ":" + invitation.Command.Token.ID()
}

// bound returns each user that a binding of the agent of a names, once for each binding.
func (p plane) bound() (users []string) {
	p.t.Helper()
	add := func(name string, subjects []rbacv1.Subject) {
		for _, s := range subjects {
			if name == "system:karmada:a:agent" || name == "system:karmada:a:agent-secret" || name == "system:karmada:a:agent-work" {
				users = append(users, s.Name)
			}
		}
	}
	api := p.client.RbacV1()
	for _, b := range tu.Must(api.ClusterRoleBindings().List(p.t.Context(), metav1.ListOptions{}))(p.t).Items {
		add(b.Name, b.Subjects)
	}
	for _, b := range tu.Must(api.RoleBindings("").List(p.t.Context(), metav1.ListOptions{}))(p.t).Items {
		add(b.Name, b.Subjects)
	}
	return users
}

// only checks that this user, and no other, has the rights of a. With "", nobody has them.
func (p plane) only(user string) {
	p.t.Helper()
	if user == "" {
		tu.Equal(p.t, p.bound(), nil)
		return
	}
	tu.Equal(p.t, p.bound(), []string{user, user, user})
	tu.Equal(p.t, p.status(), agentStatus{Name: "a", User: user, ClusterNamespace: p.status().ClusterNamespace, Present: p.status().Present})
}

// status is that of the agent of a.
func (p plane) status() agentStatus {
	p.t.Helper()
	for _, agent := range agentsOn(p.t, p.client) {
		if agent.Name == "a" {
			return agent
		}
	}
	return agentStatus{}
}

func (p plane) try(tasks ...workflow.Task) error {
	_, err := workflow.Run(p.t.Context(), p.client, tasks)
	return err
}

func remove(names ...string) workflow.Task { return fleet.Remove(fleet.RemoveOptions{}, names...) }

func add(names ...string) workflow.Task { return rbac.Agents(rbac.AgentOptions{}, names...) }

func restore(name string) workflow.Task {
	return rbac.Agents(rbac.AgentOptions{Restore: true}, name)
}

// admit uses a new invitation of a as join does, and returns the user.
func (p plane) admit(opts invite.Options) string {
	p.t.Helper()
	opts.Cluster = "a"
	invitation, _ := p.create(opts)
	tu.Contains(p.t, p.decided(invitation, tu.NewCSR(p.t, userOf(invitation))), "Approved")
	return userOf(invitation)
}

// leave does what Karmada does when the Cluster a is deleted.
func (p plane) leave() {
	p.t.Helper()
	ctx, api := p.t.Context(), p.client.RbacV1()
	tu.Check(p.t, api.RoleBindings("karmada-es-a").DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	tu.Check(p.t, api.Roles("karmada-es-a").DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	namespaces := p.client.CoreV1().Namespaces()
	tu.Check(p.t, namespaces.Delete(ctx, "karmada-es-a", metav1.DeleteOptions{}))
	if terminating, err := namespaces.Get(ctx, "karmada-es-a", metav1.GetOptions{}); err == nil {
		terminating.Spec.Finalizers = nil
		tu.Must(namespaces.Finalize(ctx, terminating, metav1.UpdateOptions{}))(p.t)
	}
}

func TestARemovedCertificateStaysOut(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.Confined, func(t *testing.T, p plane) {
		p.run(add("a", "b"))
		tu.Contains(t, tu.Must(p.runAsDeclared(remove("a")))(t).String(), "a watch that an agent has open", "restart every replica")
		p.only("")
		tu.Equal(t, p.status(), agentStatus{Name: "a", Removed: true})
		tu.Equal(t, p.run(remove("a")).Changed(), false)

		for _, task := range []workflow.Task{add("a"), add(standard), add("b", "a", "c"), rbac.Agents(rbac.AgentOptions{}, "a")} {
			is(t, p.try(task), rbac.ErrRemoved)
		}
		tu.Equal(t, p.agents(), []string{"b", "c"})
		declared := bootstrap.Config{Info: tu.Must(bootstrap.CommandFor(t.Context(), p.client, p.invite("c").Command.Token))(t).Info, Agents: []string{"a", "d"}}
		tu.Contains(t, tu.Must(bootstrap.Ensure(t.Context(), p.client, declared))(t).String(), "warning: skipped "+standard+": it was removed")
		tu.Equal(t, p.agents(), []string{"b", "c", "d"})

		invitation := p.invite("a")
		tu.Equal(t, invitation.Register, false)
		p.only("")
		tu.Contains(t, p.decided(invitation, agentCSR(t, "a")), "Denied: "+standard+" was removed")
		tu.Contains(t, p.decided(invitation, tu.NewCSR(t, standard+":abc123")), "Denied")
		p.watch()
		first := tu.Must(joinWith(t, invitation.Command))(t)
		tu.Equal(t, []any{first.ClusterName, first.User, first.Lacks}, []any{"a", userOf(invitation), []string(nil)})
		p.only(first.User)
		tu.Equal(t, tu.Must(first.Renew(t.Context(), join.RenewOptions{}))(t).User, first.User)
		tu.Equal(t, p.run(add("a")).Changed(), false)
		tu.Equal(t, tu.Must(bootstrap.Ensure(t.Context(), p.client, declared))(t).Changed(), false)
		is(t, p.try(add(standard)), rbac.ErrRemoved)

		// The certificate learns of its removal, and the next admission is not for it either.
		p.run(remove("a"))
		tu.Eventually(t, func() error {
			if !tu.Must(first.Verify(t.Context()))(t).Removed {
				return errors.New("it does not know of its removal")
			}
			return nil
		})
		second := tu.Must(joinWith(t, p.invite("a").Command))(t)
		p.only(second.User)
		is(t, p.try(add(first.User)), rbac.ErrRemoved)
		tu.Equal(t, second.Removed, false)

		// Leaving in good order forgets no removal.
		p.leave()
		p.run(fleet.Prune())
		is(t, p.try(add("a")), rbac.ErrRemoved)
		p.only("")
		tu.Equal(t, p.status(), agentStatus{})

		// A removal also holds for a user of whom there is no trace.
		p.run(remove("a"))
		is(t, p.try(add(second.User)), rbac.ErrRemoved)
		tu.Equal(t, p.run(fleet.Prune()).Entries, []workflow.Entry{})
	})
}

func TestRegisterCannotGiveARemovedNameItsRights(t *testing.T) {
	tu.Versioned(t)
	t.Parallel()
	p := onServer(t, tu.Shared(t), rbac.Confined)
	plain := p.plainToken()
	line := tu.Must(plain.Command.Register())(t)
	tu.Must(tu.Register(t, line, "a"))(t)
	p.run(remove("a"))
	p.leave()
	tu.Eventually(t, func() error {
		mark := &authorizationv1.ResourceAttributes{Verb: "match", Group: "karmada-bootstrap", Resource: "removed-agents", Name: standard}
		if !tu.Must(request.Allowed(t.Context(), p.client, tu.Generator, []string{rbac.AgentGroup}, mark))(t) {
			return errors.New("the authorizer has not seen the record")
		}
		return nil
	})
	_, err := tu.Register(t, line, "a")
	tu.Fails(t, err, "this cluster's agent was removed")
	p.only("")
	tu.Equal(t, tu.Must(audit.Generator(t.Context(), p.client, rbac.GeneratorOptions{}))(t), nil)
	tu.Must(tu.Register(t, line, "b"))(t)

	p.stopKarmada(rbac.GeneratorOptions{TokenApprover: rbac.ControllerApprover})
	tu.Contains(t, p.decided(plain, agentCSR(t, "a")), "Denied: "+standard+" was removed")
}

func TestARestoreUndoesTheLastRemovalOnly(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.None, func(t *testing.T, p plane) {
		p.run(add("a"), remove("a"))
		tu.Must(p.runAsDeclared(restore("a")))(t)
		p.only(standard)
		tu.Equal(t, p.run(add("a")).Changed(), false)

		p.run(remove("a"))
		invited := p.admit(invite.Options{})
		tu.Equal(t, p.run(restore("a")).Changed(), false)
		// An invitation that nobody has used is no admission.
		p.run(remove("a"))
		p.invite("a")
		p.run(remove("a"))
		dry := tu.Must(workflow.Run(t.Context(), p.client, []workflow.Task{restore("a")}, workflow.DryRun()))(t)
		p.only("")
		tu.Equal(t, p.run(restore("a")).Entries, dry.Entries)
		p.only(invited)
		tu.Equal(t, p.run(restore("a")).Changed(), false)
		is(t, p.try(add(standard)), rbac.ErrRemoved)

		p.run(restore(standard))
		p.only(standard)
	})
}

func TestARejoinEndsTheEarlierCertificate(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.None, func(t *testing.T, p plane) {
		p.joined()
		// A second Secret role, as from a change of the cluster namespace.
		p.run(rbac.Agents(rbac.AgentOptions{ClusterNamespace: "members"}, "a"))
		p.rejoin()
		tu.Equal(t, p.bound(), slices.Repeat([]string{standard}, 4))

		first := p.admit(invite.Options{Rejoin: true})
		tu.Equal(t, p.bound(), slices.Repeat([]string{first}, 4))
		second := p.admit(invite.Options{Rejoin: true})
		tu.Equal(t, p.bound(), slices.Repeat([]string{second}, 4))

		// Even with all the rights gone, neither comes back.
		p.run(rbac.RemoveAgents(rbac.AgentOptions{}, "a"))
		for _, name := range []string{"a", first} {
			is(t, p.try(add(name)), rbac.ErrRemoved)
		}
		// It was no removal, so there is none to show or to undo.
		tu.Equal(t, p.status().Removed, false)
		is(t, p.try(restore("a")), rbac.ErrRemoved)
		p.run(add(second))
		p.only(second)
	})
}

func TestACertificateFromBeforeAnInvitationGetsNothingFromIt(t *testing.T) {
	t.Parallel()
	p, _ := inMemory(t, rbac.None)
	invitation := p.invite("a")
	p.only("")
	tu.Equal(t, p.status().Lacks, nil)
	tu.Contains(t, p.decided(invitation, tu.NewCSR(t, userOf(invitation))), "Approved")
	p.only(userOf(invitation))

	p, _ = inMemory(t, rbac.Confined)
	p.stopKarmada(rbac.GeneratorOptions{TokenApprover: rbac.ControllerApprover})
	user := p.admit(invite.Options{})
	p.only(user)
	p.run(fleet.Prune())
	for _, id := range p.tokenIDs() {
		tu.Check(t, p.client.CoreV1().Secrets("kube-system").Delete(t.Context(), "bootstrap-token-"+id, metav1.DeleteOptions{}))
	}
	tu.Contains(t, p.decided(p.plainToken(), agentCSR(t, "a")), "Denied", "joined with an invitation")
	p.only(user)
}

func TestAMemberThatLeftInGoodOrderCanRegisterAgain(t *testing.T) {
	t.Parallel()
	for _, prune := range []bool{true, false} {
		p, _ := inMemory(t, rbac.Confined)
		departed := p.admit(invite.Options{})
		p.leave()
		if prune {
			p.run(fleet.Prune())
			tu.Equal(t, p.status(), agentStatus{})
		}
		invitation := p.invite("a")
		tu.Equal(t, invitation.Register, true)
		tu.Contains(t, p.decided(invitation, agentCSR(t, "a")), "Approved")
		p.only(standard)
		p.run(rbac.RemoveAgents(rbac.AgentOptions{}, "a"))
		// Where the new member took its place, it cannot come back.
		tu.Equal(t, errors.Is(p.try(add(departed)), rbac.ErrRemoved), !prune)
	}
}

func TestTheRightsStayWithTheirUser(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.None, func(t *testing.T, p plane) {
		user, api := p.admit(invite.Options{}), p.client.RbacV1()
		tu.Check(t, api.ClusterRoleBindings().Delete(t.Context(), "system:karmada:a:agent", metav1.DeleteOptions{}))
		p.run(add("a"))
		p.only(user)
		p.leave()
		p.run(add("a", "b", "c", "d"))
		p.only(user)
		for _, task := range []workflow.Task{add(standard), remove(standard)} {
			is(t, p.try(task), rbac.ErrOtherUser)
		}
		p.only(user)

		// As after etcd is restored to before the member joined.
		p.run(rbac.RemoveAgents(rbac.AgentOptions{}, "a"), add(user))
		p.only(user)
	})
}

func TestRemovingANameThatNeverExistedChangesNothing(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.None, func(t *testing.T, p plane) {
		p.invite("a")
		p.cluster("name: pushed", "syncMode: Push")
		report, err := p.runAsDeclared(remove("a", "typo", "pushed"))
		is(t, err, fleet.ErrUnknown)
		tu.Fails(t, err, "cluster pushed, typo:")
		tu.Equal(t, report.Entries, []workflow.Entry{})

		// An earlier release's removal left nothing behind.
		p.run(remove("system:karmada:agent:earlier"))
		is(t, p.try(add("earlier")), rbac.ErrRemoved)
	})
}

// interleave runs other before one request of task, and then check. It goes through the requests
// in steps of stride, each time on a new control plane.
func interleave(t *testing.T, stride int, setUp func(plane), task func(context.Context, kubernetes.Interface) error, other, check func(plane)) {
	for at := 1; ; at += stride {
		p, server := inMemory(t, rbac.None)
		setUp(p)
		var (
			one sync.Mutex
			ran bool
		)
		traffic := tu.Traffic{Fault: func(n int, _ *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
			one.Lock()
			defer one.Unlock()
			if n == at {
				ran = true
				other(p)
			}
			return send()
		}}
		err := task(t.Context(), traffic.Client(t, p.admin))
		if !ran {
			tu.Check(t, err)
			tu.Equal(t, min(at, 5), 5)
			return
		}
		t.Run(fmt.Sprint("before request ", at), func(t *testing.T) {
			p.t = t
			if !errors.Is(err, rbac.ErrRemoved) {
				tu.Check(t, err)
			}
			check(p)
		})
		server.Close()
	}
}

func running(task workflow.Task) func(context.Context, kubernetes.Interface) error {
	return func(ctx context.Context, client kubernetes.Interface) error {
		_, err := workflow.Run(ctx, client, []workflow.Task{task})
		return err
	}
}

func TestPruneSparesANameThatIsAdmittedMeanwhile(t *testing.T) {
	tu.Slow(t)
	t.Parallel()
	admitWhilePruning(t, 5)
}

func TestLongPruneSparesANameThatIsAdmittedAtAnyMoment(t *testing.T) {
	tu.Long(t)
	admitWhilePruning(t, 1)
}

func admitWhilePruning(t *testing.T, stride int) {
	departed := func(p plane) {
		p.run(add("a"))
		p.leave()
	}
	var user string
	interleave(t, stride, departed, running(fleet.Prune()), func(p plane) { user = p.admit(invite.Options{}) }, func(p plane) { p.only(user) })

	// The other way round, with enough names that the rights are read with lists.
	var invitations []invite.Invitation
	interleave(t, stride, departed, func(ctx context.Context, client kubernetes.Interface) (err error) {
		invitations, err = createAll(ctx, client, invite.Options{}, []string{"a", "b", "c"})
		return err
	}, func(p plane) { p.run(fleet.Prune()) }, func(p plane) {
		tu.Contains(p.t, p.decided(invitations[0], tu.NewCSR(p.t, userOf(invitations[0]))), "Approved")
		p.only(userOf(invitations[0]))
	})
}

func TestReconcilingDoesNotUndoWhatOvertakesIt(t *testing.T) {
	tu.Slow(t)
	t.Parallel()
	// One binding is missing, so that the run has something to write.
	drifted := func(p plane) {
		p.joined()
		tu.Check(p.t, p.client.RbacV1().RoleBindings("karmada-cluster").Delete(p.t.Context(), "system:karmada:a:agent-secret", metav1.DeleteOptions{}))
	}
	interleave(t, 1, drifted, running(add("a")), func(p plane) { p.run(remove("a")) }, func(p plane) { p.only("") })
	var user string
	interleave(t, 1, drifted, running(add("a")), func(p plane) { user = p.admit(invite.Options{Rejoin: true}) }, func(p plane) { p.only(user) })
}

func TestAnApproverDoesNotUndoARemovalThatOvertakesIt(t *testing.T) {
	t.Parallel()
	interleave(t, 1, func(p plane) {
		invitation := p.invite("a")
		p.post(invitation, tu.NewCSR(p.t, userOf(invitation)))
	}, running(invite.Approver{}.Task()), func(p plane) { p.run(remove("a")) }, func(p plane) { p.only("") })
}

func TestAMemberCannotJoinUnderASecondName(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.None, func(t *testing.T, p plane) {
		p.cluster("name: pushed", "syncMode: Push, id: same")
		invitation := p.invite("a")
		tu.Contains(t, p.decided(invitation, csrFrom(t, "same")), "Denied", `a member already, as "pushed"`, "set spec.syncMode of that Cluster to Pull")
		p.only("")
		tu.Contains(t, p.decided(invitation, csrFrom(t, "other")), "Approved")

		_, _, err := invite.Create(t.Context(), p.client, invite.Options{Cluster: "pushed", Wait: time.Minute})
		is(t, err, invite.ErrTaken)
		tu.Fails(t, err, "Push mode", "set spec.syncMode of its Cluster to Pull")
	})
}
