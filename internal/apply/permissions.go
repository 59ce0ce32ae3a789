package apply

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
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
	for _, l := range listings(len(declared), func(i int) Declaration { return declared[i] }) {
		all = append(all, Permission{Verb: "list", Group: l.kind.gvk.Group, Resource: l.kind.resource, Namespace: l.namespace})
	}
	return all
}

func (d Declaration) permissions() []Permission {
	ref := d.Ref()
	on := func(verb, name string) Permission {
		return Permission{Verb: verb, Group: ref.Group, Resource: ref.Resource, Namespace: ref.Namespace, Name: name}
	}
	// A create is authorized before its name is known, and so is its escalate.
	needed := []Permission{on("get", ref.Name), on("create", ""), on("update", ref.Name)}
	if d.kind.stage != namespaceStage {
		needed = append(needed, on("delete", ref.Name))
	}
	switch role, _ := binding(d.want); {
	case role != nil:
		bind := on("bind", role.Name)
		bind.Resource = strings.ToLower(role.Kind) + "s"
		needed = append(needed, bind)
	case ref.Group == rbacv1.GroupName:
		needed = append(needed, on("escalate", ""))
	case d.kind.stage == definitionStage:
		// A removal looks for the objects that would go with the CRD.
		definition := Defines(d.want.(*unstructured.Unstructured))
		needed = append(needed, Permission{Verb: "list", Group: definition.Kind.Group, Resource: definition.Resource})
	}
	return needed
}
