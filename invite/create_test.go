package invite_test

import (
	"context"
	"encoding/base64"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestNoInvitationIsMadeThatKarmadaWouldApproveByItself(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.None, func(t *testing.T, p plane) {
		wide := rbac.Grant("wide", rbacv1.Subject{Kind: "Group", Name: "system:bootstrappers"},
			[]workflow.Permission{{Verb: "create", Group: certificatesv1.GroupName, Resource: "certificatesigningrequests/clusteragent"}})
		p.run(wide, rbac.WaitInForce(time.Minute, wide))
		for _, wait := range []time.Duration{0, time.Minute} {
			_, report, err := invite.Create(t.Context(), p.client, invite.Options{Cluster: "a", Wait: wait})
			tu.Fails(t, err, "would approve them for any name")
			tu.Equal(t, report.Entries, nil)
		}
	})
}

func TestCreateWorksOnClientGosFakes(t *testing.T) {
	t.Parallel()
	for _, client := range []*fake.Clientset{fake.NewSimpleClientset(), fake.NewClientset()} {
		tu.Must(bootstrap.Ensure(t.Context(), client, bootstrap.Config{Info: clusterinfo.Info{Server: "a.example", CA: tu.NewCA(t).Cert}}))(t)
		p := plane{t: t, client: client}
		for round := range 3 {
			invitation, _, err := invite.Create(t.Context(), client, invite.Options{Cluster: "a"}, workflow.RetryFor(time.Duration(round)))
			tu.Check(t, err)
			tu.Equal(t, p.tokenIDs(), []string{invitation.Command.Token.ID()})
		}
		client.PrependReactor("create", "subjectaccessreviews", func(k8stesting.Action) (bool, runtime.Object, error) {
			return true, &authorizationv1.SubjectAccessReview{Status: authorizationv1.SubjectAccessReviewStatus{Allowed: true}}, nil
		})
		_, _, err := invite.Create(t.Context(), client, invite.Options{Cluster: "a"})
		tu.Fails(t, err, "would approve them for any name")
	}
}

func TestADryRunWritesNothingAndGivesNoCommand(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.Confined, func(t *testing.T, p plane) {
		earlier := p.invite("a").Command.Token.ID()
		var traffic tu.Traffic
		invitation, report, err := invite.Create(t.Context(), traffic.Client(t, p.admin), invite.Options{Cluster: "a", Wait: time.Minute}, workflow.DryRun())
		tu.Check(t, err)
		tu.Equal(t, traffic.Take().Writes(), 0)
		tu.Contains(t, report.String(), " created", earlier+" deleted (the open invitation of a)")
		for _, line := range []func() (string, error){invitation.Command.Join, invitation.Command.Register} {
			_, err = line()
			tu.Fails(t, err, "token: missing")
		}
	})
}

func TestBadOptionsAreRefusedTogetherAndBeforeAnyRequest(t *testing.T) {
	t.Parallel()
	opts := invite.Options{TTL: time.Millisecond, Deploy: &member.Options{ClusterName: "x", APIEndpoint: "https://a.example"}}
	_, err := invite.CreateAll(t.Context(), nil, opts, []string{"a", "B", "rbac-generator"}, nil)
	is(t, err, workflow.ErrInvalid)
	is(t, err, member.ErrNoImage)
	tu.Fails(t, err, "ttl", `"B"`, "reserved", "must be empty", "cannot be that of 3 clusters")
	tu.Fails(t, invite.Options{}.Validate(), "cluster name: missing")
}

func TestDeployAlwaysGivesAJoinCommand(t *testing.T) {
	t.Parallel()
	p, _ := inMemory(t, rbac.Confined)
	invitation, report := p.create(invite.Options{Cluster: "a", Deploy: &member.Options{Image: "registry.example/agent:v1.14.0", Region: "east"}})
	tu.Equal(t, invitation.Register, false)
	line := tu.Must(invitation.Command.Join())(t)
	tu.Contains(t, line, "--cluster-name a --deploy --agent-image registry.example/agent:v1.14.0 --cluster-region east")
	tu.Omits(t, line, "--output-file")
	tu.Contains(t, report.String(), "cannot renew its certificate")
}

