package controller

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// MemberGroup is the API group of the kind Member, whose CRD is in the chart.
const MemberGroup = "karmada-bootstrap.karmadabootstrap.github.com"

var memberResources = schema.GroupVersionResource{Group: MemberGroup, Version: "v1alpha1", Resource: "members"}

// The conditions of a Member, and their reasons.
const (
	conditionEnrolled = "Enrolled"
	conditionReady    = "Ready"

	reasonEnrolled      = "Enrolled"
	reasonEnrolling     = "Enrolling"
	reasonInvited       = "Invited"
	reasonJoined        = "Joined"
	reasonUnreachable   = "Unreachable"
	reasonRefused       = "Refused"
	reasonReverted      = "Reverted"
	reasonInvalid       = "Invalid"
	reasonEnrollFailed  = "Failed"
	reasonNoPlane       = "NoControlPlane"
	reasonClusterReady  = "ClusterReady"
	reasonClusterDown   = "ClusterNotReady"
	reasonNotRegistered = "NotRegistered"
)

// memberResource is a Member. The CRD describes its fields.
type memberResource struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		ClusterName         string `json:"clusterName"`
		ControlPlane        string `json:"controlPlane"`
		KubeconfigSecretRef struct {
			Name string `json:"name"`
			Key  string `json:"key"`
		} `json:"kubeconfigSecretRef"`
		Endpoint string    `json:"endpoint"`
		Rejoin   bool      `json:"rejoin"`
		Agent    agentSpec `json:"agent"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

// agentSpec converts to member.Options, so the compiler keeps the two alike.
type agentSpec struct {
	ClusterName      string                      `json:"-"`
	ClusterNamespace string                      `json:"-"`
	Namespace        string                      `json:"namespace"`
	Image            string                      `json:"image"`
	PullSecrets      []string                    `json:"imagePullSecrets"`
	Resources        corev1.ResourceRequirements `json:"resources"`
	Tolerations      []corev1.Toleration         `json:"tolerations"`
	ExtraArgs        []string                    `json:"extraArgs"`
	Provider         string                      `json:"provider"`
	Region           string                      `json:"region"`
	Zones            []string                    `json:"zones"`
	APIEndpoint      string                      `json:"apiEndpoint"`
	APIProxy         string                      `json:"apiProxy"`
	ProxyURL         string                      `json:"proxyURL"`
}

// parseMember returns the metadata and the status even if the spec is malformed.
func parseMember(obj *unstructured.Unstructured) (*memberResource, error) {
	m, rest := &memberResource{}, map[string]any{"metadata": obj.Object["metadata"], "status": obj.Object["status"]}
	// The server has validated those two.
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(rest, m)
	spec, _ := json.Marshal(obj.Object["spec"])
	if err := json.Unmarshal(spec, &m.Spec); err != nil {
		return m, fmt.Errorf("%w: spec: %w", workflow.ErrInvalid, err)
	}
	return m, nil
}

func (m *memberResource) key() types.NamespacedName {
	return types.NamespacedName{Namespace: m.Namespace, Name: m.Name}
}

func (m *memberResource) cluster() string { return cmp.Or(m.Spec.ClusterName, m.Name) }

func (m *memberResource) agent() member.Options { return member.Options(m.Spec.Agent) }

// plane names the Karmada resource. It is empty for the controller's one control plane.
func (m *memberResource) plane() types.NamespacedName {
	if m.Spec.ControlPlane == "" {
		return types.NamespacedName{}
	}
	return types.NamespacedName{Namespace: m.Namespace, Name: m.Spec.ControlPlane}
}

func (m *memberResource) reference() *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: memberResources.GroupVersion().String(), Kind: "Member", Namespace: m.Namespace, Name: m.Name, UID: m.UID}
}

func (m *memberResource) ref() workflow.Ref {
	return workflow.Ref{Group: MemberGroup, Resource: memberResources.Resource, Kind: "Member", Namespace: m.Namespace, Name: m.Name}
}

// setConditions writes the status if it differs. The UID keeps it off a later Member of the same name.
func (m *memberResource) setConditions(ctx context.Context, client dynamic.Interface, conditions ...metav1.Condition) error {
	next, changed := slices.Clone(m.Status.Conditions), false
	for _, condition := range conditions {
		condition.ObservedGeneration, condition.Message = m.Generation, printable(condition.Message)
		changed = meta.SetStatusCondition(&next, condition) || changed
	}
	if !changed {
		return nil
	}
	// API types always encode.
	list, _ := json.Marshal(next)
	patch := fmt.Appendf(nil, `{"metadata": {"uid": %q}, "status": {"conditions": %s}}`, m.UID, list)
	err := workflow.Do(ctx, "patch", m.ref(), func() error {
		_, err := client.Resource(memberResources).Namespace(m.Namespace).Patch(ctx, m.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
		return err
	})
	if err == nil {
		m.Status.Conditions = next
	}
	return err
}
