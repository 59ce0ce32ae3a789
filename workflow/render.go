package workflow

import (
	"bytes"
	"fmt"
	"io"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"
)

// Render writes what the tasks would create on an empty server, as YAML for
// kubectl apply. The same tasks give the same bytes. It needs no server, and
// writes nothing if any task is invalid.
//
// Declared Secrets are left out. The report has those, as [Kept], and the tasks
// that had nothing to render. Of the options, only [Skip] has an effect.
func Render(w io.Writer, tasks []Task, opts ...Option) (Report, error) {
	report := Report{Entries: []Entry{}}
	tasks, err := validate(tasks, newRun(nil, opts).skip)
	if err != nil {
		return report, err
	}
	var out bytes.Buffer
	for _, t := range tasks {
		if t.apply != nil && t.render == nil {
			report.PassedOver = append(report.PassedOver, t.name)
			continue
		}
		objs, err := t.Objects()
		if err != nil {
			return report, invalid(taskError(t.name, err))
		}
		for _, obj := range inStages(objs) {
			if _, ok := obj.(*corev1.Secret); ok {
				ref := kindOf(obj).ref(obj.GetNamespace(), obj.GetName())
				report.Entries = append(report.Entries, Entry{Task: t.name, Ref: ref, Action: Kept, Note: "Secrets are not rendered"})
				continue
			}
			doc, err := toYAML(obj)
			if err != nil {
				return report, taskError(t.name, fmt.Errorf("render %q: %w", obj.GetName(), err))
			}
			out.WriteString("---\n")
			out.Write(doc)
		}
	}
	_, err = out.WriteTo(w)
	return report, err
}

// inStages orders objects as the engine writes them. Kinds that it does not
// know stay in the order given.
func inStages(objs []Object) []Object {
	stageOf := func(obj Object) stage {
		if k := kindOf(obj); k != nil {
			return k.stage
		}
		return objectStage
	}
	slices.SortStableFunc(objs, func(a, b Object) int { return int(stageOf(a) - stageOf(b)) })
	return objs
}

func toYAML(obj Object) ([]byte, error) {
	k := kindOf(obj)
	if k != nil {
		obj.GetObjectKind().SetGroupVersionKind(k.gvk)
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	if err != nil {
		return nil, err
	}
	// Go structs cannot leave these out, and GitOps tools would show them as drift.
	unstructured.RemoveNestedField(fields, "metadata", "creationTimestamp")
	delete(fields, "status")
	if k != nil && k.stage == namespaceStage {
		delete(fields, "spec")
	}
	return yaml.Marshal(fields)
}
