package apply

import (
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
	if live.GetResourceVersion() == "" {
		live = clone(live)
		live.SetResourceVersion("0")
	}
	explained, err := j.applyRule(live, next)
	if err != nil {
		return c, err
	}
	// The declared Go type may lack some of the server's fields, and they are no difference.
	shown, err := j.Convert(live, reflect.TypeOf(next))
	if err != nil {
		return c, err
	}
	decide := func() (change, error) {
		if next.GetResourceVersion() != "" {
			return j.compareEdited(shown, next, labels), nil
		}
		return j.compare(live, next)
	}
	c, err = decide()
	if err == nil && c.action == Updated && j.run.BeforeUpdate != nil {
		j.run.BeforeUpdate(shown, next)
		c, err = decide()
	}
	c.explained = explained
	return c, err
}

// compareEdited is for a rule that has edited a copy of live. That is written with an update, which
// unlike an apply can take away another writer's field.
func (j *job) compareEdited(live, edited Object, labels map[string]string) change {
	mergeMeta(edited, j.want, labels)
	edited.GetObjectKind().SetGroupVersionKind(j.gvk)
	if equality.Semantic.DeepEqual(live, edited) {
		return unchanged
	}
	return change{action: Updated, next: edited, diff: j.diff(live, edited)}
}

// compare plans the apply of next. live is nil if there is no such object.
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

	c := change{action: Created, next: patch, patch: types.ApplyPatchType}
	if live != nil {
		have, err := j.declaredFields(live)
		if err != nil {
			return change{}, err
		}
		c.action, c.diff = Updated, differences("", have, want, FieldsOf(live, manager, metav1.ManagedFieldsOperationApply))
		// Another installer's object has no record, and gets one only when it has to be written anyway.
		record := live.GetAnnotations()[key]
		if len(c.diff) == 0 && (record == digest || record == "") {
			return unchanged, nil
		}
		c.migrates = strings.HasPrefix(record, "{") && FieldsOf(live, baseManager, metav1.ManagedFieldsOperationUpdate) != nil
		c.strategy = j.otherStrategy(have, want)
		// client-go's dynamic fake cannot apply.
		if j.run.Source != nil && j.run.Source.MaybeFake && len(live.GetManagedFields()) == 0 {
			c.patch = types.MergePatchType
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

// Apply sends obj with server-side apply, and takes over the fields that it sets.
func (c Client) Apply(ctx context.Context, obj Object, manager string, dryRun ...string) (Object, error) {
	return c.Patch(ctx, obj.GetName(), types.ApplyPatchType, obj, manager, dryRun...)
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
		obj, err = k.typed(obj)
		if err == nil {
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

// change writes c over a live object that is not of a bootstrap kind, and returns what the server made of it.
func (j *job) change(ctx context.Context, live Object, c change) (_ change, err error) {
	key, manager := recordOf(j.run.Labels[OwnerLabel])
	// Another installer's object may differ only in the estimate, and then stays unwritten.
	if c.patch != "" && live.GetAnnotations()[key] == "" {
		c, err = j.rehearse(ctx, live, c)
		if err != nil || c.action == Unchanged {
			return c, err
		}
	}
	j.verb = "patch"
	prepared := clone(live)
	if c.strategy != nil {
		c.strategy["metadata"] = fields{"resourceVersion": live.GetResourceVersion()}
		prepared, err = j.client.Patch(ctx, live.GetName(), types.MergePatchType, c.strategy, baseManager)
		if err != nil {
			return c, err
		}
	}
	if c.migrates || c.strategy != nil {
		shareWithOtherOwners(prepared, key)
		prepared, err = j.client.TakeOver(ctx, prepared, baseManager, manager)
		if err != nil {
			return c, err
		}
	}
	// What a rule has made of live must not land on a newer object.
	c.next.SetResourceVersion(prepared.GetResourceVersion())
	earlier := j.sent
	if err := j.write(ctx, c); err != nil {
		return c, j.blameOthers(err, live)
	}
	j.sent = earlier
	return j.outcome(live, j.stored, c), nil
}

// outcome replaces the estimate in c by what the server has made of live.
func (j *job) outcome(live, result Object, c change) change {
	key, _ := recordOf(j.run.Labels[OwnerLabel])
	c.diff = j.diff(live, result)
	if record := live.GetAnnotations()[key]; len(c.diff) == 0 && (record == "" || record == result.GetAnnotations()[key]) {
		return unchanged
	}
	return c
}

// blameOthers adds a likely cause to the refusal of a change. An apply keeps another writer's
// fields even where they exclude ours, as a variable's valueFrom excludes its value.
func (j *job) blameOthers(err error, live Object) error {
	if live == nil || j.verb != "patch" || !Malformed(err) || request.Advice(err, false) != "" {
		return err
	}
	_, manager := recordOf(j.run.Labels[OwnerLabel])
	others := sets.New[string]()
	for _, entry := range live.GetManagedFields() {
		if entry.Manager != manager && entry.Subresource == "" {
			others.Insert(entry.Manager)
		}
	}
	if len(others) == 0 {
		return err
	}
	return fmt.Errorf("%w; the fields that %q wrote stay, so if one of them is the cause, undo that change or delete the object", err, sets.List(others))
}

// otherStrategy returns the merge patch that ends a workload's rolling updates, or nil if want does not.
// Nobody owns the server's defaults for them, so an apply would leave those, and then be refused.
func (k *Kind) otherStrategy(live, want fields) fields {
	for _, name := range []string{"strategy", "updateStrategy"} {
		from, _, _ := unstructured.NestedString(live, "spec", name, "type")
		to, _, _ := unstructured.NestedString(want, "spec", name, "type")
		if k.gvk.Group == "apps" && from == "RollingUpdate" && to != "" && to != from {
			return fields{"spec": fields{name: fields{"type": to, "rollingUpdate": nil}}}
		}
	}
	return nil
}
