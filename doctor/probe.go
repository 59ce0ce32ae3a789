package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/route"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	// probeSteps are the token, its signature, the CSR's creation, its issue, its proof and a diagnosis.
	probeSteps = 6
	// probeLife is the least that a certificate can be asked for, and bounds what a killed probe leaves.
	probeLife      = 10 * time.Minute
	cleanupTimeout = 15 * time.Second
	probePrefix    = "doctor-probe-"
)

// probes returns a probe for each way in which members join this control plane.
func (c *checker) probes(ctx context.Context, report Report) []check {
	if c.admin == nil || !slices.ContainsFunc(report.Findings, func(f Finding) bool { return f.Check == "server" && f.Status == OK }) {
		return []check{{"probe", func(_ context.Context, f *findings) error {
			if c.admin == nil {
				f.fail("use an admin's kubeconfig", "an agent's kubeconfig cannot make the probe's token")
				return nil
			}
			return skipped("nothing is written to a server that may not be Karmada")
		}}}
	}
	stored, _ := c.tokens(ctx)
	live := func(group string) bool {
		return slices.ContainsFunc(stored, func(s tokens.Stored) bool { return s.Live(time.Now()) && slices.Contains(s.Groups, group) })
	}
	var probes []check
	none := c.mode(ctx) == rbac.None
	if !none {
		probes = append(probes, check{"probe", probe{checker: c, kind: "token"}.run})
	}
	if none || live(tokens.InvitedGroup) {
		probes = append(probes, check{"probe", probe{checker: c, kind: "invitation", invited: true, first: !live(tokens.InvitedGroup)}.run})
	}
	return probes
}

// probe joins as far as a proven certificate, under a name that has no rights.
type probe struct {
	*checker
	kind    string
	invited bool
	// first is set if no invitation is live, so that their binding need not exist yet.
	first bool

	token tokens.Token
}

func (p probe) run(ctx context.Context, f *findings) error {
	t, ca, err := p.usableRoute(ctx, f)
	if err != nil || len(*f) > 0 {
		return err
	}
	p.token, err = tokens.Generate()
	if err != nil {
		return err
	}
	csr, key, err := agentcsr.New(p.name(), probeLife, p.Timeout)
	if err != nil {
		return err
	}
	storing, cancel := p.uninterrupted(ctx)
	defer cancel()
	report, err := workflow.Run(storing, p.admin, append(p.binding(), tokens.Ensure(p.spec())))
	if report.Changed() || !isRefusal(err) {
		defer p.cleanUp(ctx, f, csr)
	}
	if err != nil {
		return err
	}
	return p.join(ctx, f, t, ca, csr, key)
}

func (p probe) name() string { return probePrefix + p.token.ID() }

func (p probe) spec() tokens.Spec {
	spec := tokens.Spec{Token: p.token, TTL: probeLife, Description: "karmada-bootstrap doctor --probe"}
	if p.invited {
		spec.Groups, spec.Labels = []string{tokens.InvitedGroup}, map[string]string{invitation.ClusterLabel: p.name()}
	}
	return spec
}

// binding stands in for the ClusterRoleBinding that the first invitation makes. It is the probe's
// own, so that deleting it takes nothing from an invitation made meanwhile.
func (p probe) binding() []workflow.Task {
	if !p.first {
		return nil
	}
	return []workflow.Task{workflow.Objects("probe", &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "karmada-bootstrap:" + p.name()}, RoleRef: invitedRole(),
		Subjects: []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: bootstrapapi.BootstrapUserPrefix + p.token.ID()}},
	})}
}

func invitedRole() rbacv1.RoleRef {
	// The task takes no input, so it cannot fail.
	objs, _ := rbac.PostInvitedCSRs().Objects()
	return objs[0].(*rbacv1.ClusterRoleBinding).RoleRef
}

// uninterrupted returns the context for a create. A create that is cancelled may still
// succeed on the server, after the clean-up has looked for its object.
func (p probe) uninterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), p.Timeout)
}

func (p probe) cleanUp(ctx context.Context, f *findings, csr *certificatesv1.CertificateSigningRequest) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if _, err := tokens.Discard(ctx, p.admin, p.token); err != nil {
		f.warn("karmada-bootstrap token delete "+p.token.ID(), "the probe's token may be left, for %s: %v", probeLife, err)
	}
	if _, err := workflow.Remove(ctx, p.admin, p.binding()); err != nil {
		f.warn("kubectl delete clusterrolebinding karmada-bootstrap:"+p.name(), "the probe's binding may be left: %v", err)
	}
	if err := api.Delete(ctx, p.admin, csr); err != nil && !apierrors.IsNotFound(err) {
		f.warn("kubectl delete csr "+csr.Name, "the probe's CSR may be left: %v", err)
	}
}

