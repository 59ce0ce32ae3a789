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
	report, o := Report{Entries: []Entry{}}, newOptions(opts)
	tasks, err := validate(tasks, o, false)
	if err != nil {
		return report, err
	}
	var (
		objs       []apply.Object
		kinds      []*apply.Kind
		configMaps = map[apply.Key]*corev1.ConfigMap{}
	)
	for _, task := range tasks {
		if task.apply != nil && len(task.declared) == 0 {
			report.Skipped = append(report.Skipped, task.name)
		}
		err := task.walk(nil, o.owner, func(t Task, labels map[string]string) error {
			for _, d := range apply.Ordered(t.objects.list) {
				obj, err := d.Created(labels)
				if err != nil {
					return err
				}
				switch obj := obj.(type) {
				case *corev1.Secret:
					report.Entries = append(report.Entries, Entry{Task: task.name, Ref: Ref(d.Ref()), Action: Kept, Note: "Secrets are not rendered"})
					continue
				case *corev1.ConfigMap:
					// In a run each task adds its keys, but with kubectl the last document would replace the others.
					if first := configMaps[d.Key()]; first != nil {
						first.Data, first.Annotations = apply.Overlay(first.Data, obj.Data), apply.Overlay(first.Annotations, obj.Annotations)
						continue
					}
					configMaps[d.Key()] = obj
				}
				objs, kinds = append(objs, obj), append(kinds, d.Kind)
			}
			return nil
		})
		if err != nil {
			return report, taskError(task.name, invalid(err))
		}
	}
	var out bytes.Buffer
	for i, obj := range objs {
		doc, err := kinds[i].YAML(obj)
		if err != nil {
			return report, fmt.Errorf("render %q: %w", obj.GetName(), err)
		}
		out.WriteString("---\n")
		out.Write(doc)
	}
	_, err = out.WriteTo(w)
	return report, err
}
