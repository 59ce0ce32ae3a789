package invite

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/bulk"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// freshTokens returns tokens whose ids are unused. Among thousands, two random ids do collide now and then.
func freshTokens(n int, before []invitation.Stored) ([]tokens.Token, error) {
	used := sets.New[string]()
	for _, s := range before {
		used.Insert(s.ID)
	}
	fresh := make([]tokens.Token, 0, n)
	for len(fresh) < n {
		token, err := tokens.Generate()
		if err != nil {
			return nil, err
		}
		if !used.Has(token.ID()) {
			used.Insert(token.ID())
			fresh = append(fresh, token)
		}
	}
	return fresh, nil
}

// nextSerial outranks every invitation that was seen. The token's id breaks a
// tie between two callers who did not see each other.
func nextSerial(before []invitation.Stored, token tokens.Token) string {
	var highest uint64
	for _, s := range before {
		count, _, _ := strings.Cut(s.Serial, "-")
		if n, err := strconv.ParseUint(count, 10, 32); err == nil {
			highest = max(highest, n)
		}
	}
	return fmt.Sprintf("%010d-%s", highest+1, token.ID())
}

// annotations returns those of each name's Secret.
func (c *creation) annotations(ctx context.Context, client kubernetes.Interface) ([]map[string]string, error) {
	all := make([]map[string]string, len(c.names))
	return all, bulk.ForEach(ctx, len(all), func(i int) (err error) {
		all[i] = map[string]string{invitation.SerialAnnotation: c.serial}
		if c.Rejoin {
			all[i][invitation.NamespaceAnnotation] = c.agents[i].ClusterNamespace
			all[i][invitation.ReplacesAnnotation], err = storedCredentials(ctx, client, c.agents[i].ClusterNamespace, c.names[i])
		}
		return err
	})
}

// store writes the tokens. The last goes after the others, so that once the
// server's and the signer's caches have it, they have them all.
func (c *creation) store(ctx context.Context, step *workflow.Step, annotations []map[string]string) error {
	secrets := make([]workflow.Object, len(c.names))
	for i, name := range c.names {
		spec := tokens.Spec{
			Token: c.invitations[i].Command.Token, TTL: cmp.Or(c.TTL, defaultTTL), Groups: []string{tokens.InvitedGroup},
			Description: "invitation for " + name, Labels: map[string]string{invitation.ClusterLabel: name},
		}
		if c.Rejoin {
			spec.Labels[invitation.RejoinLabel] = "true"
		}
		objs, err := tokens.Ensure(spec).Objects()
		if err != nil {
			return err
		}
		secret := objs[0].(*corev1.Secret)
		secret.Annotations = annotations[i]
		secrets[i], c.invitations[i].Expires = secret, *tokens.FromSecret(secret).Expires
		if !step.DryRun {
			c.stored = append(c.stored, spec.Token)
		}
	}
	last := len(secrets) - 1
	_, err := step.Run(ctx, []workflow.Task{workflow.Objects("tokens", secrets[:last]...), workflow.Objects("last-token", secrets[last])})
	return err
}

// rivals returns the other invitations of our names.
func (c *creation) rivals(all []invitation.Stored) []invitation.Stored {
	names := sets.New(c.names...)
	var rivals []invitation.Stored
	for _, s := range all {
		if names.Has(s.Cluster) && s.Serial != c.serial {
			rivals = append(rivals, s)
		}
	}
	return rivals
}

// settle decides between two who invite one name at once. At least one of them
// sees the other's token here, and both rank the two serials alike.
func (c *creation) settle(ctx context.Context, client kubernetes.Interface) error {
	all, err := invitation.List(ctx, client, invitation.ClusterLabel)
	if err != nil {
		return err
	}
	lost := sets.New(c.names...)
	for _, s := range all {
		if s.Serial == c.serial {
			lost.Delete(s.Cluster)
		}
	}
	for _, rival := range c.rivals(all) {
		// A serial that no caller could have outranked must not block its name for ever.
		if rival.Serial > c.serial && rival.State() != invitation.Expired {
			lost.Insert(rival.Cluster)
		} else {
			c.earlier = append(c.earlier, rival)
		}
	}
	if lost.Len() > 0 {
		return superseded(sets.List(lost)...)
	}
	return nil
}

func superseded(names ...string) error {
	return fmt.Errorf("cluster %s: %w", bulk.Some(names), ErrSuperseded)
}
