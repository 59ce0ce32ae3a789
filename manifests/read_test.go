package manifests_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/manifests"
)

func read(t testing.TB, text string) []manifests.Manifest {
	t.Helper()
	return tu.Must(manifests.Read("app.yaml", strings.NewReader(text)))(t)
}

func render(t *testing.T, all []manifests.Manifest, opts manifests.Options) string {
	t.Helper()
	var out strings.Builder
	tu.Check(t, manifests.Write(&out, tu.Must(manifests.Resolve(t.Context(), nil, all, opts))(t)))
	return out.String()
}

const (
	one     = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: one\ndata:\n  k: |\n    a/é\n    ---\n"
	two     = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: two}\n"
	oneJSON = "{\n\t\"apiVersion\": \"v1\", \"kind\": \"ConfigMap\",\n\t\"metadata\": {\"name\": \"one\"}, \"data\": {\"k\": \"a\\/\\u00e9\\n---\\n\"}\n}"
	twoJSON = `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"two"}}`
)

var savedForms = map[string]string{
	"CRLF and BOM":      "\ufeff" + strings.ReplaceAll(one+"---\n"+two, "\n", "\r\n"),
	"empty documents":   "# head\n---\n---\n" + one + "--- # next\n\n" + two + "---\n# tail\n---\nnull\n---",
	"YAML's markers":    "%YAML 1.1\n---\n" + one + "...\n--- " + twoJSON,
	"a stream of JSON":  oneJSON + "\n" + twoJSON + "\n",
	"a List":            `{"apiVersion": "v1", "kind": "List", "items": [` + oneJSON + `, {"kind": "ConfigMapList", "apiVersion": "v1", "items": [{"metadata": {"name": "two"}}]}]}`,
	"from kubectl get":  one + "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: two, uid: x, resourceVersion: '1', creationTimestamp: null, managedFields: [{}]}\n",
	"a merge key":       one + "---\n<<: {apiVersion: v1, kind: Secret}\nkind: ConfigMap\nmetadata: {name: two}\n",
	"a Latin-1 comment": "# caf\xe9\n" + one + "---\n" + two,
	"repeated":          one + "---\n" + two + "---\n" + one,
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	opts := manifests.Options{Namespace: "ns"}
	want := render(t, read(t, one+"---\n"+two), opts)
	tu.Contains(t, want, "name: one\n  namespace: ns\n---\n", "    a/é\n    ---\n")
	for name, text := range savedForms {
		t.Run(name, func(t *testing.T) { tu.Equal(t, render(t, read(t, text), opts), want) })
	}

	files := fstest.MapFS{"a.YML": {Data: []byte(one)}, "b/c.json": {Data: []byte(twoJSON)}, "README.md": {Data: []byte("# no")}, "..data/a.yaml": {Data: []byte("{{")}}
	tu.Equal(t, render(t, tu.Must(manifests.ReadFS(files))(t), opts), want)
	dir := t.TempDir()
	tu.Check(t, errors.Join(os.CopyFS(dir, files), os.Rename(filepath.Join(dir, "b"), filepath.Join(dir, ".b")), os.Symlink(".b", filepath.Join(dir, "b"))))
	tu.Equal(t, render(t, tu.Must(manifests.ReadFiles(dir))(t), opts), want)
	_, err := manifests.ReadFiles(t.TempDir(), filepath.Join(dir, "gone"), filepath.Join(dir, "..data"))
	tu.Fails(t, err, "holds no .yaml", "no such file", filepath.Join(dir, "..data", "a.yaml")+", document 1")
}