// usableRoute returns the members' route and CA, or adds why a member would not get as far as its token.
func (p probe) usableRoute(ctx context.Context, f *findings) (trial, []byte, error) {
	t, err := p.route(ctx)
	if err != nil {
		return t, nil, err
	}
	problems, err := p.routeProblems(ctx, t)
	if len(problems) > 0 {
		f.fail(problems[0].Advice, "no member can use a new %s: %s", p.kind, problems[0].Cause)
		return t, nil, nil
	}
	// No other check stands in for the probe, so a wait must not pass without it.
	if errors.As(err, new(skipped)) {
		err = errors.New(err.Error())
	}
	info, _ := p.published(ctx)
	return t, info.CA, err
}

// join does what a member does, by its route. Only a diagnosis uses the admin's client.
func (p probe) join(ctx context.Context, f *findings, t trial, ca []byte, csr *certificatesv1.CertificateSigningRequest, key []byte) error {
	if len(p.CA) == 0 && !p.noDiscovery(ctx) {
		if err := p.awaitSignature(ctx, f, t, ca); err != nil {
			return err
		}
	}
	client, err := t.client(ca, p.token)
	if err != nil {
		return err
	}
	csr, err = p.post(ctx, f, client, csr)
	if csr == nil {
		return err
	}

	following, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	csr, err = agentcsr.Follow(following, client, csr)
	if err != nil {
		if !is(err, agentcsr.ErrPending, agentcsr.ErrUnsigned, agentcsr.ErrRefused) {
			f.fail(runInit+"; if that changes nothing, check the load balancer", "a new %s cannot follow its CSR: %v", p.kind, err)
			return nil
		}
		cause, fix, err := p.diagnose(ctx, csr)
		err = cmp.Or(ctx.Err(), err)
		if err == nil {
			f.fail(fix, "a new %s's CSR %s", p.kind, cause)
		}
		return err
	}

	proving, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	err = t.Prove(proving, ca, csr.Status.Certificate, key)
	var problem *route.Problem
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.As(err, &problem):
		f.fail(problem.Advice, "a new %s's certificate does not work: %s", p.kind, problem.Cause)
	case err != nil:
		f.fail("check what signs CSRs for "+csr.Spec.SignerName, "a new %s's certificate does not work: %v", p.kind, err)
	}
	f.ok("a new %s was accepted at %s, its CSR was approved and signed, and the certificate authenticates there", p.kind, t.address())
	return nil
}

func (p probe) awaitSignature(ctx context.Context, f *findings, t trial, ca []byte) error {
	anonymous, err := t.client(ca, tokens.Token{})
	if err != nil {
		return err
	}
	err = request.Poll(ctx, p.Timeout, func(ctx context.Context) error {
		configMap, err := clusterinfo.Get(ctx, anonymous)
		if err != nil {
			return request.Stop(err)
		}
		return clusterinfo.VerifySignature(configMap, p.token)
	})
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case is(err, clusterinfo.ErrUnsigned, clusterinfo.ErrWrongSignature):
		cause, fix := p.whyUnsigned(ctx)
		f.fail(fix, "cluster-info's signature is missing for a new %s: %s", p.kind, cause)
	case isRefusal(err):
		f.fail("see the check anonymous", "a member with a new %s cannot read cluster-info", p.kind)
	default:
		return err
	}
	return nil
}

// post returns no CSR if the server does not take it.
func (p probe) post(ctx context.Context, f *findings, client kubernetes.Interface, csr *certificatesv1.CertificateSigningRequest) (live *certificatesv1.CertificateSigningRequest, err error) {
	// The token and its binding take a moment to reach the server's caches.
	err = request.Poll(ctx, p.Timeout, func(context.Context) error {
		posting, cancel := p.uninterrupted(ctx)
		defer cancel()
		created, err := agentcsr.Post(posting, client, csr)
		if isRefusal(err) {
			return err
		}
		if err == nil {
			live = created
		}
		return request.Stop(err)
	})
	var refusal *apierrors.StatusError
	errors.As(err, &refusal)
	switch {
	case err == nil, ctx.Err() != nil:
		return live, ctx.Err()
	case apierrors.IsUnauthorized(err):
		f.fail(enableAuth, "bootstrap token authentication is off: the server rejects a new %s", p.kind)
	case apierrors.IsForbidden(err) && p.invited:
		f.fail(inviteAgain, "a new invitation may not create certificatesigningrequests: %v", refusal)
	case apierrors.IsForbidden(err):
		f.fail(runInit, "a new token may not create certificatesigningrequests: %v", refusal)
	default:
		f.fail("check the API server's log, and any admission webhook for CSRs", "a new %s cannot create its CSR: %v", p.kind, err)
	}
	return nil, nil
}
