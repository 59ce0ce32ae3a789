package testutil

import (
	"embed"
	"encoding/base64"
	"strings"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"
)

// These files describe what Karmada's own installers make. They are written out
// apart from the library's declarations, so that tests can compare the two.
//
//go:embed testdata/*.yaml
var fixtures embed.FS

// The two ways in which Karmada's installers spell cluster-info's kubeconfig.
const (
	AsKarmadactl = `apiVersion: v1\nclusters:\n- cluster:\n    certificate-authority-data: $CA\n    server: $SERVER\n  name: \"\"\ncontexts: null\ncurrent-context: \"\"\nkind: Config\npreferences: {}\nusers: null\n`
	AsChart      = `apiVersion: v1\nclusters:\n- cluster:\n    certificate-authority-data: $CA\n    server: $SERVER\nkind: Config\n`
)

// BootstrapObjects returns the ten objects of Karmada 1.12 and later.
func BootstrapObjects(t testing.TB, spelling, server string, ca []byte) []*unstructured.Unstructured {
	kubeconfig := strings.NewReplacer("$CA", base64.StdEncoding.EncodeToString(ca), "$SERVER", server).Replace(spelling)
	return fixture(t, "bootstrap", "$KUBECONFIG", kubeconfig)
}

// AgentObjects returns the eight objects that `karmadactl register` makes.
func AgentObjects(t testing.TB, cluster string) []*unstructured.Unstructured {
	return fixture(t, "agent", "$C", cluster)
}

// LegacyObjects returns the RBAC of Karmada 1.11 and earlier.
func LegacyObjects(t testing.TB) []*unstructured.Unstructured { return fixture(t, "legacy") }

func fixture(t testing.TB, name string, replacements ...string) []*unstructured.Unstructured {
	text := strings.NewReplacer(replacements...).Replace(string(Must(fixtures.ReadFile("testdata/" + name + ".yaml"))(t)))
	return ParseObjects(t, text)
}

// ParseObjects reads YAML documents.
func ParseObjects(t testing.TB, text string) []*unstructured.Unstructured {
	var objs []*unstructured.Unstructured
	for doc := range strings.SplitSeq(strings.TrimPrefix(text, "---\n"), "\n---\n") {
		objs = append(objs, Unstructured(t, doc))
	}
	return objs
}

func resourceFor(client dynamic.Interface, obj *unstructured.Unstructured) dynamic.ResourceInterface {
	resource, _ := meta.UnsafeGuessKindToResource(obj.GroupVersionKind())
	return client.Resource(resource).Namespace(obj.GetNamespace())
}

// Create creates one object.
func Create(t testing.TB, client dynamic.Interface, obj *unstructured.Unstructured) error {
	_, err := resourceFor(client, obj).Create(t.Context(), obj, metav1.CreateOptions{})
	return err
}

// Create creates objects as an admin.
func (cp *ControlPlane) Create(t testing.TB, objs ...*unstructured.Unstructured) {
	t.Helper()
	for _, obj := range objs {
		Check(t, Create(t, cp.Dynamic, obj))
	}
}

// Patch applies a JSON merge patch, written as YAML, to the live object of obj's name.
func (cp *ControlPlane) Patch(t testing.TB, obj *unstructured.Unstructured, patch string) {
	t.Helper()
	Must(resourceFor(cp.Dynamic, obj).Patch(t.Context(), obj.GetName(), types.MergePatchType, Must(yaml.YAMLToJSON([]byte(patch)))(t), metav1.PatchOptions{}))(t)
}

// Delete deletes the live objects of these names.
func (cp *ControlPlane) Delete(t testing.TB, objs ...*unstructured.Unstructured) {
	t.Helper()
	for _, obj := range objs {
		Check(t, resourceFor(cp.Dynamic, obj).Delete(t.Context(), obj.GetName(), metav1.DeleteOptions{}))
	}
}

// Named returns a stand-in for an object of a built-in kind, for Patch and Delete.
func Named(kind, namespace, name string) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	obj.SetAPIVersion("v1")
	if strings.Contains(kind, "Role") {
		obj.SetAPIVersion("rbac.authorization.k8s.io/v1")
	} else if strings.Contains(kind, "Admission") {
		obj.SetAPIVersion("admissionregistration.k8s.io/v1")
	}
	obj.SetKind(kind)
	obj.SetNamespace(namespace)
	obj.SetName(name)
	return obj
}

// Patched returns a copy of obj with a merge patch, written as YAML, applied.
func Patched(t testing.TB, obj *unstructured.Unstructured, patch string) *unstructured.Unstructured {
	t.Helper()
	return Unstructured(t, string(Must(jsonpatch.MergePatch(Must(obj.MarshalJSON())(t), Must(yaml.YAMLToJSON([]byte(patch)))(t)))(t)))
}
