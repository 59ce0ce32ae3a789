package apply

import (
	"maps"
	"reflect"
	"slices"
)

// merge returns live with want laid over it, and without the fields that were
// declared before and no longer are. It changes neither, and may share with both.
// Values are any because Unstructured holds them so.
func (n node) merge(live, want any, before shape) any {
	switch want := want.(type) {
	case fields:
		if live, ok := live.(fields); ok && !n.exact() {
			return n.mergeObject(live, want, before)
		}
	case []any:
		live, _ := live.([]any)
		if merged, ok := n.mergeKeyed(live, want, before); ok {
			return merged
		}
		// Any other list is ours as a whole, but the server may have filled in its items.
		if (before == nil || reflect.DeepEqual(before, n.shapeOf(want))) && live != nil && n.covers(live, want) {
			return live
		}
	}
	return want
}

func (n node) mergeObject(live, want fields, before shape) fields {
	merged := maps.Clone(live)
	for name, inner := range before {
		if _, still := want[name]; !still {
			n.field(name).drop(merged, inner)
		}
	}
	for name, value := range want {
		_, present := live[name]
		if _, sent := before[name]; present || !sent || !n.omitted(value) {
			merged[name] = n.field(name).merge(live[name], value, before[name])
		}
	}
	if n.oneOf && !reflect.DeepEqual(merged, live) {
		return want
	}
	// The server copies the deprecated field back into an empty serviceAccountName.
	if _, declared := want["serviceAccount"]; n.goType == podSpecType && !declared && merged["serviceAccountName"] != live["serviceAccountName"] {
		delete(merged, "serviceAccount")
	}
	return merged
}

// drop takes the field n out of parent. What other writers added to it stays, where it can stand alone.
func (n node) drop(parent fields, before shape) {
	switch live := parent[n.name].(type) {
	case fields:
		if n.shared() {
			if rest := n.mergeObject(live, nil, before); len(rest) > 0 {
				parent[n.name] = rest
				return
			}
		}
	case []any:
		if rest, _ := n.mergeKeyed(live, nil, before); len(rest) > 0 {
			parent[n.name] = rest
			return
		}
	}
	delete(parent, n.name)
}

// mergeKeyed merges a list item by item, or returns false if its items have no
// identity. Ours keep their declared order, and other writers' keep their places.
func (n node) mergeKeyed(live, want []any, before shape) ([]any, bool) {
	if !n.keyed {
		return nil, false
	}
	liveKeys, liveOK := n.keys(live)
	wantKeys, wantOK := n.keys(want)
	if !liveOK || !wantOK || before.whole() {
		return nil, false
	}
	ours := slices.Clone(want)
	for i, key := range wantKeys {
		if at := slices.Index(liveKeys, key); at >= 0 {
			ours[i] = n.item().merge(live[at], want[i], before[key])
		}
	}
	merged := make([]any, 0, len(live))
	for i, key := range liveKeys {
		_, wasOurs := before[key]
		switch {
		case slices.Contains(wantKeys, key):
			merged, ours = append(merged, ours[0]), ours[1:]
		case !wasOurs && (n.name != "ports" || !slices.ContainsFunc(want, func(port any) bool { return portsClash(port, live[i]) })):
			merged = append(merged, live[i])
		}
	}
	return append(merged, ours...), true
}

// portsClash reports whether two ports cannot be in one list, which is so when someone has renumbered ours.
func portsClash(a, b any) bool {
	name := func(port any) string {
		object, _ := port.(fields)
		text, _ := object["name"].(string)
		return text
	}
	return name(a) == name(b) || name(a) == "" || name(b) == ""
}

// covers reports whether live has all that want has. Lists must be equally long.
func (n node) covers(live, want any) bool {
	switch want := want.(type) {
	case fields:
		live, ok := live.(fields)
		if !ok || n.exact() {
			return ok && reflect.DeepEqual(live, want)
		}
		for name, value := range want {
			if inner, present := live[name]; (present || !n.omitted(value)) && !n.field(name).covers(inner, value) {
				return false
			}
		}
		return true
	case []any:
		live, _ := live.([]any)
		// Admission appends tolerations to a Pod, and no update can take them away.
		if n.name == "tolerations" && n.inPod && len(live) > len(want) {
			live = live[:len(want)]
		}
		return slices.EqualFunc(live, want, n.item().covers)
	}
	return live == want
}

// omitted reports whether a server may leave value out of its reply. Built-in
// kinds need no such allowance, since both sides went through the same Go type.
func (n node) omitted(value any) bool {
	list, isList := value.([]any)
	return !n.builtIn && (isList && len(list) == 0 || value == false || value == "" || value == int64(0))
}
