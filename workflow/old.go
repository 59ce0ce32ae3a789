package workflow

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// WithRender is OLD.
func (t Task) WithRender(fn func() ([]Object, error)) Task {
	objs, err := fn()
	t.declared = []Task{Objects(t.name)}
	for _, obj := range objs {
		t.declared = append(t.declared, Objects(t.name, obj))
	}
	if err != nil {
		t.declared = []Task{ObjectWithRule(t.name, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-public", Name: "cluster-info"}}, func(_, _ *corev1.ConfigMap) ([]string, error) { return nil, err })}
	}
	return t
}

// WithDeclared is OLD.
func (t Task) WithDeclared(func() ([]Object, error)) Task { return t }

// Declared is OLD.
func (t Task) Declared() ([]Object, error) { return t.Objects() }
