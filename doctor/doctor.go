// Package doctor says why a member cannot join, or is down.
//
// [Run] makes every check at once, within one time limit, so one that hangs or
// is refused hides no other. It changes nothing unless [Options.Probe] is set.
// What it looks at follows from the credentials that it is given:
//
//   - an admin's: the whole control plane, and its members;
//   - an endpoint and a token: what a member that is about to join can see;
//   - a member cluster's: the agent that is deployed there.
//
// Whatever concerns members is tried by their route, with the published endpoint
// and CA. The admin's own route may be a gateway that they do not have.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/pins"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/roles"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/route"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// check looks at one subject. If it returns an error, it could not finish.
type check struct {
	name string
	run  func(context.Context, *findings) error
}

// Run makes one pass. Its error is for bad options, matching workflow.ErrInvalid,
// or a context that ended; what is wrong with the control plane is in the report.
func Run(ctx context.Context, opts Options) (Report, error) {
	c, err := newChecker(opts)
	if err != nil {
		return Report{}, fmt.Errorf("%w: %w", workflow.ErrInvalid, err)
	}
	report := runChecks(ctx, c.Timeout, c.checks())
	if c.agent != nil {
		findings(report.Findings).about(c.agentName(ctx))
	}
	if c.Probe && ctx.Err() == nil {
		// After the others, which would otherwise report on the probe's own token and CSR.
		report.Findings = append(report.Findings, runChecks(ctx, probeSteps*c.Timeout, c.probes(ctx, report)).Findings...)
	}
	return report, ctx.Err()
}

// Wait repeats [Run] until a pass has no failure and no check that was refused or
// timed out. When the time is up it returns the last whole pass, and an error.
func Wait(ctx context.Context, opts Options, timeout time.Duration) (report Report, err error) {
	unhealthy := fmt.Errorf("not healthy after %s", timeout)
	// Each pass gets the outer context, so that the timeout cuts none short.
	gaveUp := request.Poll(ctx, timeout, func(context.Context) error {
		report, err = Run(ctx, opts)
		if err == nil && (!report.Healthy() || slices.ContainsFunc(report.Findings, isUnanswered)) {
			return unhealthy
		}
		return nil
	})
	if gaveUp != nil {
		err = cmp.Or(ctx.Err(), unhealthy)
	}
	return report, err
}

// checks returns those that the credentials allow, in the order of the report.
func (c *checker) checks() []check {
	switch {
	case c.Member != nil:
		return []check{
			{"secret", c.checkSecret}, {"pods", c.checkPods}, {"certificate", c.checkAgentCertificate}, {"endpoint", c.checkAgentRoute},
			{"clock", c.checkClock}, {"credentials", c.checkAuthentication}, {"rights", c.checkAgentRights}, {"renewal", c.checkRenewal},
			{"identity", c.checkIdentity}, {"heartbeat", c.checkHeartbeat}, {"works", c.checkWorks}, {"proxy", c.checkAgentProxy},
		}
	case c.agent != nil:
		return []check{
			{"server", c.checkAgentKubeconfig}, {"certificate", c.checkAgentCertificate}, {"endpoint", c.checkAgentRoute},
			{"clock", c.checkClock}, {"credentials", c.checkAuthentication},
		}
	case c.admin == nil:
		return []check{
			{"endpoint", c.checkEndpoint}, {"clock", c.checkClock}, {"anonymous", c.checkAnonymous}, {"cluster-info", c.checkClusterInfo},
			{"signature", c.checkMembersSignature}, {"token", c.checkMembersToken}, {"server", c.checkMembersServer}, {"cluster-api", c.checkClusterAPI},
		}
	}
	checks := []check{
		{"server", c.checkServer}, {"cluster-api", c.checkClusterAPI}, {"controllers", c.checkControllers}, {"objects", c.checkObjects},
		{"permissions", c.checkPermissions}, {"leftovers", c.checkLeftovers}, {"generator", c.checkGenerator}, {"agents", c.checkAgents},
		{"cluster-info", c.checkClusterInfo}, {"endpoint", c.checkEndpoint}, {"clock", c.checkClock}, {"anonymous", c.checkAnonymous},
		{"token", c.checkTokens}, {"token-auth", c.checkTokenAuth}, {"signature", c.checkSignatures}, {"csr", c.checkCSRs},
		{"invitations", c.checkInvitations}, {"works", c.checkWorks}, {"proxy", c.checkProxy},
	}
	if c.ClusterName != "" {
		checks = append(checks, check{"cluster-name", c.checkClusterName})
	}
	return checks
}

