package apply

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
)

// Permission converts to workflow.Permission.
type Permission struct{ Verb, Group, Resource, Namespace, Name string }

// Permissions returns what it takes to apply, repair and remove the declarations
// of one task, or only to create them.
func Permissions(declared []Declaration, createOnly bool) []Permission {
	var all []Permission
	for _, d := range declared {
		all = append(all, d.permissions()...)
	}
	if createOnly {
		return slices.DeleteFunc(all, func(p Permission) bool { return p.Verb != "create" && p.Verb != "bind" && p.Verb != "escalate" })
	}
	for _, l := range listings(declared) {
		all = append(all, Permission{Verb: "list", Group: l.gvk.Group, Resource: l.resource, Namespace: l.namespace})
	}
	return all
}

func (d Declaration) permissions() []Permission {
	ref := d.Ref()
	on := func(verb, name string) Permission {
		return Permission{verb, ref.Group, ref.Resource, ref.Namespace, name}
	}
	// A create is authorized before its name is known, and so is its escalate.
	needed := []Permission{on("get", ref.Name), on("create", "")}
	if d.byMeaning || d.Rule != nil {
		needed = append(needed, on("update", ref.Name))
	}
	if !d.byMeaning {
		needed = append(needed, on("patch", ref.Name))
	}
	if !d.IsNamespace() {
		needed = append(needed, on("delete", ref.Name))
	}
	// A binding that is Verbatim needs its Go type here, and anything that has none is no binding.
	typed, _ := Typed(d.want, false)
	switch role, _ := binding(typed); {
	case role != nil:
		bind := on("bind", role.Name)
		bind.Resource = strings.ToLower(role.Kind) + "s"
		needed = append(needed, bind)
	case ref.Group == rbacv1.GroupName:
		needed = append(needed, on("escalate", ""))
	case d.stage == definitionStage:
		// A removal looks for the objects that would go with the CRD.
		definition := Defines(d.want)
		needed = append(needed, Permission{Verb: "list", Group: definition.Kind.Group, Resource: definition.Resource})
	}
	return needed
}
