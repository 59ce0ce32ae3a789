package rbac

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/poll"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Denial is a declared right that the server does not grant.
type Denial struct {
	Subject    rbacv1.Subject      `json:"subject"`
	Permission workflow.Permission `json:"permission"`
}

// String names the subject, the verb, the resource and its group.
func (d Denial) String() string {
	return fmt.Sprintf("%s %s may not %s", d.Subject.Kind, d.Subject.Name, d.Permission)
}

var reviewPermission = workflow.Permission{Verb: "create", Group: authorizationv1.GroupName, Resource: "subjectaccessreviews"}

// NotInForce asks the server's authorizer about each right that the tasks'
// bindings declare, one request a right, and returns those that it denies.
func NotInForce(ctx context.Context, client kubernetes.Interface, tasks ...workflow.Task) ([]Denial, error) {
	rights, err := declaredRights(tasks)
	if err != nil {
		return nil, err
	}
	return denied(ctx, client, rights)
}

// WaitInForce returns the task "wait-permissions", which waits until
// [NotInForce] finds nothing. A write to RBAC is in force only once the
// authorizer's cache has it, and Karmada does not look twice at a CSR that came
// too early. In a dry run it does nothing.
func WaitInForce(timeout time.Duration, tasks ...workflow.Task) workflow.Task {
	const name = "wait-permissions"
	rights, err := declaredRights(tasks)
	if err != nil {
		return workflow.Invalid(name, err)
	}
	return workflow.Func(name, func(ctx context.Context, step *workflow.Step) error {
		if step.DryRun {
			return nil
		}
		pending := rights
		return poll.Until(ctx, timeout, func(ctx context.Context) error {
			still, err := denied(ctx, step.Client, pending)
			if err != nil || len(still) == 0 {
				return poll.Stop(err)
			}
			pending = still
			return fmt.Errorf("%s; `karmada-bootstrap doctor` says why, and `karmada-bootstrap init` makes the bootstrap RBAC", pending[0])
		})
	}).WithPermissions(reviewPermission)
}

// declaredRights returns every right that the tasks grant, as the Denial that its absence would be.
func declaredRights(tasks []workflow.Task) ([]Denial, error) {
	inv := newInventory(clusterRole(csrPosterRole, rule(certificatesv1.GroupName, "certificatesigningrequests", "create", "get", "watch")))
	for _, t := range tasks {
		objs, err := t.Objects()
		if err != nil {
			return nil, err
		}
		for _, obj := range objs {
			inv.add(obj)
		}
	}
	var rights []Denial
	for _, ref := range sortedRefs(inv.bindings) {
		b := inv.bindings[ref]
		for _, subject := range b.subjects {
			for _, atom := range rules.Expand(inv.roles[b.role]) {
				if atom.URL == "" {
					rights = append(rights, Denial{subject, workflow.Permission{
						Verb: atom.Verb, Group: atom.Group, Resource: atom.Resource, Namespace: ref.Namespace, Name: atom.Name,
					}})
				}
			}
		}
	}
	return rights, nil
}

func sortedRefs(bindings map[workflow.Ref]bound) []workflow.Ref {
	return slices.SortedFunc(maps.Keys(bindings), func(a, b workflow.Ref) int { return strings.Compare(a.String(), b.String()) })
}

func denied(ctx context.Context, client kubernetes.Interface, rights []Denial) ([]Denial, error) {
	const concurrency = 8
	granted := make([]bool, len(rights))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(concurrency)
	for i, right := range rights {
		g.Go(func() (err error) {
			granted[i], err = allowed(ctx, client, right.Subject, right.Permission)
			return err
		})
	}
	if err := g.Wait(); err != nil {
		return nil, err
	}
	var denials []Denial
	for i, right := range rights {
		if !granted[i] {
			denials = append(denials, right)
		}
	}
	return denials, nil
}

func allowed(ctx context.Context, client kubernetes.Interface, subject rbacv1.Subject, p workflow.Permission) (bool, error) {
	resource, subresource, _ := strings.Cut(p.Resource, "/")
	spec := authorizationv1.SubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
		Verb: p.Verb, Group: p.Group, Resource: resource, Subresource: subresource, Namespace: p.Namespace, Name: p.Name,
	}}
	switch subject.Kind {
	case rbacv1.GroupKind:
		spec.Groups = []string{subject.Name}
	case rbacv1.ServiceAccountKind:
		spec.User = "system:serviceaccount:" + subject.Namespace + ":" + subject.Name
	default:
		spec.User = subject.Name
	}
	// A certificate brings its organisation along.
	if strings.HasPrefix(spec.User, agentUserPrefix) {
		spec.Groups = []string{AgentGroup, "system:authenticated"}
	}
	var answer bool
	err := workflow.Do(ctx, "create", workflow.Ref{Group: reviewPermission.Group, Resource: reviewPermission.Resource}, func() error {
		review, err := client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: spec}, metav1.CreateOptions{})
		answer = err == nil && review.Status.Allowed
		return err
	})
	return answer, err
}
