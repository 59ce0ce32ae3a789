package doctor

import (
	"context"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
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
				f.add(Fail, "use an admin's kubeconfig", "an agent's kubeconfig cannot make the probe's token")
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
	if p.token, err = tokens.Generate(); err != nil {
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
		defer p.cleanUp(ctx, f, csr.Name)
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

// binding stands in for the one that the first invitation makes. It is the probe's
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

// uninterrupted is for a create. One that is cut off may still land, after the clean-up has looked for it.
func (p probe) uninterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), p.Timeout)
}

func (p probe) cleanUp(ctx context.Context, f *findings, csr string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if _, err := tokens.Discard(ctx, p.admin, p.token); err != nil {
		f.add(Warn, "karmada-bootstrap token delete "+p.token.ID(), "the probe's token may be left, for %s: %v", probeLife, err)
	}
	if _, err := workflow.Remove(ctx, p.admin, p.binding()); err != nil {
		f.add(Warn, "kubectl delete clusterrolebinding karmada-bootstrap:"+p.name(), "the probe's binding may be left: %v", err)
	}
	err := workflow.Do(ctx, "delete", agentcsr.Ref(csr), func() error {
		return p.admin.CertificatesV1().CertificateSigningRequests().Delete(ctx, csr, metav1.DeleteOptions{})
	})
	if err != nil && !apierrors.IsNotFound(err) {
		f.add(Warn, "kubectl delete csr "+csr, "the probe's CSR may be left: %v", err)
	}
}
