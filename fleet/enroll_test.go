package fleet_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestMain(m *testing.M) { tu.Main(m) }

const (
	image, newer, broken = "agent:v1.18.0", "agent:v1.18.1", "agent:broken"
	// long is a wait that ends as soon as the member is Ready, and short one that must run out.
	long, short = time.Minute, 2 * time.Second
)

// plane is a control plane on which no approver runs.
type plane struct {
	*testing.T
	kubernetes.Interface
	config   *rest.Config
	clusters dynamic.ResourceInterface
}

func serve(t *testing.T, leaveOut ...bootstraptest.Option) *rest.Config {
	server := bootstraptest.NewServer(leaveOut...)
	t.Cleanup(server.Close)
	return server.Config()
}

func inMemory(t *testing.T) plane {
	t.Parallel()
	return prepare(t, serve(t, bootstraptest.NoApprover), bootstrap.Config{})
}

func prepare(t *testing.T, config *rest.Config, cfg bootstrap.Config) plane {
	p := plane{t, tu.Client(t, config), config, tu.Must(dynamic.NewForConfig(config))(t).Resource(tu.Clusters)}
	cfg.Info = clusterinfo.Info{Server: config.Host, CA: config.CAData}
	p.run(bootstrap.Tasks(cfg)...)
	return p
}

func (p plane) run(tasks ...workflow.Task) {
	p.Helper()
	tu.Must(workflow.Run(p.Context(), p, tasks))(p)
}

func (p plane) publish(endpoint string, moreCAs ...[]byte) {
	p.run(clusterinfo.Publish(clusterinfo.Info{Server: endpoint, CA: slices.Concat(append(moreCAs, p.config.CAData)...)}, nil))
}

// seen returns what the control plane knows of its first member.
func (p plane) seen() fleet.Member { return tu.Must(fleet.List(p.Context(), p))(p)[0] }

// cluster is a would-be member of a plane.
type cluster struct {
	plane
	name   string
	config *rest.Config
	client kubernetes.Interface
}

// idle returns a cluster that starts no pod.
func (p plane) idle(name string) cluster {
	config := serve(p.T, bootstraptest.NotKarmada)
	return cluster{p, name, config, tu.Client(p, config)}
}

// member returns a cluster that is enrolled and Ready.
func (p plane) member(name string, program tu.Program) cluster {
	p.Helper()
	c := p.idle(name)
	tu.RunAgents(p, c.config, program)
	c.enroll(fleet.EnrollOptions{Agent: member.Options{Image: image}, Wait: long})
	return c
}

func (c cluster) try(opts fleet.EnrollOptions) (fleet.Enrollment, error) {
	opts.Cluster, opts.Member = c.name, c.client
	return fleet.Enroll(c.Context(), c.Interface, opts)
}

func (c cluster) enroll(opts fleet.EnrollOptions) fleet.Enrollment {
	c.Helper()
	return tu.Must(c.try(opts))(c)
}

// counted enrolls, and returns the requests of both sides.
func (c cluster) counted(opts fleet.EnrollOptions, runOpts ...workflow.Option) (tu.Requests, error) {
	var traffic tu.Traffic
	opts.Cluster, opts.Member = c.name, traffic.Client(c, c.config)
	_, err := fleet.Enroll(c.Context(), traffic.Client(c, c.plane.config), opts, runOpts...)
	return traffic.Take(), err
}

func (c cluster) isSettled(opts fleet.EnrollOptions) {
	c.Helper()
	tu.Must(c.counted(opts))(c).Within(c, 30, 0)
}

func (c cluster) isRefused(opts fleet.EnrollOptions, want error) {
	c.Helper()
	requests, err := c.counted(opts)
	if !errors.Is(err, want) {
		c.Fatalf("want an error that matches %q, got %v", want, err)
	}
	tu.Omits(c, err.Error(), "karmada-bootstrap ", "--rejoin")
	requests.Within(c, 100, 0)
}

func (c cluster) agent() member.Agent {
	c.Helper()
	return tu.Must(member.Find(c.Context(), c.client, "", c.name))(c)
}

// hasRights asks as the agent, once the authorizer has caught up.
func (c cluster) hasRights(want bool) {
	c.Helper()
	creds := c.agent().Credentials
	tu.Eventually(c, func() error {
		verified, err := creds.Verify(c.Context())
		if err == nil && (len(verified.Lacks) == 0) != want {
			return fmt.Errorf("%s lacks %q", creds.User, verified.Lacks)
		}
		return err
	})
}

