package member

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/route"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// try has the member's API server judge the agent's objects in a dry run, which
// brings out missing rights, admission policies and quotas. It creates the
// namespace, since the server judges nothing in one that does not exist.
func try(ctx context.Context, step *workflow.Step, opts Options) error {
	objs, err := opts.rbacTask().Objects()
	if err != nil {
		return err
	}
	client := step.Client
	refused := func(err error) error {
		return fmt.Errorf("the member refuses the agent, so the token was not used: %w", err)
	}
	var account *corev1.ServiceAccount
	for _, obj := range objs {
		switch obj := obj.(type) {
		case *corev1.ServiceAccount:
			account = obj
		case *rbacv1.ClusterRole:
			err = tryWrite(ctx, client.RbacV1().ClusterRoles(), "clusterroles", obj, func(live *rbacv1.ClusterRole) { live.Rules = obj.Rules })
		case *rbacv1.ClusterRoleBinding:
			err = tryWrite(ctx, client.RbacV1().ClusterRoleBindings(), "clusterrolebindings", obj, func(live *rbacv1.ClusterRoleBinding) { live.Subjects = obj.Subjects })
		}
		if err != nil {
			return refused(err)
		}
	}
	report, err := step.Run(ctx, []workflow.Task{opts.namespaceTask()})
	if err != nil || step.DryRun && report.Changed() {
		return err
	}
	if objs, err = opts.deploymentTask("").Objects(); err != nil {
		return err
	}
	err = tryWrite(ctx, client.CoreV1().ServiceAccounts(opts.Namespace), "serviceaccounts", account, nil)
	if err == nil {
		err = tryWrite(ctx, client.AppsV1().Deployments(opts.Namespace), "deployments", objs[0].(*appsv1.Deployment), func(live *appsv1.Deployment) { opts.shape(&live.Spec, "trial") })
	}
	if err != nil {
		return refused(err)
	}
	return nil
}

// warn reports what may be a mistake, and need not be: a controller may yet copy a
// pull secret in, and a member that the control plane cannot reach still gets its workloads.
func (a Agent) warn(ctx context.Context, step *workflow.Step, controlPlane string) error {
	opts := a.Options
	onLoopback := func(endpoint string) bool { return route.Route{Endpoint: endpoint}.Scope() == route.Loopback }
	if a.Deployment == nil && opts.APIProxy == "" && onLoopback(opts.APIEndpoint) && !onLoopback(controlPlane) {
		step.Warnf("the member's endpoint, %s, is a loopback address, so the control plane cannot proxy to the member", opts.APIEndpoint)
	}
	for _, name := range opts.PullSecrets {
		ref := secretRef(opts.Namespace, name)
		secret, err := get(ctx, step.Client.CoreV1().Secrets(ref.Namespace).Get, ref)
		if err != nil {
			return err
		}
		if secret == nil {
			step.Warnf("the pull secret %s/%s does not exist yet", ref.Namespace, ref.Name)
		}
	}
	return nil
}

// writer is the part of a typed client that tryWrite needs.
type writer[T workflow.Object] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Create(context.Context, T, metav1.CreateOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
}

// tryWrite creates obj in a dry run, or if it exists, updates it with change, unless that is nil.
func tryWrite[T workflow.Object](ctx context.Context, client writer[T], resource string, obj T, change func(live T)) error {
	dryRun := []string{metav1.DryRunAll}
	ref := workflow.Ref{Group: obj.GetObjectKind().GroupVersionKind().Group, Resource: resource, Namespace: obj.GetNamespace(), Name: obj.GetName()}
	err := workflow.Do(ctx, "create", ref, func() error {
		_, err := client.Create(ctx, obj, metav1.CreateOptions{DryRun: dryRun})
		return err
	})
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	if change == nil {
		return nil
	}
	return workflow.Do(ctx, "update", ref, func() error {
		live, err := client.Get(ctx, ref.Name, metav1.GetOptions{})
		if err == nil {
			change(live)
			_, err = client.Update(ctx, live, metav1.UpdateOptions{DryRun: dryRun})
		}
		return err
	})
}