func runChecks(ctx context.Context, timeout time.Duration, checks []check) Report {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	found := make([]findings, len(checks))
	var running sync.WaitGroup
	for i, c := range checks {
		running.Go(func() {
			if err := c.run(ctx, &found[i]); err != nil {
				found[i].couldNotCheck(err)
			}
			for j := range found[i] {
				found[i][j].Check = c.name
			}
		})
	}
	running.Wait()
	all := slices.Concat(found...)
	if i := slices.IndexFunc(all, func(f Finding) bool { return f.alone }); i >= 0 {
		all = all[i : i+1]
	}
	return Report{Findings: all}
}

const defaultTimeout = 5 * time.Second

// Options say what to examine. Admin, or Member, or Endpoint and Token, is required.
type Options struct {
	// Admin reaches the control plane. It is copied, and its rate limit lifted.
	// If it holds an agent's certificate, that agent's credentials are examined.
	Admin *rest.Config
	// Endpoint is the address that the member uses. It defaults to the published one.
	Endpoint string
	// Token, Pins and CA are the member's, and are checked if given. Without
	// Admin, the token is sent only to a server that a pin, the CA or the token's
	// own signature vouches for.
	Token tokens.Token
	Pins  []string
	CA    []byte
	// ClusterName has that member checked, or the name if it has not joined. A
	// fault of that member is then a failure, and not a warning. It needs Admin.
	ClusterName string
	// Probe joins as a member would, under a name that has no rights, and
	// authenticates with the certificate. It deletes its token and CSR, also when
	// the context is cancelled. It needs Admin.
	Probe bool

	// Member reaches a member cluster, whose agent is examined. It goes only with
	// Namespace, Timeout and Proxy.
	Member *rest.Config
	// Namespace holds the agent on Member, and defaults to karmada-system.
	Namespace string

	// Timeout is the limit of each check, and of each step of the probe. It defaults to 5 seconds.
	Timeout time.Duration
	// Proxy picks the proxy for the members' route. It defaults to $HTTPS_PROXY
	// and $NO_PROXY. An agent's own proxy-url comes first.
	Proxy func(*http.Request) (*url.URL, error)
}

func (o *Options) normalize() error {
	var problems []error
	note := func(err error) { problems = append(problems, err) }
	var err error
	if o.Endpoint != "" {
		o.Endpoint, err = clusterinfo.ParseEndpoint(o.Endpoint)
		note(err)
	}
	o.Pins, err = pins.Parse(o.Pins...)
	note(err)
	if len(o.CA) > 0 {
		info, err := clusterinfo.Info{Server: "unused.invalid", CA: o.CA}.Normalize()
		o.CA = info.CA
		note(err)
	}
	if o.ClusterName != "" {
		note(rbac.ValidateClusterName(o.ClusterName))
	}
	note(dnslabel.CheckOptional("namespace", o.Namespace))
	o.Timeout = cmp.Or(o.Timeout, defaultTimeout)
	if o.Timeout < 0 {
		note(fmt.Errorf("timeout: %s is negative", o.Timeout))
	}
	if o.Proxy == nil {
		o.Proxy = http.ProxyFromEnvironment
	}
	switch {
	case o.Member != nil:
		if o.Admin != nil || o.Endpoint != "" || !o.Token.IsZero() || len(o.Pins)+len(o.CA) > 0 || o.ClusterName != "" || o.Probe {
			note(errors.New("a member's kubeconfig goes with no other kubeconfig, endpoint, token, CA, cluster name or probe"))
		}
	case o.Namespace != "":
		note(errors.New("a namespace needs a member's kubeconfig"))
	case o.Admin != nil:
	case o.Endpoint == "" || o.Token.IsZero():
		note(errors.New("give an admin's kubeconfig, or an endpoint and a token"))
	case o.Probe || o.ClusterName != "":
		note(errors.New("a probe and a cluster name need an admin's kubeconfig"))
	}
	return errors.Join(problems...)
}