func (c cluster) secretKeys() int {
	return len(tu.Must(c.client.CoreV1().Secrets("karmada-system").Get(c.Context(), join.SecretName, metav1.GetOptions{}))(c).Data)
}

func (c cluster) spec(field string) string {
	value, _, _ := unstructured.NestedString(tu.Must(c.clusters.Get(c.Context(), c.name, metav1.GetOptions{}))(c).Object, "spec", field)
	return value
}

func (c cluster) store(config *rest.Config) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "karmada-system", Name: join.SecretName}, Data: map[string][]byte{join.SecretName: tu.Kubeconfig(c, config)}}
	tu.Must(workflow.Run(c.Context(), c.client, []workflow.Task{workflow.Objects("secret", secret)}))(c)
}

var withImage = fleet.EnrollOptions{Agent: member.Options{Image: image}}

func TestEnrollWorksInEveryModeWithNoToken(t *testing.T) {
	t.Parallel()
	yes := true
	for _, cfg := range []bootstrap.Config{{}, {Generator: rbac.Wildcard}, {Generator: rbac.None, NoAnonymousRead: &yes}, {ClusterNamespace: "members", TokenApprover: rbac.ControllerApprover}} {
		p := prepare(t, serve(t), cfg)
		c := p.idle("a")
		c.isRefused(fleet.EnrollOptions{}, member.ErrNoImage)
		tu.Equal(t, tu.Must(c.counted(withImage, workflow.DryRun()))(t).Writes(), 0)
		_, _, err := invite.Create(t.Context(), p, invite.Options{Cluster: "a"})
		tu.Check(t, err)

		tu.Equal(t, c.enroll(withImage).New, true)
		c.hasRights(true)
		tu.Contains(t, c.agent().Credentials.User, "system:karmada:agent:a:")
		tu.Equal(t, len(tu.Must(tokens.List(t.Context(), p))(t)), 0)
		c.isSettled(fleet.EnrollOptions{})
		tu.Equal(t, []string{p.seen().Agent.Image, p.seen().Agent.Endpoint}, []string{image, p.config.Host})
	}
}

// A member's whole life, on real servers and with no right but those that EnrollPermissions names.
func TestEnrollOnRealServers(t *testing.T) {
	tu.Versioned(t)
	t.Parallel()
	cp, cluster := tu.Start(t, tu.Options{}), tu.SharedWith(t, tu.Options{NotKarmada: true, NoControllers: true})
	p := prepare(t, cp.Admin(), bootstrap.Config{})
	grant := rbac.Grant("enroller", rbacv1.Subject{Kind: rbacv1.UserKind, Name: "enroller"}, fleet.EnrollPermissions())
	p.run(grant, rbac.WaitInForce(long, grant))
	p.config = cp.As(t, "enroller")
	c := p.idle("a")
	c.config, c.client = cluster.Admin(), cluster.Client
	enroll := func(opts fleet.EnrollOptions) {
		t.Helper()
		opts.Wait = long
		tu.Must(c.counted(opts))(t)
		c.isSettled(fleet.EnrollOptions{Wait: long})
		c.hasRights(true)
	}
	tu.Equal(t, tu.Must(c.counted(withImage, workflow.DryRun()))(t).Writes(), 0)
	stop := tu.RunAgents(t, c.config, tu.StandInAgent)
	enroll(withImage)
	enroll(fleet.EnrollOptions{Agent: member.Options{Image: newer, Region: "north"}})
	before := c.agent().Deployment.Spec
	_, err := c.counted(fleet.EnrollOptions{Agent: member.Options{Image: broken, Region: "south", Provider: "acme"}, Wait: short})
	tu.Fails(t, err, "put back as it was")
	tu.Equal(t, c.agent().Deployment.Spec, before)
	tu.Equal(t, c.spec("region")+c.spec("provider"), "north")

	user := c.agent().Credentials.User
	for want, certificate := range map[string]tu.KeyPair{
		"has expired":  cp.CA.ClientUntil(t, time.Now().Add(-time.Hour), user, rbac.AgentGroup),
		"near its end": cp.CA.ClientUntil(t, time.Now().AddDate(0, 0, 29), user, rbac.AgentGroup),
		"rejects":      tu.NewCA(t).Client(t, user, rbac.AgentGroup),
	} {
		config := cp.Anonymous()
		config.CertData, config.KeyData = certificate.Cert, certificate.Key
		c.store(config)
		tu.Contains(t, c.enroll(fleet.EnrollOptions{Wait: long}).Issued, want)
		tu.Equal(t, c.agent().Credentials.User, user)
		c.hasRights(true)
	}

	stop()
	old := c.agent().Credentials
	rebuilt := p.idle("a")
	c.config, c.client = rebuilt.config, rebuilt.client
	tu.RunAgents(t, c.config, tu.StandInAgent)
	enroll(fleet.EnrollOptions{Agent: withImage.Agent, Rejoin: true})
	tu.Equal(t, tu.Must(old.Verify(t.Context()))(t).Removed, true)
}

