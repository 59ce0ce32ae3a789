package rbac

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/roles"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Denial is a declared right that the server does not grant.
type Denial struct {
	Subject rbacv1.Subject `json:"subject"`
	// For a URL that is no resource, Permission.Resource is the path.
	Permission workflow.Permission `json:"permission"`
}

// String names the subject, the verb, the resource and its group.
func (d Denial) String() string {
	return fmt.Sprintf("%s %s may not %s", d.Subject.Kind, d.Subject.Name, d.Permission)
}

// ErrNotInForce is what [WaitInForce] wraps when it gives up.
var ErrNotInForce = errors.New("a right is not in force")

var reviewPermission = workflow.Permission{Verb: "create", Group: authorizationv1.GroupName, Resource: "subjectaccessreviews"}

// NotInForce asks the server's authorizer about each right that the tasks'
// bindings declare, one request a right, and returns those that it denies. It
// reads any role that the tasks bind and do not declare.
func NotInForce(ctx context.Context, client kubernetes.Interface, tasks ...workflow.Task) ([]Denial, error) {
	declared, err := declaredBy(tasks)
	if err != nil {
		return nil, err
	}
	rights, err := declaredRights(ctx, client, declared)
	if err != nil {
		return nil, err
	}
	return denied(ctx, client, rights)
}

// WaitInForce returns a task that, once run, waits until
// [NotInForce] finds nothing. A write to RBAC is in force only once the
// authorizer's cache has it, and Karmada does not look twice at a CSR that came
// too early. In a dry run it does nothing.
func WaitInForce(timeout time.Duration, tasks ...workflow.Task) workflow.Task {
	declared, err := declaredBy(tasks)
	if err != nil {
		return workflow.Invalid(WaitInForceTask, err)
	}
	needs := []workflow.Permission{reviewPermission}
	for _, key := range undeclared(declared) {
		if key.Namespace == "" {
			needs = append(needs, api.Needs[*rbacv1.ClusterRole]("", key.Name, "get")...)
		} else {
			needs = append(needs, api.Needs[*rbacv1.Role](key.Namespace, key.Name, "get")...)
		}
	}
	return workflow.Func(WaitInForceTask, func(ctx context.Context, step *workflow.Step) error {
		if step.DryRun {
			return nil
		}
		var pending []Denial
		return request.Poll(ctx, timeout, func(ctx context.Context) (err error) {
			if pending == nil {
				pending, err = declaredRights(ctx, step.Client, declared)
				// A binding may be applied before the role that it refers to.
				if apierrors.IsNotFound(err) {
					return err
				}
				if err != nil {
					return request.Stop(err)
				}
			}
			still, err := denied(ctx, step.Client, pending)
			if err != nil || len(still) == 0 {
				return request.Stop(err)
			}
			pending = still
			return fmt.Errorf("%w: %s", ErrNotInForce, pending[0])
		})
	}).WithPermissions(needs...)
}

// declaredBy returns the roles and bindings that the tasks would apply.
func declaredBy(tasks []workflow.Task) (roles.Set, error) {
	d := roles.NewSet(roles.ClusterRole(csrPosterRole, roles.Rule(certificatesv1.GroupName, "certificatesigningrequests", "create", "get", "watch")))
	for _, t := range tasks {
		objs, err := t.Objects()
		if err != nil {
			return d, err
		}
		for _, obj := range objs {
			// An aggregated role that declares no rules gets them on the server.
			if role, ok := obj.(*rbacv1.ClusterRole); !ok || role.AggregationRule == nil || len(role.Rules) > 0 {
				d.Add(obj)
			}
		}
	}
	return d, nil
}

// undeclared returns the roles that are bound, and whose rules only the server knows.
func undeclared(declared roles.Set) []roles.Key {
	missing := map[roles.Key]bool{}
	for _, binding := range declared.Bindings {
		if _, known := declared.Roles[binding.Role]; !known {
			missing[binding.Role] = true
		}
	}
	return sortedKeys(missing)
}

func sortedKeys[V any](byKey map[roles.Key]V) []roles.Key {
	return slices.SortedFunc(maps.Keys(byKey), func(a, b roles.Key) int { return strings.Compare(a.String(), b.String()) })
}

// declaredRights returns every right that the bindings give, as the Denial that its absence would be.
func declaredRights(ctx context.Context, client kubernetes.Interface, declared roles.Set) ([]Denial, error) {
	known := roles.Set{Roles: maps.Clone(declared.Roles)}
	for _, key := range undeclared(declared) {
		var (
			role workflow.Object
			err  error
		)
		if key.Namespace == "" {
			role, err = api.Get[*rbacv1.ClusterRole](ctx, client, "", key.Name)
		} else {
			role, err = api.Get[*rbacv1.Role](ctx, client, key.Namespace, key.Name)
		}
		if err != nil {
			return nil, err
		}
		known.Add(role)
	}
	var rights []Denial
	for _, key := range sortedKeys(declared.Bindings) {
		binding := declared.Bindings[key]
		for _, subject := range binding.Subjects {
			if subject.Kind == rbacv1.ServiceAccountKind {
				subject.Namespace = cmp.Or(subject.Namespace, key.Namespace)
			}
			for _, one := range rules.Split(known.Roles[binding.Role]) {
				p := workflow.Permission{Verb: one.Verbs[0], Group: cmp.Or(one.APIGroups...), Resource: cmp.Or(one.Resources...), Namespace: key.Namespace, Name: cmp.Or(one.ResourceNames...)}
				if len(one.NonResourceURLs) > 0 {
					// A RoleBinding grants no URL.
					if key.Namespace != "" {
						continue
					}
					p.Resource = "/" + strings.TrimPrefix(one.NonResourceURLs[0], "/")
				}
				rights = append(rights, Denial{subject, p})
			}
		}
	}
	return rights, nil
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
	var spec authorizationv1.SubjectAccessReviewSpec
	if strings.HasPrefix(p.Resource, "/") {
		spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Verb: p.Verb, Path: p.Resource}
	} else {
		resource, subresource, _ := strings.Cut(p.Resource, "/")
		spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
			Verb: p.Verb, Group: p.Group, Resource: resource, Subresource: subresource, Namespace: p.Namespace, Name: p.Name,
		}
	}
	switch subject.Kind {
	case rbacv1.GroupKind:
		spec.Groups = []string{subject.Name}
	case rbacv1.ServiceAccountKind:
		spec.User = "system:serviceaccount:" + subject.Namespace + ":" + subject.Name
	default:
		spec.User = subject.Name
	}
	// A certificate brings its organisation along.
	if strings.HasPrefix(spec.User, karmada.AgentUserPrefix) {
		spec.Groups = []string{AgentGroup, "system:authenticated"}
	}
	review, err := api.Create(ctx, client, &authorizationv1.SubjectAccessReview{Spec: spec})
	return err == nil && review.Status.Allowed, err
}
