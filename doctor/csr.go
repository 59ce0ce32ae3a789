package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/client-go/kubernetes"
	certutil "k8s.io/client-go/util/cert"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/route"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

const (
	// csrGrace is for a CSR that may simply be on its way.
	csrGrace = 3 * time.Second
	// mostCSRs are diagnosed, newest first: a day of failures repeats itself.
	mostCSRs = 20
)

func listCSRs(ctx context.Context, client kubernetes.Interface) ([]*certificatesv1.CertificateSigningRequest, error) {
	return agentcsr.List(ctx, client, func(csr *certificatesv1.CertificateSigningRequest) bool {
		user, _ := agentcsr.Inspect(csr)
		// karmadactl 1.11 asks for a node's name, so only its token gives it away.
		return strings.HasPrefix(user, karmada.AgentUserPrefix) || forKarmada(csr.Spec.Groups)
	})
}

// checkCSRs fails only for a CSR that a joining member may still be waiting on, and only if its approver
// has served no later one. Other stuck CSRs are warnings, since they stay for a day after their cause is cured.
func (c *checker) checkCSRs(ctx context.Context, f *findings) error {
	csrs, err := c.csrs(ctx)
	if err != nil {
		return err
	}
	var newest *certificatesv1.CertificateSigningRequest
	// Going from the newest, these hold the fixes reported, the users that have a
	// certificate, and whether the approver of invitations (true) or the other one works.
	seen, served, approverWorks := map[string]bool{}, map[string]bool{}, map[bool]bool{}
	examined := 0
	for _, csr := range slices.Backward(csrs) {
		state := agentcsr.State(csr)
		if state == nil {
			user, _ := agentcsr.Inspect(csr)
			newest = cmp.Or(newest, csr)
			served[user], approverWorks[isInvited(csr)] = true, true
			continue
		}
		refused := errors.Is(state, agentcsr.ErrRefused)
		if isRenewal(csr) && served[csr.Spec.Username] || c.clock.Since(csr.CreationTimestamp.Time) < csrGrace && !refused || examined == mostCSRs {
			continue
		}
		examined++
		cause, fix, err := c.diagnose(ctx, csr)
		if err != nil {
			return err
		}
		status, turnedAway := Fail, slices.Contains(csr.Spec.Groups, tokens.Group) && c.mode(ctx) == rbac.None
		if refused || turnedAway || approverWorks[isInvited(csr)] || agentcsr.Abandoned(csr) || asksKubeletSigner(csr) {
			status = Warn
		}
		if !seen[fix] {
			seen[fix] = true
			f.add(status, fix, "CSR %s %s", csr.Name, cause)
			user, _ := agentcsr.Inspect(csr)
			(*f)[len(*f)-1:].about(clusterOf(user))
		}
	}
	if newest != nil {
		c.addRefusedIssuer(ctx, f, newest)
	}
	f.ok("no agent's CSR is stuck")
	return nil
}

// addRefusedIssuer only warns, since the signer may have been changed since.
func (c *checker) addRefusedIssuer(ctx context.Context, f *findings, csr *certificatesv1.CertificateSigningRequest) {
	t, _ := c.route(ctx)
	if chain, err := certutil.ParseCertsPEM(csr.Status.Certificate); err == nil && t.Refuses(chain) {
		f.warn(route.SignerAdvice+"; doctor --probe tells whether the signer still uses that CA",
			"the newest certificate, of CSR %s, is from %q, which %s does not accept for clients", csr.Name, chain[0].Issuer.CommonName, t.address())
	}
}

func isInvited(csr *certificatesv1.CertificateSigningRequest) bool {
	return slices.Contains(csr.Spec.Groups, tokens.InvitedGroup)
}

func isRenewal(csr *certificatesv1.CertificateSigningRequest) bool {
	user, _ := agentcsr.Inspect(csr)
	return user == csr.Spec.Username
}

// asksKubeletSigner knows the renewal of an old agent, which that signer refuses even if it is approved.
func asksKubeletSigner(csr *certificatesv1.CertificateSigningRequest) bool {
	return csr.Spec.SignerName == certificatesv1.KubeAPIServerClientKubeletSignerName && isRenewal(csr)
}

// diagnose says why a CSR has no certificate.
func (c *checker) diagnose(ctx context.Context, csr *certificatesv1.CertificateSigningRequest) (cause, fix string, err error) {
	user, shapeErr := agentcsr.Inspect(csr)
	subresource, again := karmada.ApprovalSubresource, "register again"
	if isRenewal(csr) {
		subresource, again = karmada.RenewalSubresource, "run "+renewAgent+" on the member"
	}
	switch state := agentcsr.State(csr); {
	case asksKubeletSigner(csr):
		return "is a renewal that asks the kubelet's signer, which never signs it: the agent of " + clusterOf(user) + " is too old", "upgrade the agent: on the member, " + upgradeAgent, nil
	case errors.Is(state, agentcsr.ErrRefused):
		return "was " + state.Error(), "deal with that reason, and " + again, nil
	case shapeErr != nil:
		return fmt.Sprint("stays pending: ", shapeErr), "register with a karmadactl of 1.12 or later, or with karmada-bootstrap join", nil
	case errors.Is(state, agentcsr.ErrUnsigned):
		cause, fix = c.whyIdle(ctx, kubeManager, "csrsigning", ", and with --cluster-signing-cert-file and --cluster-signing-key-file")
		return "is approved but never signed: " + cause, fix, nil
	}
	plain := slices.Contains(csr.Spec.Groups, tokens.Group)
	if plain && c.mode(ctx) == rbac.None {
		return "stays pending: it is a plain token's, and the mode none admits members by invitation only", inviteAgain, nil
	}
	plainIsOurs := plain && c.chosen(ctx).TokenApprover == rbac.ControllerApprover
	if !isInvited(csr) && !plainIsOurs {
		allowed, err := agentcsr.MayCreate(ctx, c.admin, csr.Spec.Username, csr.Spec.Groups, subresource)
		if err != nil {
			return "", "", err
		}
		if !allowed {
			return fmt.Sprintf("stays pending: its review is denied, since %s may not create certificatesigningrequests/%s", csr.Spec.Username, subresource),
				runInit + ", and " + again + ": Karmada does not look at a CSR twice", nil
		}
	}
	// Our approver asks whether the name is taken, and Karmada's does not start without Clusters.
	if c.clusterAPIDown(ctx) {
		return "stays pending: the Cluster API is unavailable, and the approver needs it", startAggregated, nil
	}
	const runApprover = "keep karmada-bootstrap approve --watch, or karmada-bootstrap controller, running"
	if plainIsOurs {
		return "stays pending: the token approver is controller, and no approver has decided it",
			runApprover + "; or hand plain tokens back to Karmada with " + runInit + " --token-approver karmada, and register again", nil
	}
	if isInvited(csr) {
		return "stays pending: it is an invitation's, and no approver has decided it", runApprover, nil
	}
	cause, fix = c.whyIdle(ctx, karmadaManager, "agentcsrapproving", "")
	return "stays pending: no approver has decided it: " + cause + "; or the CSR came before its permissions did", fix + "; then " + again, nil
}