func TestEnrollUpgradesAndKeepsWhatIsLeftOut(t *testing.T) {
	p := inMemory(t)
	c := p.idle("a")
	tu.RunAgents(t, c.config, tu.StandInAgent)
	first := member.Options{Image: image, Namespace: "agents", ClusterNamespace: "theirs", Region: "north", Zones: []string{"n1"}, ExtraArgs: []string{"--v=4"}}
	c.enroll(fleet.EnrollOptions{Agent: first, Wait: long})
	p.run(rbac.Agents(rbac.AgentOptions{ClusterNamespace: "theirs", UpdateCluster: true}, "a"))
	before := c.agent()

	tu.Equal(t, c.enroll(fleet.EnrollOptions{Agent: member.Options{Image: newer}, Wait: long}).ControlPlane.Entries[0].Changed(), false)
	after := c.agent()
	before.Deployment.Spec.Template.Spec.Containers[0].Image = newer
	tu.Equal(t, after.Deployment.Spec, before.Deployment.Spec)
	tu.Equal(t, p.seen().Rights, &fleet.Rights{User: before.Credentials.User, ClusterNamespace: "theirs", UpdateCluster: true})
	tu.Equal(t, p.seen().Agent.Image, newer)

	c.enroll(fleet.EnrollOptions{Agent: member.Options{Zones: []string{}}, Wait: long})
	tu.Omits(t, fmt.Sprint(tu.Must(p.clusters.Get(t.Context(), "a", metav1.GetOptions{}))(t).Object["spec"]), "n1")
	tu.Equal(t, c.spec("region"), "north")
}

func TestEnrollRestoresRightsButNotWhereTheMemberSays(t *testing.T) {
	p := inMemory(t)
	c := p.member("a", tu.StandInAgent)
	before := c.agent()
	p.run(rbac.RemoveAgents(rbac.AgentOptions{}, "a"))
	c.enroll(fleet.EnrollOptions{Wait: long})
	c.hasRights(true)
	tu.Equal(t, c.agent().Credentials.Certificate, before.Credentials.Certificate)

	container := &before.Deployment.Spec.Template.Spec.Containers[0]
	container.Command = append(container.Command, "--cluster-namespace=victim")
	tu.Must(c.client.AppsV1().Deployments("karmada-system").Update(t.Context(), before.Deployment, metav1.UpdateOptions{}))(t)
	c.enroll(fleet.EnrollOptions{Agent: member.Options{Image: newer}, Wait: long})
	tu.Equal(t, []string{p.seen().Rights.ClusterNamespace, c.agent().Options.ClusterNamespace}, []string{"karmada-cluster", "karmada-cluster"})

	// Karmada deletes the execution namespace with the Cluster, and only an agent that starts makes a Cluster.
	tu.Check(t, p.clusters.Delete(t.Context(), "a", metav1.DeleteOptions{}))
	tu.Check(t, p.CoreV1().Namespaces().Delete(t.Context(), "karmada-es-a", metav1.DeleteOptions{}))
	c.enroll(fleet.EnrollOptions{Wait: long})
	tu.Equal(t, c.spec("id"), before.ID)
}