// TryCommand tries a command from here, as far as that can be done without using
// it up: the route, discovery and the token. It returns a warning, with its fix,
// for each reason why the command would fail on a member. It takes at most five
// seconds. Call it once the token is live.
//
// An in-cluster or example address gets its warning without being looked up.
func TryCommand(ctx context.Context, command bootstrap.Command) []string {
	opts := Options{Endpoint: command.Info.Server, Token: command.Token}
	if command.NoDiscovery {
		opts.CA = command.Info.CA
	} else {
		// A CA that has no pins has no command either.
		opts.Pins, _ = command.Info.Pins()
	}
	c, err := newChecker(opts)
	if err != nil {
		return []string{fmt.Sprintf("the command could not be tried: %v", err)}
	}
	var found findings
	if t := (trial{Route: route.Route{Endpoint: c.Endpoint}}); t.Scope() == route.InCluster || t.Scope() == route.Reserved {
		found.addScope(t)
	} else {
		// Whoever printed the command has decided what kind of server will do.
		c.anyCluster = true
		found = runChecks(ctx, c.Timeout, slices.DeleteFunc(c.checks(), func(one check) bool { return one.name == "server" })).Findings
	}
	var warnings []string
	for _, f := range found {
		if f.Status == Fail || f.Status == Warn {
			warnings = append(warnings, f.Cause+"; fix: "+f.Fix)
		}
	}
	if i := slices.IndexFunc(found, isUnanswered); i >= 0 && (Report{found}).Healthy() {
		warnings = append(warnings, "the command was not tried to the end: "+found[i].Check+": "+found[i].Cause)
	}
	return warnings
}

// Permissions returns what [Options.Admin] needs outside system:masters, whatever
// the control plane has chosen; rbac.Grant turns that into RBAC. Listing the
// tokens shows every Secret in kube-system, so guard that caller as an admin.
func Permissions(probe bool) []workflow.Permission {
	// It takes no input from a caller, so it cannot fail.
	recipe, _ := bootstrap.Permissions(bootstrap.Config{})
	// A dry run only reads, and all RBAC is listed below.
	all := slices.DeleteFunc(recipe, func(p workflow.Permission) bool {
		return p.Verb != "get" && p.Verb != "list" || p.Group == rbacv1.GroupName
	})
	all = slices.Concat(all, fleet.ListPermissions(),
		// A dry-run create of a role with no rules shows whether a policy is in force.
		api.Needs[*rbacv1.ClusterRole]("", "", "get", "create"),
		api.Needs[*rbacv1.ClusterRoleBinding]("", "", "get"),
		api.Needs[*rbacv1.Role]("", "", "get"),
		api.Needs[*rbacv1.RoleBinding]("", "", "get"),
		// This holds in every namespace, since no Role can be put in karmada-system before it exists.
		api.Needs[*coordinationv1.Lease]("", "", "list"),
		roles.Needs("get", karmada.ClusterGroup, "clusters/proxy"),
		[]workflow.Permission{{Verb: "create", Group: karmada.WorkGroup, Resource: "works", Namespace: metav1.NamespaceSystem}},
		api.Needs[*corev1.Namespace]("", "", "list"),
		api.Needs[*certificatesv1.CertificateSigningRequest]("", "", "list"),
		api.Needs[*corev1.Secret](metav1.NamespaceSystem, "", "get"),
		api.Needs[*authorizationv1.SubjectAccessReview]("", "", "create"),
		api.Needs[*authenticationv1.TokenReview]("", "", "create"))
	if !probe {
		return all
	}
	return slices.Concat(all,
		api.Needs[*corev1.Secret](metav1.NamespaceSystem, "", "create", "delete"),
		api.Needs[*rbacv1.ClusterRoleBinding]("", "", "create", "delete"),
		api.Needs[*rbacv1.ClusterRole]("", invitedRole().Name, "bind"),
		api.Needs[*certificatesv1.CertificateSigningRequest]("", "", "delete"))
}
