package memserver

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
)

// selectable has the fields that a selector may name beside the name and the
// namespace, by kind, each with its path of Go names.
var selectable = map[string]map[string]string{
	"Secret":                    {"type": "Type"},
	"Namespace":                 {"status.phase": "Status.Phase"},
	"CertificateSigningRequest": {"spec.signerName": "Spec.SignerName"},
	"Pod":                       {"spec.nodeName": "Spec.NodeName", "spec.serviceAccountName": "Spec.ServiceAccountName", "status.phase": "Status.Phase"},
	"Event": {
		"type": "Type", "reason": "Reason", "involvedObject.kind": "InvolvedObject.Kind", "involvedObject.uid": "InvolvedObject.UID",
		"involvedObject.namespace": "InvolvedObject.Namespace", "involvedObject.name": "InvolvedObject.Name",
	},
}

// matcher returns the test for the request's namespace and selectors.
func (r *request) matcher() (func(object) bool, error) {
	byLabel, labelErr := labels.Parse(r.listOptions.LabelSelector)
	byField, fieldErr := fields.ParseSelector(r.listOptions.FieldSelector)
	if err := cmp.Or(labelErr, fieldErr); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	paths := map[string]string{}
	for _, term := range byField.Requirements() {
		if path, ok := selectable[r.resource.kind][term.Field]; ok {
			paths[term.Field] = path
		} else if term.Field != metav1.ObjectNameField && term.Field != "metadata.namespace" {
			return nil, apierrors.NewBadRequest("field label not supported: " + term.Field)
		}
	}
	return func(obj object) bool {
		if r.namespace != "" && r.namespace != obj.GetNamespace() || !byLabel.Matches(labels.Set(obj.GetLabels())) {
			return false
		}
		if byField.Empty() {
			return true
		}
		values := fields.Set{metav1.ObjectNameField: obj.GetName(), "metadata.namespace": obj.GetNamespace()}
		for name, path := range paths {
			values[name] = fmt.Sprint(fieldOf(obj, path))
		}
		return byField.Matches(values)
	}, nil
}

func compareKeys(a, b key) int {
	return cmp.Or(strings.Compare(a.namespace, b.namespace), strings.Compare(a.name, b.name))
}

func (s *Server) matching(r *resource, matches func(object) bool) []object {
	var found []object
	for _, obj := range s.objects[r.GroupResource()] {
		if matches(obj) {
			found = append(found, r.inVersion(obj))
		}
	}
	slices.SortFunc(found, func(a, b object) int { return compareKeys(keyOf(a), keyOf(b)) })
	return found
}

// list continues after the last key of the page before. Its pages are not one snapshot.
func (s *Server) list(r *request) (runtime.Object, error) {
	version, last := strconv.Itoa(s.version), key{}
	if token := r.listOptions.Continue; token != "" {
		parts := strings.SplitN(token, "/", 3)
		if len(parts) != 3 {
			return nil, apierrors.NewBadRequest("continue key is not valid")
		}
		version, last = parts[0], key{parts[1], parts[2]}
	}
	found := s.matching(r.resource, func(obj object) bool { return compareKeys(keyOf(obj), last) > 0 && r.matches(obj) })

	list := r.resource.newList()
	header := list.(metav1.ListInterface)
	header.SetResourceVersion(version)
	if limit := int(r.listOptions.Limit); limit > 0 && len(found) > limit {
		if remaining := int64(len(found) - limit); r.listOptions.LabelSelector+r.listOptions.FieldSelector == "" {
			header.SetRemainingItemCount(&remaining)
		}
		found, last = found[:limit], keyOf(found[limit-1])
		header.SetContinue(version + "/" + last.namespace + "/" + last.name)
	}
	items := make([]runtime.Object, len(found))
	for i, obj := range found {
		items[i] = obj
	}
	return list, meta.SetList(list, items)
}