func TestEnrollFollowsWhatIsPublished(t *testing.T) {
	p := inMemory(t)
	next, private, nextCA := tu.NewBalancer(t, p.config.Host).URL, tu.NewBalancer(t, p.config.Host).URL, tu.NewCA(t).Cert
	follows, own := p.member("follows", tu.StandInAgent), p.member("own", tu.StandInAgent)
	own.enroll(fleet.EnrollOptions{Endpoint: private, Wait: long})
	first := follows.agent().Credentials.Certificate

	p.publish(next, nextCA)
	for endpoint, c := range map[string]cluster{next: follows, private: own} {
		tu.Contains(t, c.enroll(fleet.EnrollOptions{Wait: long}).Issued, "new CA")
		creds := c.agent().Credentials
		tu.Equal(t, creds.Server, endpoint)
		tu.Contains(t, string(creds.CA), string(nextCA))
		tu.Equal(t, c.secretKeys(), 1)
		c.isSettled(fleet.EnrollOptions{Wait: long})
	}
	tu.Equal(t, bytes.Equal(follows.agent().Credentials.Certificate, first), false)

	// Naming the published endpoint ends having one's own.
	own.enroll(fleet.EnrollOptions{Endpoint: next, Wait: long})
	p.publish(p.config.Host)
	tu.Equal(t, own.enroll(fleet.EnrollOptions{Wait: long}).Issued, "")
	tu.Equal(t, own.agent().Credentials.Server, p.config.Host)
	tu.Equal(t, own.agent().Credentials.CA, p.config.CAData)

	p.publish("karmada-apiserver.karmada-system.svc:5443")
	own.isSettled(fleet.EnrollOptions{Wait: long})
	p.publish(tu.Answering(t, tu.NewCA(t).Server(t), http.StatusOK))
	own.isRefused(fleet.EnrollOptions{Wait: long}, join.ErrUnproven)
	p.idle("new").isRefused(withImage, join.ErrUnproven)
}

func TestAMoveThatThePodCannotFollowIsPutBackEvenByALaterRun(t *testing.T) {
	p := inMemory(t)
	next := tu.NewBalancer(t, p.config.Host).URL
	c := p.member("a", func(ctx context.Context, container tu.Container) error {
		if bytes.Contains(container.Files["/etc/kubeconfig/"+join.SecretName], []byte(next)) {
			return errors.New("no route to host")
		}
		return tu.StandInAgent(ctx, container)
	})
	before := c.agent()
	p.publish(next, tu.NewCA(t).Cert)

	ctx, kill := context.WithCancel(t.Context())
	_, err := fleet.Enroll(ctx, p, fleet.EnrollOptions{Cluster: "a", Member: c.client, Wait: long, Progress: func(message string) {
		if strings.Contains(message, "no route to host") {
			kill()
		}
	}})
	tu.Fails(t, err, "canceled")
	tu.Equal(t, c.agent().Credentials.Server, next)

	_, err = c.try(fleet.EnrollOptions{Wait: short})
	tu.Equal(t, []bool{errors.Is(err, member.ErrReverted), errors.Is(err, member.ErrNotReady)}, []bool{true, true})
	after := c.agent()
	tu.Equal(t, after.Deployment.Spec, before.Deployment.Spec)
	tu.Equal(t, tu.Must(after.Credentials.Kubeconfig())(t), tu.Must(before.Credentials.Kubeconfig())(t))
	tu.Equal(t, c.secretKeys(), 1)
	p.run(invite.Approver{}.Task())
	tu.Equal(t, p.seen().Agent.Endpoint, p.config.Host)
	tu.Equal(t, p.seen().Certificate.NotAfter, before.Credentials.Expires)
}

func TestAChangeThatWorkedIsNotUndoneByALaterFailure(t *testing.T) {
	p := inMemory(t)
	c := p.member("a", tu.StandInAgent)
	ctx, kill := context.WithCancel(t.Context())
	_, err := fleet.Enroll(ctx, p, fleet.EnrollOptions{Cluster: "a", Member: c.client, Agent: member.Options{Image: newer}, Wait: long, Progress: func(string) { kill() }})
	tu.Fails(t, err, "canceled")
	tu.Eventually(t, func() error {
		pods := tu.Must(c.client.CoreV1().Pods("karmada-system").List(t.Context(), metav1.ListOptions{}))(t).Items
		if len(pods) != 1 || pods[0].Spec.Containers[0].Image != newer || len(c.agent().PodProblems(t.Context())) > 0 {
			return errors.New("the change has not worked yet")
		}
		return nil
	})
	_, err = c.try(fleet.EnrollOptions{Agent: member.Options{Image: broken}, Wait: short})
	tu.Fails(t, err, "put back")
	tu.Equal(t, c.agent().Options.Image, newer)
}

func TestAMemberWhoseRouteCannotBeTriedFromHereGetsANewCA(t *testing.T) {
	p := inMemory(t)
	c, proxy := p.idle("a"), tu.NewProxy(t)
	proxy.Allow(p.config.Host)
	c.enroll(fleet.EnrollOptions{Agent: member.Options{Image: image, ProxyURL: proxy.URL.String()}})
	proxy.Refuse()
	next := tu.NewCA(t).Cert
	p.publish(p.config.Host, next)
	tu.Contains(t, c.enroll(fleet.EnrollOptions{}).ControlPlane.Warnings[0], "cannot be tried from here")
	tu.Contains(t, string(c.agent().Credentials.CA), string(next))
}

