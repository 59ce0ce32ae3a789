package main

import (
	"fmt"
	"strings"
	"testing"
	"unicode"

	"github.com/spf13/cobra"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

const kubectlTable = "NAME   VERSION   MODE   READY   AGE\na      v1.34.3   Pull   True    2d\nb                Pull           1h\n"

// goodNames all hold the names a and b.
var goodNames = []string{
	"a\nb\n", "\ufeff# fleet\r\n\r\n  a  # Berlin\r\nb\u00a0\r\na", "a\rb", "\xff\xfea\x00\n\x00b\x00",
	"NAME\na\nb\n", "Cluster Name\na\nb\n", "cluster_name\na\nb\n", "\"name\"\n\"a\"\n\"b\"\n", kubectlTable,
	"cluster.cluster.karmada.io/a\ncluster.cluster.karmada.io/b\n",
	"name,region\na,east\n# c,\nb,\"west, #2\"\n,\n", "Owner;Name;Cluster name\nx;y;a\n;; b \n", "sep=;\r\nname;region\r\na;\r\nb;", "region\tname\n\ta\neast\tb\n",
}

func TestFilesOfNames(t *testing.T) {
	read := func(file, text string) ([]string, error) {
		cmd := &cobra.Command{}
		cmd.SetContext(t.Context())
		return readNames(cmd, tu.File(t, file, text), rbac.ValidateClusterName)
	}
	for _, text := range goodNames {
		tu.Equal(t, tu.Must(read("names", text))(t), []string{"a", "b"})
	}
	tu.Equal(t, tu.Must(read("names.csv", "name\nmember1\nname"))(t), []string{"member1", "name"})
	tu.Equal(t, tu.Must(read("names", "a\nname"))(t), []string{"a", "name"})

	var many strings.Builder
	for i := range maxNames + 1 {
		fmt.Fprintf(&many, "m%d\n", i)
	}
	for _, bad := range []struct{ text, want string }{
		{"a\r\n\r\nB", `line 3: cluster name "B"`},
		{"a\nabcdef.0123456789abcde", "line 2: cluster name: this looks like a token"},
		{"name\nmember1", `line 1: "name" may be a header or a cluster's name`},
		{"a,east\nb,west", `a table needs a header with the column "name"`},
		{"a   v1.34.3   Pull", "a table needs a header"},
		{"AGE NAME\n2d a", "must be the first column"},
		{kubectlTable + "c   v1.34.3   Push   True   2d", "line 4: this cluster is in Push mode"},
		{"region,name\neast\n", "line 2: the name column is empty"},
		{"name,note\na,\"two\nlines\"", "line 2: not a row of CSV"},
		{many.String(), "limit of 20000 names"},
		{strings.Repeat("\n", 4<<20+1), "limit of 4 MiB"},
	} {
		_, err := read("names", bad.text)
		tu.Fails(t, err, bad.want)
	}
}

func FuzzNames(f *testing.F) {
	for _, text := range append(goodNames, "name\na", "a,b", "name,\"\n\"", "NAME MODE\na Push", "\x1b[2K\n") {
		f.Add([]byte(text), false)
		f.Add([]byte(text), true)
	}
	f.Fuzz(func(t *testing.T, data []byte, isCSV bool) {
		names, err := parseNames(map[bool]string{false: "names", true: "names.csv"}[isCSV], data, rbac.ValidateClusterName)
		if err != nil {
			if text := err.Error(); len(text) > 20_000 || strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) {
				t.Fatalf("the error is too long, or can steer a terminal: %.300q", text)
			}
			return
		}
		// What was read can be written under a header, and read again. That also checks each name, and that none repeats.
		again, err := parseNames("names", []byte("NAME\n"+strings.Join(names, "\n")), rbac.ValidateClusterName)
		tu.Check(t, err)
		tu.Equal(t, again, names)
	})
}
