package apply

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
)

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
	return c.Patch(ctx, live.GetName(), types.MergePatchType, patch, baseManager)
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
