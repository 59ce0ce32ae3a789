package manifests_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/manifests"
)

func TestHostileInputGetsAShortRefusal(t *testing.T) {
	anchor := two + "data: {a: &a " + strings.Repeat("x", 80_000) + "}\n"
	laughs := two + "a0: &a0 [x, x]\n"
	for i := range 40 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for name, c := range map[string]struct{ text, want string }{
		"many aliases":           {anchor + "x: [" + strings.Repeat("*a, ", 20_000) + "]", "limit of 4 MiB"},
		"aliases in each":        {strings.Repeat(anchor+"x: ["+strings.Repeat("*a, ", 40)+"]\n---\n", 5), "document 2, line 6: its aliases expand"},
		"aliases of aliases":     {laughs, "the limit of"},
		"an alias of itself":     {two + "x: &x [*x]", "nested deeper"},
		"a flat list":            {two + "x: [" + strings.Repeat("1,", 2<<20) + "]", "limit of 250000 fields and list items"},
		"a flat list in JSON":    {`{"x": [` + strings.Repeat("1,", 2<<20) + "1]}", "limit of 250000"},
		"bad documents":          {strings.Repeat("a\n---\n", 200_000), "document 20, line 39: this is not an object with apiVersion, kind and metadata\nstopped after 20 problems"},
		"bad items":              {"kind: List\nitems:\n" + strings.Repeat("- a\n", 1000), "stopped after 20 problems"},
		"a long, bad apiVersion": {"{kind: A, metadata: {name: a}, apiVersion: " + strings.Repeat("/", 100_000) + "}", "is not a group and a version"},
	} {
		t.Run(name, func(t *testing.T) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := manifests.Read("app.yaml", strings.NewReader(c.text))
			runtime.ReadMemStats(&after)
			tu.Fails(t, err, c.want)
			if length, allocated := len(err.Error()), after.TotalAlloc-before.TotalAlloc; length > 5000 || allocated > 200<<20 {
				t.Errorf("an error of %d bytes, after allocating %d MiB", length, allocated>>20)
			}
		})
	}
	_, err := manifests.Resolve(t.Context(), nil, read(t, strings.Repeat(two+"---\n", 30)), manifests.Options{})
	tu.Fails(t, err, "stopped after 20 problems")
	// Commas in text are no list items.
	read(t, "binaryData: {}\n"+one+"  table: |\n    "+strings.Repeat("1,", 400_000))
}

func TestFoldersThatCannotBeRead(t *testing.T) {
	dir := t.TempDir()
	tu.Check(t, errors.Join(os.WriteFile(filepath.Join(dir, "a.yaml"), []byte(two), 0o600), os.Symlink(".", filepath.Join(dir, "one")), os.Symlink(".", filepath.Join(dir, "two"))))
	_, err := manifests.ReadFiles(dir)
	tu.Fails(t, err, "one is a link to a folder that contains it")

	_, err = manifests.ReadFS(fstest.MapFS{"pipe.yaml": {Mode: os.ModeNamedPipe}})
	tu.Fails(t, err, "pipe.yaml is not a regular file")
	_, err = manifests.ReadFS(fstest.MapFS{"a.yaml": {Data: []byte(two)}, "base/kustomization.yaml": {Data: []byte("namePrefix: a-")}})
	tu.Fails(t, err, "base/kustomization.yaml", "`kubectl kustomize`")
	for _, text := range []string{"resources: [a.yaml]", "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization"} {
		_, err = manifests.Read("input", strings.NewReader(text))
		tu.Fails(t, err, "`kubectl kustomize`")
	}
}
