package workflow

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
)

// Permission is one thing that a caller may do. An empty Namespace means all of
// them, and an empty Name every object. Resource may end in "/subresource".
type Permission struct {
	Verb      string `json:"verb"`
	Group     string `json:"group"`
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
}

// String returns the permission in words, such as
// `get configmaps "cluster-info" in namespace "kube-public" (API group core)`.
func (p Permission) String() string {
	text := p.Verb + " " + p.Resource
	if p.Name != "" {
		text += " " + strconv.Quote(p.Name)
	}
	if p.Namespace != "" {
		text += " in namespace " + strconv.Quote(p.Namespace)
	}
	return text + " (API group " + cmp.Or(p.Group, "core") + ")"
}

// Permissions returns, sorted, what a caller outside system:masters needs to
// run, repair and remove the tasks. A [Func] adds only what it was given with
// [Task.WithPermissions]. It fails if a task is invalid.
func Permissions(tasks []Task) ([]Permission, error) {
	tasks, err := validate(tasks, nil)
	if err != nil {
		return nil, err
	}
	var all []Permission
	yetToExist := map[string]bool{}
	for _, t := range tasks {
		all = append(all, t.permissions...)
		for _, d := range t.declared {
			all = append(all, d.permissions()...)
			if d.kind.stage == namespaceStage {
				yetToExist[d.want.GetName()] = true
			}
		}
		for _, l := range listings(len(t.declared), func(i int) declaration { return t.declared[i] }) {
			all = append(all, Permission{Verb: "list", Group: l.kind.gvk.Group, Resource: l.kind.resource, Namespace: l.namespace})
		}
	}
	for i, p := range all {
		// No Role can be put in a namespace before the tasks have made it.
		if yetToExist[p.Namespace] {
			all[i].Namespace = ""
		}
	}
	slices.SortFunc(all, func(a, b Permission) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Group, b.Group),
			strings.Compare(a.Resource, b.Resource), strings.Compare(a.Verb, b.Verb), strings.Compare(a.Name, b.Name))
	})
	return slices.Compact(all), nil
}

func (d declaration) permissions() []Permission {
	ref := d.ref()
	on := func(verb, name string) Permission {
		return Permission{Verb: verb, Group: ref.Group, Resource: ref.Resource, Namespace: ref.Namespace, Name: name}
	}
	// A create is authorized before its name is known, and so is its escalate.
	needed := []Permission{on("get", ref.Name), on("create", ""), on("update", ref.Name)}
	if d.kind.stage != namespaceStage {
		needed = append(needed, on("delete", ref.Name))
	}
	if role, _ := binding(d.want); role != nil {
		bind := on("bind", role.Name)
		bind.Resource = strings.ToLower(role.Kind) + "s"
		needed = append(needed, bind)
	} else if ref.Group == rbacv1.GroupName {
		needed = append(needed, on("escalate", ""))
	}
	return needed
}
