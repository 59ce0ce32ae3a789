package workflow

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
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
	tasks, err := validate(tasks, newOptions(nil), false)
	if err != nil {
		return nil, err
	}
	var (
		all    []Permission
		memory apply.Memory
	)
	yetToExist := map[string]bool{}
	for len(tasks) > 0 {
		t := tasks[0]
		if tasks = tasks[1:]; len(t.offline) > 0 {
			tasks = slices.Concat(t.offline, tasks)
		}
		declared, err := apply.Resolve(context.Background(), nil, &memory, t.objects.declared)
		if err != nil {
			return nil, taskError(t.name, public(err))
		}
		all = append(all, t.permissions...)
		for _, p := range apply.Permissions(declared, t.createOnly) {
			all = append(all, Permission(p))
		}
		for _, d := range declared {
			if d.IsNamespace() {
				yetToExist[d.Ref().Name] = true
			}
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
