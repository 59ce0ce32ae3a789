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
// run, repair and remove the tasks. A [Func] adds what its declared tasks need, and
// what it was given with [Task.WithPermissions]. It fails if a task is invalid.
func Permissions(tasks []Task) ([]Permission, error) {
	tasks, err := validate(tasks, newOptions(nil), false)
	if err != nil {
		return nil, err
	}
	var all []Permission
	engine, yetToExist := apply.Run{Memory: &apply.Memory{}}, map[string]bool{}
	add := func(t Task, _ map[string]string) error {
		engine.Source = t.objects.source
		declared, err := engine.Resolve(context.Background(), t.objects.list)
		all = append(all, t.permissions...)
		for _, p := range apply.Permissions(declared, t.objects.createOnly) {
			all = append(all, Permission(p))
		}
		for _, d := range declared {
			if d.IsNamespace() {
				yetToExist[d.Ref().Name] = true
			}
		}
		return err
	}
	for _, t := range tasks {
		if err := t.walk(nil, nil, add); err != nil {
			return nil, taskError(t.name, public(err))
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
