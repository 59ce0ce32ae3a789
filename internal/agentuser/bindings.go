package agentuser

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Subjects returns the subjects of a binding for the user, and none for "".
func Subjects(user string) []rbacv1.Subject {
	if user == "" {
		return nil
	}
	return []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: user}}
}

// SubjectsOf returns the field that both kinds of binding have, or nil for any other kind.
func SubjectsOf(obj runtime.Object) *[]rbacv1.Subject {
	switch binding := obj.(type) {
	case *rbacv1.RoleBinding:
		return &binding.Subjects
	case *rbacv1.ClusterRoleBinding:
		return &binding.Subjects
	}
	return nil
}

// Holder returns the first of the subjects that is an agent of the cluster and has not been removed, or "".
func (r Removed) Holder(cluster string, subjects []rbacv1.Subject) string {
	for _, s := range subjects {
		if of, _ := Cluster(s.Name); s.Kind == rbacv1.UserKind && of == cluster && !r.Has(s.Name) {
			return s.Name
		}
	}
	return ""
}

// Deciding returns the bindings that say which user has a cluster's rights. The first
// that names one decides: it goes with the Cluster, so it is never from an earlier member.
func Deciding(cluster string) [2]workflow.Ref {
	role := karmada.AgentRole(cluster)
	return [2]workflow.Ref{ref("RoleBinding", karmada.ExecutionPrefix+cluster, role+karmada.WorkRoleSuffix), ref("ClusterRoleBinding", "", role)}
}

// Holders returns the user who has each cluster's rights, and no entry if nobody has.
func (r Removed) Holders(ctx context.Context, client kubernetes.Interface, clusters ...string) (map[string]string, error) {
	api, holders := request.Once(client).RbacV1(), map[string]string{}
	for i, template := range Deciding("") {
		pending := map[workflow.Ref]string{}
		for _, cluster := range clusters {
			if holders[cluster] == "" {
				pending[Deciding(cluster)[i]] = cluster
			}
		}
		kind := template.Kind
		visit := func(obj runtime.Object) {
			binding := obj.(workflow.Object)
			cluster, wanted := pending[ref(kind, binding.GetNamespace(), binding.GetName())]
			if user := r.Holder(cluster, *SubjectsOf(obj)); wanted && user != "" {
				holders[cluster] = user
			}
		}
		// The engine lists from the same number, so the same permissions do.
		const listFrom = 3
		if len(pending) >= listFrom {
			err := workflow.Do(ctx, "list", ref(kind, "", ""), func() error {
				if kind == "RoleBinding" {
					return request.EachItem(ctx, request.InLargePages(api.RoleBindings(metav1.NamespaceAll).List), visit)
				}
				return request.EachItem(ctx, request.InLargePages(api.ClusterRoleBindings().List), visit)
			})
			if err != nil {
				return nil, err
			}
			continue
		}
		for at := range pending {
			binding, found, err := getBinding(ctx, client, at)
			if err != nil {
				return nil, err
			}
			if found {
				visit(binding)
			}
		}
	}
	return holders, nil
}

// SecretBindings finds the bindings of an agent's Secret role. The member chose
// their namespace when it registered, and the admin may not know it.
func SecretBindings(ctx context.Context, client kubernetes.Interface, cluster string) (found []rbacv1.RoleBinding, err error) {
	name := karmada.AgentRole(cluster) + karmada.SecretRoleSuffix
	opts := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()}
	err = workflow.Do(ctx, "list", ref("RoleBinding", "", ""), func() error {
		list, err := request.Once(client).RbacV1().RoleBindings(metav1.NamespaceAll).List(ctx, opts)
		if err != nil {
			return err
		}
		// Fake clientsets ignore field selectors.
		found = slices.DeleteFunc(list.Items, func(binding rbacv1.RoleBinding) bool { return binding.Name != name })
		return nil
	})
	return found, err
}

// Bind gives a cluster's rights to this user alone, and returns the user who had them, if
// another did. It creates no binding, so it cannot undo a removal that has overtaken it.
func Bind(ctx context.Context, step *workflow.Step, user string) (previous string, err error) {
	cluster, _ := Cluster(user)
	secretBindings, err := SecretBindings(ctx, step.Client, cluster)
	if err != nil {
		return "", err
	}
	// The bindings of the Secret role are changed last, so they show whether all is done.
	deciding := Deciding(cluster)
	stale := deciding[:]
	for _, binding := range secretBindings {
		if !slices.Equal(binding.Subjects, Subjects(user)) {
			previous = cmp.Or(previous, Removed{cluster: {user}}.Holder(cluster, binding.Subjects))
			stale = append(stale, ref("RoleBinding", binding.Namespace, binding.Name))
		}
	}
	if len(secretBindings) > 0 && len(stale) == len(deciding) {
		return "", nil
	}
	for _, at := range stale {
		if err := setSubject(ctx, step, at, user); err != nil {
			return "", err
		}
	}
	return previous, nil
}

func setSubject(ctx context.Context, step *workflow.Step, at workflow.Ref, user string) error {
	// Marshal cannot fail on an API type.
	patch, _ := json.Marshal(map[string][]rbacv1.Subject{"subjects": Subjects(user)})
	api := request.Once(step.Client).RbacV1()
	err := workflow.Do(ctx, "patch", at, func() (err error) {
		switch {
		case step.DryRun:
		case at.Namespace == "":
			_, err = api.ClusterRoleBindings().Patch(ctx, at.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		default:
			_, err = api.RoleBindings(at.Namespace).Patch(ctx, at.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err == nil {
		step.Record(workflow.Entry{Ref: at, Action: workflow.Updated, Note: "now for " + user})
	}
	return err
}

func getBinding(ctx context.Context, client kubernetes.Interface, at workflow.Ref) (binding runtime.Object, found bool, err error) {
	api := request.Once(client).RbacV1()
	if at.Namespace == "" {
		return get(ctx, at, api.ClusterRoleBindings().Get)
	}
	return get(ctx, at, api.RoleBindings(at.Namespace).Get)
}

func get[T runtime.Object](ctx context.Context, at workflow.Ref, fetch func(context.Context, string, metav1.GetOptions) (T, error)) (obj T, found bool, err error) {
	err = workflow.Do(ctx, "get", at, func() (err error) {
		obj, err = fetch(ctx, at.Name, metav1.GetOptions{})
		return err
	})
	if apierrors.IsNotFound(err) {
		return obj, false, nil
	}
	return obj, err == nil, err
}

func ref(kind, namespace, name string) workflow.Ref {
	return workflow.Ref{Group: rbacv1.GroupName, Resource: strings.ToLower(kind) + "s", Kind: kind, Namespace: namespace, Name: name}
}