func TestEnrollRefusesWhatIsAnothers(t *testing.T) {
	p := inMemory(t)
	first, second := p.idle("a"), p.idle("a")
	first.enroll(withImage)
	second.isRefused(withImage, fleet.ErrTaken)
	stop := tu.RunAgents(t, first.config, tu.StandInAgent)
	first.enroll(fleet.EnrollOptions{Wait: long})
	second.isRefused(withImage, fleet.ErrTaken)
	stop()

	rejoin := fleet.EnrollOptions{Agent: withImage.Agent, Rejoin: true}
	renamed := first
	renamed.name = "b"
	renamed.isRefused(rejoin, member.ErrOtherAgent)
	elsewhere := first
	elsewhere.plane = prepare(t, serve(t), bootstrap.Config{})
	elsewhere.isRefused(rejoin, member.ErrOtherAgent)
	cluster{p, "self", p.config, p}.isRefused(rejoin, join.ErrNotMember)
	_, err := fleet.Enroll(t.Context(), second.client, fleet.EnrollOptions{Cluster: "a", Member: first.client})
	tu.Fails(t, err, "not a Karmada control plane")
	_, err = fleet.Enroll(t.Context(), fake.NewClientset(), fleet.EnrollOptions{Cluster: "a"})
	tu.Fails(t, err, "bootstraptest")

	tu.Equal(t, tu.Must(second.counted(rejoin, workflow.DryRun()))(t).Writes(), 0)
	tu.RunAgents(t, second.config, tu.StandInAgent)
	rejoin.Wait = long
	second.enroll(rejoin)
	second.isSettled(rejoin)
	tu.Equal(t, string(tu.Must(p.CoreV1().Secrets("karmada-cluster").Get(t.Context(), "a", metav1.GetOptions{}))(t).Data["token"]), second.agent().ID)
	first.hasRights(false)
	first.isRefused(withImage, rbac.ErrRemoved)

	removed := second.agent().Credentials
	p.run(fleet.Remove(fleet.RemoveOptions{}, "a"))
	second.isRefused(withImage, rbac.ErrRemoved)
	second.enroll(rejoin)
	second.hasRights(true)
	tu.Equal(t, tu.Must(removed.Verify(t.Context()))(t).Removed, true)

	claim := []byte(`{"metadata": {"annotations": {"meta.helm.sh/release-name": "theirs"}}}`)
	tu.Must(second.client.AppsV1().Deployments("karmada-system").Patch(t.Context(), "karmada-agent", types.MergePatchType, claim, metav1.PatchOptions{}))(t)
	second.isRefused(rejoin, member.ErrForeignAgent)
}

func TestOfTwoEnrollmentsThatContradictEachOtherOneWins(t *testing.T) {
	p := inMemory(t)
	for round := range 5 {
		name := fmt.Sprint("m", round)
		twoClusters, twoNames := []cluster{p.idle(name), p.idle(name)}, slices.Repeat([]cluster{p.idle(name + "-x")}, 2)
		twoNames[1].name = name + "-y"
		for _, rivals := range [][]cluster{twoClusters, twoNames} {
			errs := make(chan error, 2)
			for _, c := range rivals {
				go func() {
					_, err := c.try(withImage)
					errs <- err
				}()
			}
			if first, second := <-errs, <-errs; (first == nil) == (second == nil) {
				t.Fatalf("want one failure, got %v and %v", first, second)
			}
		}
	}
}