func TestAFailureLeavesNoNewTokenAndKeepsTheEarlierOne(t *testing.T) {
	t.Parallel()
	p, _ := inMemory(t, rbac.None, bootstraptest.NoBootstrapSigner)
	earlier, _, err := invite.Create(t.Context(), p.client, invite.Options{Cluster: "a"})
	tu.Check(t, err)
	_, report, err := invite.Create(t.Context(), p.client, invite.Options{Cluster: "a", Wait: 2 * time.Second})
	is(t, err, context.DeadlineExceeded)
	tu.Equal(t, report.Entries[len(report.Entries)-1].Action, workflow.Deleted)
	tu.Equal(t, p.tokenIDs(), []string{earlier.Command.Token.ID()})

	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	_, err = invite.CreateAll(ctx, p.client, invite.Options{}, []string{"a", "b", "c", "d"}, func([]invite.Invitation, workflow.Report) error {
		tu.Equal(t, len(p.tokenIDs()), 5)
		interrupt()
		return io.ErrClosedPipe
	})
	is(t, err, io.ErrClosedPipe)
	tu.Equal(t, p.tokenIDs(), []string{earlier.Command.Token.ID()})
}

func TestOnceDeliveredTheEarlierInvitationGoesEvenIfInterrupted(t *testing.T) {
	t.Parallel()
	p, _ := inMemory(t, rbac.None)
	p.invite("a")
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var id string
	tu.Must(invite.CreateAll(ctx, p.client, invite.Options{Cluster: "a"}, nil, func(invitations []invite.Invitation, _ workflow.Report) error {
		id = invitations[0].Command.Token.ID()
		interrupt()
		return nil
	}))(t)
	tu.Equal(t, p.tokenIDs(), []string{id})
}

func TestOfTwoWhoInviteOneNameAtOnceExactlyOneWins(t *testing.T) {
	tu.Concurrent(t)
	t.Parallel()
	onBoth(t, rbac.None, func(t *testing.T, p plane) {
		p.invite("a")
		var (
			traffic     [2]tu.Traffic
			invitations [2]invite.Invitation
			errs        [2]error
			stored, all sync.WaitGroup
		)
		stored.Add(len(traffic))
		for i := range traffic {
			traffic[i].Fault = func(_ int, r *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
				if tu.Verb(r) == "create" && strings.HasSuffix(r.URL.Path, "/secrets") {
					defer stored.Wait()
					defer stored.Done()
				}
				return send()
			}
			client := traffic[i].Client(t, p.admin)
			all.Go(func() {
				invitations[i], _, errs[i] = invite.Create(t.Context(), client, invite.Options{Cluster: "a", Wait: time.Hour})
			})
		}
		all.Wait()
		winner := slices.Index(errs[:], nil)
		if winner < 0 {
			t.Fatalf("both lost: %v", errs)
		}
		is(t, errs[1-winner], invite.ErrSuperseded)
		tu.Equal(t, p.tokenIDs(), []string{invitations[winner].Command.Token.ID()})
	})
}

func TestALoserDoesNotWaitForItsCancelledToken(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.None, func(t *testing.T, p plane) {
		var winner invite.Invitation
		overtake := sync.OnceFunc(func() { winner = p.invite("a") })
		traffic := tu.Traffic{Fault: func(_ int, r *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
			if strings.HasSuffix(r.URL.Path, "/tokenreviews") {
				overtake()
			}
			return send()
		}}
		_, _, err := invite.Create(t.Context(), traffic.Client(t, p.admin), invite.Options{Cluster: "a", Wait: time.Minute})
		is(t, err, invite.ErrSuperseded)
		tu.Omits(t, err.Error(), "gave up", "kube-apiserver")
		tu.Equal(t, p.tokenIDs(), []string{winner.Command.Token.ID()})
	})
}

func TestAnExistingAgentKeepsItsOptions(t *testing.T) {
	t.Parallel()
	for _, others := range []int{0, 20} {
		p, _ := inMemory(t, rbac.Confined)
		p.run(rbac.Agents(rbac.AgentOptions{ClusterNamespace: "members", UpdateCluster: true}, "a"))
		invitations := tu.Must(createAll(t.Context(), p.client, invite.Options{Cluster: "a"}, append(numbered(others), "b", "a")))(t)
		tu.Equal(t, len(invitations), others+2)
		a, b := invitations[0], invitations[others+1]
		tu.Equal(t, []string{a.Command.ClusterNamespace, b.Command.ClusterNamespace}, []string{"members", "karmada-cluster"})
		tu.Equal(t, []bool{a.Register, b.Register}, []bool{false, true})
		tu.Equal(t, agentsOn(t, p.client)[0], agentStatus{Name: "a", User: standard, ClusterNamespace: "members", UpdateCluster: true})
	}
}

