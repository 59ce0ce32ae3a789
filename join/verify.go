package join

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/route"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	// rightsTimeout covers rights that were written a moment ago.
	rightsTimeout = time.Second
	verifyTimeout = 30 * time.Second
)

// Prove authenticates with the certificate as an agent would: by the kubeconfig's address, CA and
// proxy. If there is no certificate yet, it tries that route. Its error matches [ErrUnproven].
func (c Credentials) Prove(ctx context.Context) error {
	if err := c.prove(ctx); err != nil {
		return fmt.Errorf("%w: %w", ErrUnproven, err)
	}
	return nil
}

func (c Credentials) prove(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, verifyTimeout)
	defer cancel()
	if c.Certificate == nil && c.Server != "" {
		return c.tryRoute(ctx, c.CA)
	}
	key, err := c.privateKey()
	if err == nil {
		err = whileUnreachable(ctx, func() error { return c.route().Prove(ctx, c.CA, c.Certificate, key) })
	}
	if errors.Is(err, route.ErrRejected) || errors.Is(err, route.ErrNotPassedOn) {
		return mark(ErrRejected, err)
	}
	return err
}

// Verify is [Credentials.Prove], and returns c with Lacks, Removed, LacksAdded,
// MayRenew, Published and Unreviewed up to date. It takes at most 30 seconds.
func (c Credentials) Verify(ctx context.Context) (Credentials, error) {
	ctx, cancel := context.WithTimeout(ctx, verifyTimeout)
	defer cancel()
	c.Lacks, c.Removed, c.LacksAdded, c.MayRenew, c.Published, c.Unreviewed = nil, false, nil, false, clusterinfo.Info{}, ""
	client, err := c.Client()
	if err == nil {
		err = c.prove(ctx)
	}
	if err != nil {
		c.Unreviewed = err.Error()
		return c, fmt.Errorf("%w: %w", ErrUnproven, err)
	}
	if err := c.review(ctx, client); err != nil {
		c.Unreviewed = err.Error()
	}
	return c, nil
}

// review asks the server, as the agent, what the agent may do.
func (c *Credentials) review(ctx context.Context, client kubernetes.Interface) (err error) {
	var added *rbac.AgentRules
	// Where cluster-info cannot be read, the standard rules are still worth checking.
	if configMap, err := c.published(workflow.WithRetryFor(ctx, rightsTimeout)); err == nil {
		c.Published, _ = clusterinfo.FromConfigMap(configMap)
		added, _ = rbac.ParseAgentRules([]byte(configMap.Annotations[choices.AgentRulesAnnotation]))
	}
	lacks := func(given *rbac.AgentRules) ([]string, error) {
		return lacking(ctx, client, rbac.Agents(rbac.AgentOptions{ClusterNamespace: c.ClusterNamespace, Rules: given}, c.ClusterName))
	}
	// The outer context goes to the requests, so that a slow one is not taken for a missing right.
	_ = request.Poll(ctx, rightsTimeout, func(context.Context) error {
		c.Lacks, err = lacks(nil)
		if err == nil && len(c.Lacks) == 0 && added != nil {
			c.LacksAdded, err = lacks(added)
		}
		if len(c.Lacks)+len(c.LacksAdded) > 0 {
			return errors.New("rights are missing")
		}
		return nil
	})
	if err != nil {
		return err
	}
	if len(c.Lacks) > 0 {
		have, err := granted(ctx, client, metav1.NamespaceDefault)
		if err != nil {
			return err
		}
		removed := agentuser.RemovedIn(have)
		c.Removed = removed.Has(c.User) || removed.Has(c.ClusterName)
	}
	forRenewal, err := lacking(ctx, client, rbac.CertificateRotation())
	c.MayRenew = err == nil && len(forRenewal) == 0
	return err
}

// lacking describes what the task's roles allow and the caller may not do.
func lacking(ctx context.Context, client kubernetes.Interface, task workflow.Task) ([]string, error) {
	objs, err := task.Objects()
	if err != nil {
		return nil, err
	}
	var lacks []string
	for _, obj := range objs {
		var want []rbacv1.PolicyRule
		switch role := obj.(type) {
		case *rbacv1.ClusterRole:
			want = role.Rules
		case *rbacv1.Role:
			want = role.Rules
		default:
			continue
		}
		// A review needs a namespace, and includes the cluster-wide rules in any.
		have, err := granted(ctx, client, cmp.Or(obj.GetNamespace(), metav1.NamespaceDefault))
		if err != nil {
			return nil, err
		}
		for _, line := range rules.Lines(rules.Missing(have, want)) {
			if obj.GetNamespace() != "" {
				line += " in " + obj.GetNamespace()
			}
			lacks = append(lacks, line)
		}
	}
	return lacks, nil
}

// granted returns the caller's rules in a namespace, with those that are cluster-wide.
func granted(ctx context.Context, client kubernetes.Interface, namespace string) (have []rbacv1.PolicyRule, err error) {
	review, err := api.Create(ctx, client, &authorizationv1.SelfSubjectRulesReview{Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: namespace}})
	if err != nil {
		return nil, err
	}
	for _, r := range review.Status.ResourceRules {
		have = append(have, rbacv1.PolicyRule{Verbs: r.Verbs, APIGroups: r.APIGroups, Resources: r.Resources, ResourceNames: r.ResourceNames})
	}
	return have, nil
}
