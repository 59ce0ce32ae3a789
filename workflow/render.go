package workflow

import (
	"bytes"
	"fmt"
	"io"

	corev1 "k8s.io/api/core/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
)

// Render writes what the tasks would create on an empty server, as YAML for
// kubectl apply. The same tasks give the same bytes. It needs no server, and
// writes nothing if any task is invalid.
//
// Declared Secrets are left out. The report has those, as [Kept], and the tasks
// that had nothing to render. Of the options, only [Skip] and [Owner] have an effect.
func Render(w io.Writer, tasks []Task, opts ...Option) (Report, error) {
	chosen := newOptions(opts)
	r := renderer{options: newOptions(nil), report: Report{Entries: []Entry{}}}
	r.skip, r.owner = chosen.skip, chosen.owner
	tasks, err := validate(tasks, r.options, false)
	if err != nil {
		return r.report, err
	}
	for _, t := range tasks {
		if t.apply != nil && t.render == nil && len(t.offline) == 0 {
			r.report.PassedOver = append(r.report.PassedOver, t.name)
		} else if err := r.render(t.name, t, nil); err != nil {
			return r.report, taskError(t.name, err)
		}
	}
	_, err = r.out.WriteTo(w)
	return r.report, err
}

type renderer struct {
	options
	report Report
	out    bytes.Buffer
}

// render adds t, which is the task of this name or one of its offline tasks.
func (r *renderer) render(name string, t Task, outer map[string]string) error {
	if t.render == nil && len(t.offline) > 0 {
		for _, inner := range t.offline {
			if err := r.render(name, inner, t.labelsUnder(outer, r.owner)); err != nil {
				return err
			}
		}
		return nil
	}
	objs, err := t.collect(outer, r.owner, func(t Task) func() ([]Object, error) { return t.render })
	if err != nil {
		return invalid(err)
	}
	ordered := make([]apply.Object, len(objs))
	for i, obj := range objs {
		ordered[i] = obj
	}
	if t.render == nil {
		apply.Order(ordered)
	}
	for _, obj := range ordered {
		if _, ok := obj.(*corev1.Secret); ok {
			ref := Ref{Resource: "secrets", Kind: "Secret", Namespace: obj.GetNamespace(), Name: obj.GetName()}
			r.report.Entries = append(r.report.Entries, Entry{Task: name, Ref: ref, Action: Kept, Note: "Secrets are not rendered"})
			continue
		}
		doc, err := apply.YAML(obj)
		if err != nil {
			return fmt.Errorf("render %q: %w", obj.GetName(), err)
		}
		r.out.WriteString("---\n")
		r.out.Write(doc)
	}
	return nil
}