func TestABadDocumentIsNamedWithItsLine(t *testing.T) {
	for text, want := range map[string]string{
		two + "---\nkind: A\nmetadata:\n\tname: x\n": "document 2, line 7: found character that cannot start any token",
		two + two:                            `document 1, line 4: the key "apiVersion" is repeated; is a "---" missing?`,
		two + "---\n# note\nkind: A\n":       "document 2, line 6: apiVersion is missing",
		two + "---\njust text":               "document 2, line 5: this is not an object",
		twoJSON + "\n{\n\"a\": 1\n\"b\": 2}": "document 2, line 4: invalid character",
		two + "---\nkind: A\nspec:\n  a:\n    b: 1\n   c: 2\nz: 1":                     "document 2, line 9: did not find expected key",
		two + "data:\n  k: caf\xe9\n":                                                  "line 5: this text is not UTF-8",
		two + "data:\n  k: *hunter2":                                                   "line 5: unknown anchor",
		two + "data:\n  k: !hunter2":                                                   "line 5: a value starts with !",
		"{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {pin: 1234}}": "stringData has a value that is not text",
		"{a: 1}\n{b: 2}":                                                 "document 1, line",
		two + "data: {{ .Values.hunter2 }}":                              "line 4: a key is not text",
		"kind: List\nitems:\n- " + twoJSON + "\n- {kind: A}":             "line 4: apiVersion is missing",
		"{apiVersion: v1, kind: A, metadata: {name: 123}}":               "metadata.name is not text",
		"{apiVersion: v1, kind: A, metadata: {name: a, namespace: no}}":  "metadata.namespace is not text",
		"{apiVersion: v1, kind: A, metadata: {name: a, labels: {v: 1}}}": "metadata.labels has a value that is not text",
		"{apiVersion: ../v1, kind: A, metadata: {name: a}}":              "is not a group and a version",
		"a: " + strings.Repeat("[", 101) + strings.Repeat("]", 101):      "limit of 100 levels",
		strings.Repeat("#", 16<<20+1):                                    "limit of 16 MiB",
	} {
		got, err := manifests.Read("app.yaml", strings.NewReader(text))
		tu.Fails(t, err, "app.yaml", want)
		tu.Omits(t, err.Error(), "hunter2")
		tu.Equal(t, len(got), 0)
	}
}

func FuzzRead(f *testing.F) {
	for _, text := range savedForms {
		f.Add(text)
	}
	for _, text := range append(awkward, addon, two+"data: {a: &a b, c: *a}") {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		all, err := manifests.Read("fuzz", strings.NewReader(text))
		if err != nil {
			tu.Contains(t, err.Error(), "fuzz, document ", ", line ")
			return
		}
		resolved, err := manifests.Resolve(t.Context(), nil, all, manifests.Options{Namespace: "ns"})
		var out strings.Builder
		if err == nil && manifests.Write(&out, resolved) == nil {
			again := read(t, out.String())
			tu.Equal(t, len(again), len(resolved))
			for i := range again {
				tu.Equal(t, asJSON(t, again[i]), asJSON(t, resolved[i]))
			}
		}
	})
}

const addon = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: agent}
spec:
  replicas: 1
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec: {serviceAccountName: agent, containers: [{name: agent, image: "agent:1"}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: agent, namespace: stray}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: ServiceAccount, name: agent}, {kind: ServiceAccount, name: helper, namespace: own}, {kind: User, name: u}]
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: agent}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: helper, namespace: own}}
`

func TestTheRuleForNamespaces(t *testing.T) {
	places := func(opts manifests.Options) (lines []string) {
		for _, m := range tu.Must(manifests.Resolve(t.Context(), nil, read(t, addon), opts))(t) {
			lines = append(lines, fmt.Sprint(m.Ref, " ", m.Object.GetNamespace() == m.Ref.Namespace, m.Object.Object["subjects"]))
		}
		return lines
	}
	want := func(own string) []string {
		return []string{
			"ServiceAccount ns/agent true <nil>", "ServiceAccount " + own + "/helper true <nil>",
			"ClusterRoleBinding agent true [map[kind:ServiceAccount name:agent namespace:ns] map[kind:ServiceAccount name:helper namespace:" + own + "] map[kind:User name:u]]",
			"Deployment ns/agent true <nil>",
		}
	}
	tu.Equal(t, places(manifests.Options{Namespace: "ns"}), want("own"))
	tu.Equal(t, places(manifests.Options{Namespace: "ns", MoveAll: true}), want("ns"))

	_, err := manifests.Resolve(t.Context(), nil, read(t, addon+"---\n{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}\n---\n"+
		"{apiVersion: v1, kind: ServiceAccount, metadata: {name: helper, namespace: own, labels: {a: b}}}"), manifests.Options{})
	tu.Fails(t, err, `line 2: Deployment "agent" has no namespace`, `names the ServiceAccount "agent" with no namespace`, `whether the kind "Widget" is namespaced`, "with different content")
}
