package doctor

import (
	"context"
	"errors"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

// checkInvitations has something to say only while an invitation exists.
func (c *checker) checkInvitations(ctx context.Context, f *findings) error {
	stored, err := c.tokens(ctx)
	stored = slices.DeleteFunc(slices.Clone(stored), func(s tokens.Stored) bool {
		return s.Labels[invitation.ClusterLabel] == "" || !s.Live(time.Now())
	})
	if len(stored) == 0 {
		return err
	}
	denials, err := rbac.NotInForce(ctx, c.admin, rbac.PostInvitedCSRs())
	if err != nil {
		return err
	}
	if len(denials) > 0 {
		f.add(Fail, inviteAgain, "%s", denials[0])
	}
	if err := invitation.CheckNotAutoApproved(ctx, c.admin); errors.Is(err, invitation.ErrAutoApproved) {
		f.add(Fail, "bind that permission to "+tokens.Group+" alone", "%v", err)
	} else if err != nil {
		return err
	}

	if i := slices.IndexFunc(stored, func(s tokens.Stored) bool { return s.ID == c.Token.ID() }); i >= 0 {
		id, cluster := stored[i].ID, stored[i].Labels[invitation.ClusterLabel]
		if c.ClusterName != "" && c.ClusterName != cluster {
			f.add(Fail, inviteAgain, "token %s invites %s, not %s", id, cluster, c.ClusterName)
		}
		secret, err := c.admin.CoreV1().Secrets(metav1.NamespaceSystem).Get(ctx, bootstraputil.BootstrapTokenSecretName(id), metav1.GetOptions{})
		if err != nil {
			return err
		}
		if secret.Annotations[invitation.SpentAnnotation] != "" {
			f.add(Fail, inviteAgain, "token %s is an invitation that has been used", id)
		}
	}
	f.okIfNone("invitations may post CSRs, which only their own approver decides; only --probe shows whether it runs")
	return nil
}