func TestEnrollIsFinishedByRunningItAgain(t *testing.T) {
	tu.Slow(t)
	t.Parallel()
	// registered stands in for the agent, so that no run waits for one.
	registered := func(p plane) cluster {
		c := p.idle("a")
		c.enroll(withImage)
		text := fmt.Sprintf(`{apiVersion: cluster.karmada.io/v1alpha1, kind: Cluster, metadata: {name: a}, spec: {syncMode: Pull, id: %q}}`, c.agent().ID)
		tu.Must(p.clusters.Create(p.Context(), tu.Unstructured(p, text), metav1.CreateOptions{}))(p)
		return c
	}
	for _, name := range []string{"new", "rebuilt", "new CA"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for last, finished := int32(1), false; !finished; last++ {
				p := prepare(t, serve(t), bootstrap.Config{})
				var replaced *join.Credentials
				c := p.idle("a")
				switch name {
				case "rebuilt":
					old := registered(p).agent().Credentials
					replaced = &old
				case "new CA":
					c = registered(p)
					p.publish(p.config.Host, tu.NewCA(t).Cert)
				}
				opts := fleet.EnrollOptions{Cluster: "a", Agent: member.Options{Image: newer}, Rejoin: replaced != nil}
				// The run dies as its nth write arrives.
				ctx, kill := context.WithCancel(t.Context())
				var writes atomic.Int32
				traffic := tu.Traffic{Fault: func(_ int, request *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
					response, err := send()
					if request.Method != http.MethodGet && writes.Add(1) == last {
						kill()
					}
					return response, err
				}}
				opts.Member = traffic.Client(t, c.config)
				_, err := fleet.Enroll(ctx, traffic.Client(t, p.config), opts)
				finished = err == nil
				kill()

				c.enroll(opts)
				c.hasRights(true)
				tu.Equal(t, tu.Must(c.counted(fleet.EnrollOptions{}))(t).Writes(), 0)
				tu.Equal(t, p.seen().Rights, &fleet.Rights{User: c.agent().Credentials.User, ClusterNamespace: "karmada-cluster"})
				if replaced != nil {
					tu.Equal(t, c.spec("id"), c.agent().ID)
					tu.Contains(t, fmt.Sprint(tu.Must(p.RbacV1().ClusterRoles().Get(t.Context(), "karmada-bootstrap:removed-agents", metav1.GetOptions{}))(t).Rules), replaced.User)
				}
			}
		})
	}
}

func TestEnrollAllGoesThroughTheClusterProxyAndStopsAtABadUpgrade(t *testing.T) {
	p := inMemory(t)
	reachable, members := map[string]*rest.Config{}, map[string]cluster{}
	for _, name := range []string{"a", "b", "c", "removed"} {
		members[name] = p.member(name, tu.StandInAgent)
		reachable[name] = members[name].config
	}
	delete(reachable, "a")
	p.run(fleet.Remove(fleet.RemoveOptions{}, "removed"))
	client := tu.Client(t, tu.WithClusterProxy(t, p.config, reachable))
	all := func(image string, wait time.Duration, want ...error) error {
		t.Helper()
		var opts []fleet.EnrollOptions
		for _, name := range tu.Must(fleet.Enrolled(t.Context(), client))(t) {
			opts = append(opts, fleet.EnrollOptions{Cluster: name, Agent: member.Options{Image: image}, Wait: wait})
		}
		results, err := fleet.EnrollAll(t.Context(), client, opts, fleet.AllOptions{AtOnce: 1})
		tu.Equal(t, len(results), len(want))
		for i, result := range results {
			if !errors.Is(result.Err, want[i]) {
				t.Fatalf("%s: got %v, want %v", result.Cluster, result.Err, want[i])
			}
		}
		return err
	}
	tu.Fails(t, all(newer, long, fleet.ErrUnreachable, nil, nil), "1 of 3 members are not done: a")
	tu.Fails(t, all(broken, short, fleet.ErrUnreachable, member.ErrReverted, fleet.ErrNotTried), "the agent of b did not come back")
	for name, want := range map[string]string{"a": image, "b": newer, "c": newer} {
		tu.Equal(t, members[name].agent().Options.Image, want)
		tu.Equal(t, members[name].spec("apiEndpoint"), members[name].config.Host)
	}

	_, err := fleet.Enroll(t.Context(), client, fleet.EnrollOptions{Cluster: "c", Agent: member.Options{APIEndpoint: "https://typo.example"}})
	tu.Fails(t, err, "the member's own kubeconfig")

	// A Cluster's endpoint may lead to another cluster, or to a server that redirects.
	ca := tu.NewCA(t)
	redirects := tu.ServeTLS(t, ca, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "/apis", http.StatusTemporaryRedirect)
	})
	for want, config := range map[string]*rest.Config{"another ID": p.idle("b").config, "redirect": {Host: redirects, TLSClientConfig: rest.TLSClientConfig{CAData: ca.Cert}}} {
		client := tu.Client(t, tu.WithClusterProxy(t, p.config, map[string]*rest.Config{"b": config}))
		_, err := fleet.Enroll(t.Context(), client, fleet.EnrollOptions{Cluster: "b", Agent: withImage.Agent, Rejoin: true})
		tu.Fails(t, err, "cannot be reached", want)
	}
}
