package apply

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/csaupgrade"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
)

const (
	// baseManager is the field manager of a run with no owner. Any other run has "@" and its owner after
	// this, so that two owners do not drop each other's fields.
	baseManager = "karmada-bootstrap"

	// recordKey is the annotation that holds a digest of what was last applied. With it, a run
	// that has nothing to change needs no dry run to find that out. A named owner has its own,
	// under namedRecordPrefix. In format 2 these held a JSON tree of the declared fields' names.
	recordKey         = "karmada-bootstrap/declared-fields"
	namedRecordPrefix = "declared-fields.karmada-bootstrap/"
)

// recordOf returns the annotation and the field manager of an owner, which may be empty.
func recordOf(owner string) (key, manager string) {
	if owner == "" {
		return recordKey, baseManager
	}
	return namedRecordPrefix + owner, baseManager + "@" + owner
}

func withoutRecords(annotations map[string]string) map[string]string {
	annotations = maps.Clone(annotations)
	maps.DeleteFunc(annotations, func(key, _ string) bool { return key == recordKey || strings.HasPrefix(key, namedRecordPrefix) })
	return annotations
}

// planApply decides on a live object that is not of a bootstrap kind. The diff
// is only an estimate, since the server alone knows how it merges.
func (j *job) planApply(live Object, labels map[string]string) (c change, err error) {
	next := j.New(labels)
	// The version shows whether a rule has copied live, so it must have one on a fake too.
	live = clone(live)
	live.SetResourceVersion(cmp.Or(live.GetResourceVersion(), "0"))
	explained, err := j.applyRule(live, next)
	if err != nil {
		return c, err
	}
	if next.GetResourceVersion() != "" {
		c, err = j.compareEdited(live, next, labels)
	} else {
		c, err = j.compare(live, next)
	}
	c.explained = explained
	if err != nil || c.action != Updated || j.run.BeforeUpdate == nil {
		return c, err
	}
	shown, err := j.Convert(live, reflect.TypeOf(next))
	if err != nil {
		return c, err
	}
	j.run.BeforeUpdate(shown, next)
	return j.compare(live, next)
}

// compareEdited is for a rule that has edited a copy of live. That is written with an update, which
// unlike an apply can take away another writer's field.
func (j *job) compareEdited(live, edited Object, labels map[string]string) (change, error) {
	mergeMeta(edited, j.want, labels)
	// The rule's Go type may lack some of the server's fields, and they are no difference.
	before, err := j.Convert(live, reflect.TypeOf(edited))
	if err != nil {
		return change{}, err
	}
	edited.GetObjectKind().SetGroupVersionKind(j.gvk)
	if equality.Semantic.DeepEqual(before, edited) {
		return unchanged, nil
	}
	return change{action: Updated, next: edited, diff: j.diff(before, edited), edited: true}, nil
}

func (j *job) compare(live, next Object) (change, error) {
	want, err := j.declaredFields(next)
	if err != nil {
		return change{}, err
	}
	patch := &unstructured.Unstructured{Object: want}
	patch.SetAnnotations(withoutRecords(patch.GetAnnotations()))
	data, err := json.Marshal(want)
	if err != nil {
		return change{}, err
	}
	key, manager := recordOf(j.run.Labels[OwnerLabel])
	digest := fmt.Sprintf("sha256:%.16x", sha256.Sum256(data))

	c := change{action: Created, next: patch}
	if live != nil {
		have, err := j.Convert(live, nil)
		if err != nil {
			return change{}, err
		}
		c.action, c.diff = Updated, differences("", have.(*unstructured.Unstructured).Object, want, FieldsOf(live, manager, metav1.ManagedFieldsOperationApply))
		// Another installer's object has no record, and gets one only when it has to be written anyway.
		if record := live.GetAnnotations()[key]; len(c.diff) == 0 && (record == digest || record == "") {
			return unchanged, nil
		}
	}
	patch.SetAnnotations(Overlay(patch.GetAnnotations(), map[string]string{key: digest}))
	return c, nil
}

