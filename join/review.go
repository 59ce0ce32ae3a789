package join

import (
	"cmp"
	"context"
	"errors"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/poll"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// rightsPatience covers rights that were written a moment ago.
const rightsPatience = time.Second

// review asks the server, as the agent, what the agent may do.
func (c *Credentials) review(ctx context.Context, opts Options) {
	client, err := connect(c.Server, "", rest.TLSClientConfig{CAData: c.CA, CertData: c.Certificate, KeyData: []byte(c.key.Value())})
	// The outer context goes to the requests, so that a slow one is not taken for a missing right.
	_ = poll.Until(ctx, rightsPatience, func(context.Context) error {
		if err == nil {
			c.Lacks, err = lacking(ctx, client, opts.agent())
		}
		if len(c.Lacks) > 0 {
			return errors.New("lacking")
		}
		return nil
	})
	if err == nil {
		var forRenewal []string
		forRenewal, err = lacking(ctx, client, rbac.CertificateRotation())
		c.MayRenew = err == nil && len(forRenewal) == 0
	}
	if err != nil {
		c.Unreviewed = err.Error()
	}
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
		for _, line := range rules.Describe(rules.Uncovered(rules.Expand(want), have)) {
			if obj.GetNamespace() != "" {
				line += " in " + obj.GetNamespace()
			}
			lacks = append(lacks, line)
		}
	}
	return lacks, nil
}

func granted(ctx context.Context, client kubernetes.Interface, namespace string) ([]rules.Atom, error) {
	var have []rbacv1.PolicyRule
	err := workflow.Do(ctx, "create", workflow.Ref{Group: authorizationv1.GroupName, Resource: "selfsubjectrulesreviews"}, func() error {
		ask := &authorizationv1.SelfSubjectRulesReview{Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: namespace}}
		review, err := client.AuthorizationV1().SelfSubjectRulesReviews().Create(ctx, ask, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		for _, r := range review.Status.ResourceRules {
			have = append(have, rbacv1.PolicyRule{Verbs: r.Verbs, APIGroups: r.APIGroups, Resources: r.Resources, ResourceNames: r.ResourceNames})
		}
		return nil
	})
	return rules.Expand(have), err
}
