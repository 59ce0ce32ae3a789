package apply

import (
	"bytes"
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

var configMapContent = content[*corev1.ConfigMap]{
	matches: func(live, want *corev1.ConfigMap) bool {
		return holds(live.Data, want.Data) && holdsBytes(live.BinaryData, want.BinaryData) && holdsFlag(live.Immutable, want.Immutable)
	},
	merge: func(next, want *corev1.ConfigMap) {
		next.Data = Overlay(next.Data, want.Data)
		next.BinaryData = Overlay(next.BinaryData, want.BinaryData)
		mergeFlag(&next.Immutable, want.Immutable)
	},
	diff: func(live, next *corev1.ConfigMap) []string {
		return slices.Concat(
			diffMap("data", live.Data, next.Data, showShort),
			diffMap("binaryData", live.BinaryData, next.BinaryData, showNothing),
			diffField("immutable", live.Immutable, next.Immutable))
	},
}

var secretContent = content[*corev1.Secret]{
	complete: func(s *corev1.Secret) {
		// Fake clientsets do not convert StringData, and no server returns it.
		for key, value := range s.StringData {
			s.Data = Overlay(s.Data, map[string][]byte{key: []byte(value)})
		}
		s.StringData = nil
	},
	matches: func(live, want *corev1.Secret) bool {
		return (want.Type == "" || secretType(live) == want.Type) && holdsBytes(live.Data, want.Data) && holdsFlag(live.Immutable, want.Immutable)
	},
	merge: func(next, want *corev1.Secret) {
		next.Type = cmp.Or(want.Type, next.Type)
		next.Data = Overlay(next.Data, want.Data)
		mergeFlag(&next.Immutable, want.Immutable)
	},
	diff: func(live, next *corev1.Secret) []string {
		return slices.Concat(
			diffSets([]string{"type " + string(secretType(live))}, []string{"type " + string(secretType(next))}),
			diffMap("data", live.Data, next.Data, showNothing),
			diffField("immutable", live.Immutable, next.Immutable))
	},
}

// defaultOnCreate gives a new Secret its type. One that is declared with none keeps the type that it has.
func defaultOnCreate(obj Object) {
	if secret, ok := obj.(*corev1.Secret); ok {
		secret.Type = secretType(secret)
	}
}

func secretType(s *corev1.Secret) corev1.SecretType {
	if s.Type == "" {
		return corev1.SecretTypeOpaque
	}
	return s.Type
}

// Controllers add to a ServiceAccount's lists, so what they added stays.
var serviceAccountContent = content[*corev1.ServiceAccount]{
	matches: func(live, want *corev1.ServiceAccount) bool {
		return len(union(live.Secrets, want.Secrets)) == len(live.Secrets) &&
			len(union(live.ImagePullSecrets, want.ImagePullSecrets)) == len(live.ImagePullSecrets) &&
			holdsFlag(live.AutomountServiceAccountToken, want.AutomountServiceAccountToken)
	},
	merge: func(next, want *corev1.ServiceAccount) {
		next.Secrets = union(next.Secrets, want.Secrets)
		next.ImagePullSecrets = union(next.ImagePullSecrets, want.ImagePullSecrets)
		mergeFlag(&next.AutomountServiceAccountToken, want.AutomountServiceAccountToken)
	},
	diff: func(live, next *corev1.ServiceAccount) []string {
		return slices.Concat(
			diffField("secrets", live.Secrets, next.Secrets),
			diffField("imagePullSecrets", live.ImagePullSecrets, next.ImagePullSecrets),
			diffField("automountServiceAccountToken", live.AutomountServiceAccountToken, next.AutomountServiceAccountToken))
	},
}

// frozen reports whether the step from live to next changes the data of an
// object that is marked immutable.
func frozen(live, next Object) bool {
	same := equality.Semantic.DeepEqual
	switch live := live.(type) {
	case *corev1.ConfigMap:
		next := next.(*corev1.ConfigMap)
		return isTrue(live.Immutable) && (!isTrue(next.Immutable) || !same(live.Data, next.Data) || !same(live.BinaryData, next.BinaryData))
	case *corev1.Secret:
		next := next.(*corev1.Secret)
		return isTrue(live.Immutable) && (!isTrue(next.Immutable) || !same(live.Data, next.Data) || secretType(live) != secretType(next))
	}
	return false
}

func isTrue(flag *bool) bool { return flag != nil && *flag }

func holds(live, want map[string]string) bool {
	for key, value := range want {
		if got, ok := live[key]; !ok || got != value {
			return false
		}
	}
	return true
}

func holdsBytes(live, want map[string][]byte) bool {
	for key, value := range want {
		if got, ok := live[key]; !ok || !bytes.Equal(got, value) {
			return false
		}
	}
	return true
}

func holdsFlag(live, want *bool) bool { return want == nil || live != nil && *live == *want }

func mergeFlag(next **bool, want *bool) {
	if want != nil {
		*next = want
	}
}

func union[T comparable](base, more []T) []T {
	base = slices.Clip(base)
	for _, item := range more {
		if !slices.Contains(base, item) {
			base = append(base, item)
		}
	}
	return base
}
