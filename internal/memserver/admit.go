package memserver

import (
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/api/validation/path"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	requests "github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

func (r *request) invalid(obj object, problems ...*field.Error) error {
	return apierrors.NewInvalid(r.resource.gvk().GroupKind(), obj.GetName(), problems)
}

// admit validates a write. For a create, old is nil.
func (s *Server) admit(r *request, obj, old object) error {
	if err := s.checkEscalation(r, obj, old); err != nil {
		return err
	}
	problems := validation.ValidateObjectMetaAccessor(obj, r.resource.namespaced, nameRule(r.resource), field.NewPath("metadata"))
	if old != nil {
		for _, at := range immutableFields(r.resource, old) {
			if !equality.Semantic.DeepEqual(fieldOf(old, at), fieldOf(obj, at)) {
				problems = append(problems, field.Forbidden(field.NewPath(jsonPath(at)), "field is immutable"))
			}
		}
		if old.GetDeletionTimestamp() != nil {
			problems = append(problems, validation.ValidateNoNewFinalizers(obj.GetFinalizers(), old.GetFinalizers(), field.NewPath("metadata", "finalizers"))...)
		}
	}
	if c, ok := obj.(*csr); ok {
		before, _ := old.(*csr)
		request, err := parseRequest(c)
		if err != nil {
			return r.invalid(obj, field.Invalid(field.NewPath("spec", "request"), field.OmitValueType{}, err.Error()))
		}
		problems = append(problems, validateCSR(r.subresource, c, before)...)
		if len(problems) == 0 && c.Spec.SignerName == certificatesv1.KubeAPIServerClientSignerName && slices.Contains(request.Subject.Organization, mastersGroup) {
			return apierrors.NewForbidden(csrs, c.Name, fmt.Errorf("use of %s signer with system:masters group is not allowed", c.Spec.SignerName))
		}
	}
	if len(problems) > 0 {
		return r.invalid(obj, problems...)
	}
	if r.resource.GroupResource() == clusterRoles {
		return s.answerProbe(obj.GetName())
	}
	return nil
}

func nameRule(r *resource) validation.ValidateNameFunc {
	switch {
	case r.GroupResource() == namespaces:
		return validation.NameIsDNSLabel
	case r.Group == corev1.GroupName && r.kind == "Service":
		return validation.NameIsDNS1035Label
	case r.Group == rbacv1.GroupName, r.GroupResource() == csrs, r.kind == "Event", r.kind == "APIService", r.kind == "IPAddress":
		return path.ValidatePathSegmentName
	}
	return validation.NameIsDNSSubdomain
}

// immutable has paths of Go names, by kind.
var immutable = map[string]string{
	"RoleBinding": "RoleRef", "ClusterRoleBinding": "RoleRef", "Secret": "Type", "PriorityClass": "Value", "StorageClass": "Provisioner Parameters",
	"Deployment": "Spec.Selector", "DaemonSet": "Spec.Selector", "ReplicaSet": "Spec.Selector", "StatefulSet": "Spec.Selector", "Job": "Spec.Selector Spec.Template",
}

func immutableFields(r *resource, old object) []string {
	if !r.typed {
		return nil
	}
	if frozen, _ := fieldOf(old, "Immutable").(*bool); frozen != nil && *frozen {
		return strings.Fields(immutable[r.kind] + " Immutable Data BinaryData")
	}
	return strings.Fields(immutable[r.kind])
}

// answerProbe stands in for the one check of a policy that can be known without
// CEL. Each of our policies refuses the ClusterRole <policy>-probe with its first validation.
func (s *Server) answerProbe(role string) error {
	name, isProbe := strings.CutSuffix(role, "-probe")
	policy, stored := s.objects[policies][key{name: name}].(*admissionv1.ValidatingAdmissionPolicy)
	if !isProbe || !stored || len(policy.Spec.Validations) == 0 {
		return nil
	}
	for _, obj := range s.objects[policyBindings] {
		if binding := obj.(*admissionv1.ValidatingAdmissionPolicyBinding); binding.Spec.PolicyName == name && slices.Contains(binding.Spec.ValidationActions, admissionv1.Deny) {
			refusal := apierrors.NewForbidden(clusterRoles, role,
				fmt.Errorf("ValidatingAdmissionPolicy '%s' with binding '%s' denied request: %s", name, binding.Name, policy.Spec.Validations[0].Message))
			refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: requests.OnlyReplica}}
			return refusal
		}
	}
	return nil
}