// differences names the parts of want that live lacks, or that another writer has taken from owned.
// What the server or others have added is no difference. Values are any because Unstructured holds them so.
func differences(at string, live, want any, owned FieldSet) []string {
	var lines []string
	switch want := want.(type) {
	case fields:
		live, ok := live.(fields)
		// Nothing is defaulted in a selector, and whatever is added changes what it selects.
		if !ok && len(want) > 0 || strings.HasSuffix(strings.ToLower(at), "selector") {
			break
		}
		for _, name := range slices.Sorted(maps.Keys(want)) {
			path := strings.TrimPrefix(at+"."+name, ".")
			inner, isOwned := owned["f:"+name]
			found := differences(path, live[name], want[name], inner)
			if len(found) == 0 && len(owned) > 0 && !isOwned && !slices.Contains(neverOwned, path) {
				found = []string{"~ " + path}
			}
			lines = append(lines, found...)
		}
		return lines
	case []any:
		live, _ := live.([]any)
		if len(owned) > 0 {
			live = slices.DeleteFunc(slices.Clone(live), func(item any) bool { return owned.item(item) == nil })
		} else if owned != nil {
			// The list is still wholly ours, so only admission can have added to it, as it does to a Pod's tolerations.
			live = live[:min(len(live), len(want))]
		}
		if len(live) != len(want) {
			return []string{"~ " + at}
		}
		for i, item := range want {
			lines = append(lines, differences(fmt.Sprintf("%s[%d]", at, i), live[i], item, owned.item(live[i]))...)
		}
		return lines
	case bool, int64, string:
		// A server leaves zero values out of its reply.
		if live == nil && reflect.ValueOf(want).IsZero() && owned != nil {
			return nil
		}
	}
	return diffValues(at, live, want)
}

// neverOwned are the fields that a server does not list in managedFields.
var neverOwned = []string{"apiVersion", "kind", "metadata.name", "metadata.namespace"}

// FieldSet is the tree of a managedFields entry. "f:" starts the name of a
// field, "k:" the keys of a list item, and "v:" an item that is its own key.
type FieldSet map[string]FieldSet

// FieldsOf returns what a manager owns of obj by this operation, or nil.
func FieldsOf(obj metav1.Object, manager string, operation metav1.ManagedFieldsOperationType) FieldSet {
	var set FieldSet
	for _, entry := range obj.GetManagedFields() {
		if entry.Manager == manager && entry.Operation == operation && entry.Subresource == "" && entry.FieldsV1 != nil {
			// The server wrote the entry, and one that does not parse owns nothing.
			_ = json.Unmarshal(entry.FieldsV1.Raw, &set)
		}
	}
	return set
}

// item returns what s, the set of a list, owns of one of its items, or nil.
func (s FieldSet) item(item any) FieldSet {
	// In this order a port with no protocol is taken for TCP, which is its default, and not for UDP.
	for _, key := range slices.Sorted(maps.Keys(s)) {
		if HasKey(item, key) {
			return s[key]
		}
	}
	return nil
}

// HasKey reports whether an item of a list is the one that a key of a [FieldSet] names.
func HasKey(item any, key string) bool {
	var want any
	if len(key) < 2 || json.Unmarshal([]byte(key[2:]), &want) != nil {
		return false
	}
	keys, byKeys := want.(fields)
	object, isObject := item.(fields)
	if !byKeys || !isObject {
		return fmt.Sprint(item) == fmt.Sprint(want)
	}
	for name, value := range keys {
		// A key that was left out, such as a port's protocol, has its default.
		if got, ok := object[name]; ok && fmt.Sprint(got) != fmt.Sprint(value) {
			return false
		}
	}
	return true
}

// Apply sends obj with server-side apply, and takes over the fields that it sets.
func (c Client) Apply(ctx context.Context, obj Object, manager string, dryRun ...string) (Object, error) {
	return c.Patch(ctx, obj.GetName(), types.ApplyPatchType, obj, metav1.PatchOptions{FieldManager: manager, Force: ptr.To(true), DryRun: dryRun})
}

// TakeOver makes the fields that the manager from has written with updates count as applied by
// the manager to. Server-side apply would otherwise never drop them. It changes live.
func (c Client) TakeOver(ctx context.Context, live Object, from, to string) (Object, error) {
	if err := csaupgrade.UpgradeManagedFields(live, sets.New(from), to); err != nil {
		return nil, err
	}
	return c.SetManagedFields(ctx, live, live.GetManagedFields())
}

