package rbac

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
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
	rights, err := declared.rights(ctx, client)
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
	return workflow.Func(WaitInForceTask, func(ctx context.Context, step *workflow.Step) error {
		if step.DryRun {
			return nil
		}
		var pending []Denial
		return request.Poll(ctx, timeout, func(ctx context.Context) (err error) {
			if pending == nil {
				// A binding may be applied before the role that it refers to.
				if pending, err = declared.rights(ctx, step.Client); apierrors.IsNotFound(err) {
					return err
				} else if err != nil {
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
	}).WithPermissions(append(declared.reads(), reviewPermission)...)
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

func allowed(ctx context.Context, client kubernetes.Interface, subject rbacv1.Subject, p workflow.Permission) (answer bool, err error) {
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
	if strings.HasPrefix(spec.User, agentUserPrefix) {
		spec.Groups = []string{AgentGroup, "system:authenticated"}
	}
	err = workflow.Do(ctx, "create", workflow.Ref{Group: reviewPermission.Group, Resource: reviewPermission.Resource}, func() (err error) {
		answer, err = request.Review(ctx, client, spec)
		return err
	})
	return answer, err
}
