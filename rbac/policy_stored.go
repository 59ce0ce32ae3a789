package rbac

import (
	"context"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func policyRef(name string) workflow.Ref {
	return workflow.Ref{Group: admissionv1.GroupName, Resource: "validatingadmissionpolicies", Kind: "ValidatingAdmissionPolicy", Name: name}
}

func policyBindingRef(name string) workflow.Ref {
	return workflow.Ref{Group: admissionv1.GroupName, Resource: "validatingadmissionpolicybindings", Kind: "ValidatingAdmissionPolicyBinding", Name: name}
}

var listPoliciesPermission = workflow.Permission{Verb: "list", Group: admissionv1.GroupName, Resource: policyRef("").Resource}

// requirePolicies fails on a server that has no admission policies, before anything is recorded.
func requirePolicies(ctx context.Context, step *workflow.Step, choice, advice string) error {
	_, err := listPolicies(ctx, step)
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("%s needs admission policies (Kubernetes 1.30 or later); %s: %w", choice, advice, err)
	}
	return err
}

func listPolicies(ctx context.Context, step *workflow.Step) (names []string, err error) {
	err = workflow.Do(ctx, "list", policyRef(""), func() error {
		return request.EachItem(ctx, request.Once(step.Client).AdmissionregistrationV1().ValidatingAdmissionPolicies().List, func(item runtime.Object) {
			names = append(names, item.(metav1.Object).GetName())
		})
	})
	return names, err
}

// policyNames keys the one list of policies that the tasks of a run share.
type policyNames struct{}

// assumeNoPolicies spares the first run on an empty server that list.
func assumeNoPolicies(ctx context.Context) { request.Cache(ctx).Store(policyNames{}, []string(nil)) }

// listed reports whether any of the policies is on the server. It is false if they cannot be listed.
func (s policySet) listed(ctx context.Context, afresh bool) (bool, error) {
	cached, ok := request.Cache(ctx).Load(policyNames{})
	names, _ := cached.([]string)
	if !ok || afresh {
		var err error
		if names, err = listPolicies(ctx, s.pass.Step); err != nil && !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) {
			return false, err
		}
		request.Cache(ctx).Store(policyNames{}, names)
	}
	return slices.ContainsFunc(s.policies, func(p policy) bool { return slices.Contains(names, p.name) }), nil
}

// stored returns the bindings and then the policies that are on the server. Deleted
// in that order, whatever a run that is cut off leaves behind can be listed.
func (s policySet) stored(ctx context.Context) ([]workflow.Object, error) {
	api := request.Once(s.pass.Client).AdmissionregistrationV1()
	var bindings, policies []workflow.Object
	for _, p := range s.policies {
		binding, err := get(ctx, policyBindingRef(p.name), api.ValidatingAdmissionPolicyBindings().Get)
		if err != nil {
			return nil, err
		}
		policy, err := get(ctx, policyRef(p.name), api.ValidatingAdmissionPolicies().Get)
		if err != nil {
			return nil, err
		}
		bindings, policies = append(bindings, binding), append(policies, policy)
	}
	return slices.DeleteFunc(append(bindings, policies...), func(obj workflow.Object) bool { return obj == nil }), nil
}

func (s policySet) deleteObject(ctx context.Context, live workflow.Object) error {
	api := request.Once(s.pass.Client).AdmissionregistrationV1()
	if _, isPolicy := live.(*admissionv1.ValidatingAdmissionPolicy); isPolicy {
		return s.pass.Delete(ctx, api.ValidatingAdmissionPolicies(), policyRef(live.GetName()), live)
	}
	return s.pass.Delete(ctx, api.ValidatingAdmissionPolicyBindings(), policyBindingRef(live.GetName()), live)
}

// get returns the object, or nil if there is none.
func get[T workflow.Object](ctx context.Context, ref workflow.Ref, read func(context.Context, string, metav1.GetOptions) (T, error)) (live workflow.Object, err error) {
	err = workflow.Do(ctx, "get", ref, func() error {
		obj, err := read(ctx, ref.Name, metav1.GetOptions{})
		if err == nil {
			live = obj
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		err = nil
	}
	return live, err
}