// SetManagedFields replaces the entries of an object, on condition that it has not changed since live was read.
func (c Client) SetManagedFields(ctx context.Context, live Object, entries []metav1.ManagedFieldsEntry) (Object, error) {
	if len(entries) == 0 {
		// The server takes an empty list for no change, and one empty entry for none.
		entries = make([]metav1.ManagedFieldsEntry, 1)
	}
	patch := fields{"metadata": fields{"resourceVersion": live.GetResourceVersion(), "managedFields": entries}}
	return c.Patch(ctx, live.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
}

// Judge has the server validate an object that does not exist yet, and returns an error only if the object
// is malformed. Any other refusal may be for want of a role or an account that the run makes first.
// An object whose namespace is missing is tried in the default one.
func (k *Kind) Judge(ctx context.Context, clientset kubernetes.Interface, source *Source, obj Object, namespaceIsMissing bool) error {
	if namespaceIsMissing {
		obj = clone(obj)
		obj.SetNamespace(metav1.NamespaceDefault)
	}
	client := k.Client(clientset, source, obj.GetNamespace())
	if client.MaybeFake {
		return nil
	}
	result, err := client.Apply(ctx, obj, baseManager, metav1.DryRunAll)
	// An apply merges with an object of the same name there. A create is validated alone.
	if namespaceIsMissing && (apierrors.IsInvalid(err) || err == nil && result.GetResourceVersion() != "") {
		if obj, err = k.typed(obj); err == nil {
			_, err = client.Send(ctx, "Create", obj, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		}
	}
	switch {
	case !namespaceIsMissing && request.MissingResource(err) == "namespaces":
		return k.Judge(ctx, clientset, source, obj, true)
	case Malformed(err):
		return err
	}
	return ctx.Err()
}

// Malformed reports whether the server refused an object for what it is, and not by a policy.
func Malformed(err error) bool {
	return apierrors.IsInvalid(err) && !strings.Contains(err.Error(), "denied") || request.Undecodable(err)
}

// applyNew creates an object with server-side apply.
func (j *job) applyNew(ctx context.Context, obj Object) (Object, error) {
	_, manager := recordOf(j.run.Labels[OwnerLabel])
	if !j.run.CreateOnly {
		stored, err := j.client.Apply(ctx, obj, manager)
		// client-go's simple and dynamic fakes cannot create in this way.
		if !j.client.MaybeFake || !apierrors.IsNotFound(err) {
			return stored, err
		}
	}
	obj, err := j.typed(obj)
	if err != nil {
		return nil, err
	}
	return j.client.Object(ctx, "Create", obj, metav1.CreateOptions{FieldManager: manager})
}

// applyChange brings a live object to c.next with server-side apply, and returns what that changed.
func (j *job) applyChange(ctx context.Context, live Object, c change) (change, error) {
	key, manager := recordOf(j.run.Labels[OwnerLabel])
	record, strategy := live.GetAnnotations()[key], otherStrategy(live, c.next)
	migrates := strings.HasPrefix(record, "{") && FieldsOf(live, baseManager, metav1.ManagedFieldsOperationUpdate) != nil
	describe := func(result Object) change {
		c.diff = j.diff(live, result)
		if len(c.diff) == 0 && (record == "" || record == result.GetAnnotations()[key]) {
			return unchanged
		}
		return c
	}

	// A dry run shows the result only if the apply needs no other write before it.
	if (j.run.DryRun || record == "") && !j.client.MaybeFake && !migrates && strategy == nil {
		result, err := j.client.Apply(ctx, c.next, manager, metav1.DryRunAll)
		// A caller that may only read keeps the estimate, and so does controller-runtime's fake, which returns nothing.
		if err != nil && (!j.run.DryRun || !apierrors.IsForbidden(err)) {
			return c, blameOthers(err, live, manager)
		}
		if err == nil && result.GetResourceVersion() != "" && len(result.GetManagedFields()) > 0 {
			c = describe(result)
		}
	}
	if j.run.DryRun || c.action == Unchanged {
		return c, nil
	}

	prepared, err := clone(live), error(nil)
	if strategy != nil {
		prepared, err = j.client.Patch(ctx, live.GetName(), types.MergePatchType, strategy, metav1.PatchOptions{FieldManager: baseManager})
	}
	if err == nil && (migrates || strategy != nil) {
		shareWithOtherOwners(prepared, key)
		prepared, err = j.client.TakeOver(ctx, prepared, baseManager, manager)
	}
	if err != nil {
		return c, err
	}
	// What a rule has made of live must not land on a newer object.
	c.next.SetResourceVersion(prepared.GetResourceVersion())
	var result Object
	if j.run.Source != nil && j.client.MaybeFake && len(live.GetManagedFields()) == 0 {
		// client-go's dynamic fake cannot apply.
		result, err = j.client.Patch(ctx, live.GetName(), types.MergePatchType, c.next, metav1.PatchOptions{})
	} else {
		result, err = j.client.Apply(ctx, c.next, manager)
	}
	if err != nil {
		return c, j.replied(c, c.next, blameOthers(err, live, manager))
	}
	return describe(result), nil
}

// blameOthers adds a likely cause to the refusal of an apply. The server keeps another writer's
// fields even where they exclude ours, as a variable's valueFrom excludes its value.
func blameOthers(err error, live Object, manager string) error {
	others := sets.New[string]()
	for _, entry := range live.GetManagedFields() {
		if entry.Manager != manager && entry.Subresource == "" {
			others.Insert(entry.Manager)
		}
	}
	if !apierrors.IsInvalid(err) || len(others) == 0 || request.Advice(err, false) != "" {
		return err
	}
	return fmt.Errorf("%w; the fields that %q wrote stay, so if one of them is the cause, undo that change or delete the object", err, sets.List(others))
}

// updateEdited writes what a rule has made of live.
func (j *job) updateEdited(ctx context.Context, live Object, c change) (change, error) {
	j.verb = "update"
	opts := metav1.UpdateOptions{FieldManager: baseManager}
	if j.run.DryRun {
		if j.client.MaybeFake {
			return c, nil
		}
		opts.DryRun = []string{metav1.DryRunAll}
	}
	c.next.SetResourceVersion(live.GetResourceVersion())
	next, err := j.typed(c.next)
	if err != nil {
		return c, err
	}
	stored, err := j.client.Object(ctx, "Update", next, opts)
	switch {
	case j.run.DryRun && apierrors.IsForbidden(err):
		return c, nil
	case err != nil:
		return c, j.replied(c, next, err)
	case len(j.diff(live, stored)) == 0 && maps.Equal(live.GetAnnotations(), stored.GetAnnotations()):
		// The server has put its defaults back.
		return unchanged, nil
	}
	return c, nil
}

// otherStrategy returns the merge patch that ends a workload's rolling updates, or nil if next does not.
// Nobody owns the server's defaults for them, so an apply would leave those, and then be refused.
func otherStrategy(live, next Object) fields {
	content, _ := toFields(live)
	for _, name := range []string{"strategy", "updateStrategy"} {
		from, _, _ := unstructured.NestedString(content, "spec", name, "type")
		to, _, _ := unstructured.NestedString(next.(*unstructured.Unstructured).Object, "spec", name, "type")
		if from == "RollingUpdate" && to != "" && to != from && next.GetObjectKind().GroupVersionKind().Group == "apps" {
			return fields{"metadata": fields{"resourceVersion": live.GetResourceVersion()}, "spec": fields{name: fields{"type": to, "rollingUpdate": nil}}}
		}
	}
	return nil
}

// shareWithOtherOwners is for an object that several owners wrote in format 2, all as baseManager. Each
// of the others gets a copy of those fields, so that a field goes only once all of them have left it out.
func shareWithOtherOwners(live Object, ownKey string) {
	entries := live.GetManagedFields()
	i := slices.IndexFunc(entries, func(e metav1.ManagedFieldsEntry) bool {
		return e.Manager == baseManager && e.Operation == metav1.ManagedFieldsOperationUpdate && e.Subresource == ""
	})
	for key, record := range live.GetAnnotations() {
		owner, isNamed := strings.CutPrefix(key, namedRecordPrefix)
		if i < 0 || key == ownKey || !isNamed && key != recordKey || !strings.HasPrefix(record, "{") {
			continue
		}
		entry := entries[i]
		entry.Operation = metav1.ManagedFieldsOperationApply
		if isNamed {
			_, entry.Manager = recordOf(owner)
		}
		entries = append(entries, entry)
	}
	live.SetManagedFields(entries)
}
