package memserver

import (
	"cmp"
	"reflect"
	"regexp"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// fieldOf returns the field at a path of Go names, or nil if the kind has none.
// The type differs from kind to kind.
func fieldOf(obj object, path string) any {
	if u, ok := obj.(*unstructured.Unstructured); ok {
		value, _, _ := unstructured.NestedFieldNoCopy(u.Object, strings.Split(jsonPath(path), ".")...)
		return value
	}
	value := reflect.ValueOf(obj).Elem()
	for name := range strings.SplitSeq(path, ".") {
		value = value.FieldByName(name)
		if !value.IsValid() {
			return nil
		}
	}
	return value.Interface()
}

var initials = regexp.MustCompile(`(^|\.)[A-Z]`)

// jsonPath turns "Spec.SignerName" into "spec.signerName".
func jsonPath(path string) string { return initials.ReplaceAllStringFunc(path, strings.ToLower) }

func copyField(to, from object, name string) {
	value := fieldOf(from, name)
	u, ok := to.(*unstructured.Unstructured)
	switch {
	case !ok:
		reflect.ValueOf(to).Elem().FieldByName(name).Set(reflect.ValueOf(value))
	case value == nil:
		delete(u.Object, strings.ToLower(name))
	default:
		u.Object[strings.ToLower(name)] = value
	}
}

// hasGeneration is true for the kinds whose generation installers read.
func (r *resource) hasGeneration() bool {
	return !r.typed || r.Group == "apps" && r.hasStatus || r.Group == "batch" || r.GroupResource() == policies || r.GroupResource() == policyBindings
}

// inVersion stands in for conversion: each version of a resource has the same fields.
func (r *resource) inVersion(obj object) object {
	if obj.GetObjectKind().GroupVersionKind() == r.gvk() {
		return obj
	}
	converted := r.newObject()
	_ = unmarshal(marshal(obj), converted)
	converted.GetObjectKind().SetGroupVersionKind(r.gvk())
	return converted
}

// setDefaults has the server's defaults for the kinds that bootstrap is about, and no others.
func setDefaults(obj object) {
	switch o := obj.(type) {
	case *rbacv1.RoleBinding:
		defaultBinding(&o.RoleRef, o.Subjects)
	case *rbacv1.ClusterRoleBinding:
		defaultBinding(&o.RoleRef, o.Subjects)
	case *corev1.Secret:
		o.Type = cmp.Or(o.Type, corev1.SecretTypeOpaque)
		for name, value := range o.StringData {
			if o.Data == nil {
				o.Data = map[string][]byte{}
			}
			o.Data[name] = []byte(value)
		}
		o.StringData = nil
	case *corev1.Namespace:
		if o.Labels == nil {
			o.Labels = map[string]string{}
		}
		o.Labels[corev1.LabelMetadataName] = o.Name
		if !slices.Contains(o.Spec.Finalizers, corev1.FinalizerKubernetes) {
			o.Spec.Finalizers = append(o.Spec.Finalizers, corev1.FinalizerKubernetes)
		}
		o.Status.Phase = cmp.Or(o.Status.Phase, corev1.NamespaceActive)
	}
}

func defaultBinding(role *rbacv1.RoleRef, subjects []rbacv1.Subject) {
	if role.APIGroup == "" {
		role.APIGroup = rbacv1.GroupName
	}
	for i := range subjects {
		if subjects[i].Kind != rbacv1.ServiceAccountKind && subjects[i].APIGroup == "" {
			subjects[i].APIGroup = rbacv1.GroupName
		}
	}
}

// stampRequester overwrites whatever a new CSR claims about who sent it.
func stampRequester(obj object, requester user) {
	if csr, ok := obj.(*certificatesv1.CertificateSigningRequest); ok {
		csr.Spec.Username, csr.Spec.Groups, csr.Spec.UID, csr.Spec.Extra = requester.Username, slices.Clone(requester.Groups), requester.UID, nil
	}
}

// keepCSRFields keeps a CSR's spec for good, and its certificate through an approval.
func keepCSRFields(subresource string, old, obj object) {
	csr, ok := obj.(*certificatesv1.CertificateSigningRequest)
	if !ok {
		return
	}
	before := old.(*certificatesv1.CertificateSigningRequest).DeepCopy()
	csr.Spec = before.Spec
	if subresource == "approval" {
		csr.Status.Certificate = before.Status.Certificate
	}
	for i := range csr.Status.Conditions {
		if condition := &csr.Status.Conditions[i]; condition.LastUpdateTime.IsZero() {
			condition.LastUpdateTime, condition.LastTransitionTime = now(), now()
		}
	}
}