func TestTheDeclaredPermissionsAreEnoughToInvite(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.Confined, func(t *testing.T, p plane) {
		p.namespaces("karmada-cluster")
		inviter := tu.Client(t, p.granted("inviter", invite.CreatePermissions("karmada-cluster")))
		p.cluster("name: member-0", "syncMode: Pull")
		// Few names and many take different paths, and so do a first and a second invitation.
		for _, n := range []int{1, 1, 12, 12} {
			tu.Must(createAll(t.Context(), inviter, invite.Options{Rejoin: true, Agent: rbac.AgentOptions{UpdateCluster: n > 1}}, numbered(n)))(t)
			tu.Equal(t, len(p.tokenIDs()), n)
		}
	})
}

func TestWithoutAnonymousReadTheCommandNeedsNoDiscovery(t *testing.T) {
	t.Parallel()
	onBoth(t, rbac.Confined, func(t *testing.T, p plane) {
		noAnonymousRead, info := true, tu.Must(clusterinfo.Read(t.Context(), p.client))(t)
		tu.Must(bootstrap.Ensure(t.Context(), p.client, bootstrap.Config{Info: info, NoAnonymousRead: &noAnonymousRead}))(t)
		p.watch()
		invitation := p.invite("a")
		tu.Equal(t, invitation.Register, false)
		line := tu.Must(invitation.Command.Join())(t)
		tu.Omits(t, line, "--discovery-token-ca-cert-hash")
		ca := tu.Must(base64.StdEncoding.DecodeString(strings.Trim(tu.Flag(line, "--ca-data"), "'")))(t)
		tu.Must(join.Run(t.Context(), join.Options{Endpoint: info.Server, CA: ca, Token: invitation.Command.Token, ClusterName: "a"}))(t)
	})
}

func TestNoInvitationPutsAnAgentInADangerousNamespace(t *testing.T) {
	t.Parallel()
	p, _ := inMemory(t, rbac.None)
	_, _, err := invite.Create(t.Context(), p.client, invite.Options{Cluster: "a", Agent: rbac.AgentOptions{ClusterNamespace: "kube-system"}})
	is(t, err, rbac.ErrUnsafeNamespace)

	// An agent that registered by other means may have rights there already.
	for _, obj := range tu.Must(rbac.Agents(rbac.AgentOptions{}, "a").Objects())(t) {
		if obj.GetNamespace() == "karmada-cluster" {
			obj.SetNamespace("kube-system")
		}
		p.run(workflow.Objects("theirs", obj))
	}
	_, report, err := invite.Create(t.Context(), p.client, invite.Options{Cluster: "a"})
	is(t, err, rbac.ErrUnsafeNamespace)
	tu.Fails(t, err, `the agent of a has its rights in the cluster namespace "kube-system"`)
	tu.Equal(t, report.Entries, nil)

	record := []byte(`{"data": {"clusterNamespace": "kube-system"}}`)
	tu.Must(p.client.CoreV1().ConfigMaps("kube-system").Patch(t.Context(), "karmada-bootstrap-generator", types.MergePatchType, record, metav1.PatchOptions{}))(t)
	invitation, report := p.create(invite.Options{Cluster: "b"})
	tu.Equal(t, invitation.Command.ClusterNamespace, "karmada-cluster")
	tu.Contains(t, report.String(), "in place of the recorded")
}

func TestCreateTakesItsTokenBackIfTheEarlierOneCannotBeCancelled(t *testing.T) {
	t.Parallel()
	p, s := inMemory(t, rbac.None)
	earlier := p.invite("a").Command.Token.ID()
	s.PrependReactor("delete", "secrets", func(action k8stesting.Action) (bool, runtime.Object, error) {
		return strings.HasSuffix(action.(k8stesting.DeleteAction).GetName(), earlier), nil, apierrors.NewBadRequest("it stays")
	})
	_, _, err := invite.Create(t.Context(), p.client, invite.Options{Cluster: "a"})
	tu.Fails(t, err, "it stays")
	tu.Omits(t, err.Error(), "are good")
	tu.Equal(t, p.tokenIDs(), []string{earlier})
}
