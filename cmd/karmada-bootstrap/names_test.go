package main

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"unicode"

	"github.com/spf13/cobra"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

const kubectlTable = "NAME   VERSION   MODE   READY   AGE\na      v1.34.3   Pull   True    2d\nb                Pull           1h\n"

const karmadactlTable = `NAME   CLUSTER   VERSION   MODE   READY   AGE   ADOPTION
a   Karmada   v1.34.3   Pull   True    9m    -
b   Karmada   v1.34.3   Pull   True    9m    -
`

// goodNames all hold the names a and b.
var goodNames = []string{
	"a\nb\n", "\ufeff# fleet\r\n\r\n  a  # Berlin, \"DE\r\nb\u00a0\r\na", "a\rb", "\xff\xfea\x00\n\x00b\x00",
	"NAME\na\nb\n", "Cluster Name\na # Berlin\nb\n", "cluster_name\na\nb\n", "\"name\"\n\"a\"\n\"b\"\n", kubectlTable, karmadactlTable,
	"cluster.cluster.karmada.io/a\ncluster.cluster.karmada.io/b\n", "NAME\u00a0\u00a0PROXY_URL\na\u00a0\u00a0x\nb\n",
	"name,region\na,east\n# c,\nb,\"west, #2\"\n,\n", "Owner;Cluster name\nx;a\n; b \n", "sep=;\r\nname;region\r\na;\r\nb;", "region\tname\n\ta\neast\tb\n",
	"Fleet, as of May;;\n;;\nregion;name;owner\neu;a;x\nus;b;y\n", "Ticket #,Name\n\"#4711\",a\n# soon\nOPS #2,b\n", "name,note\na,\"two\n# lines\"\nb,\n",
	",name\n0,a\n1,b\n", "name,kind\na,Cluster\nb,Cluster\n", "\"Owner, team\";name\nx;a\ny;b\n", "name, region\n  # c\na, \"eu, west\"\nb, us\n",
}

// namesIn reads a file for a command that has the flags of an agent, and also returns its standard error.
func namesIn(t *testing.T, file, text string) ([]string, string, error) {
	var stderr strings.Builder
	cmd := &cobra.Command{}
	cmd.SetContext(t.Context())
	cmd.SetErr(&stderr)
	deployFlags(cmd)
	cmd.Flags().Bool("rejoin", false, "")
	read := rowsFlag(cmd, rbac.ValidateClusterName, true)
	tu.Check(t, cmd.Flags().Set("from-file", tu.File(t, file, text)))
	rows, err := read(nil)
	return namesOf(rows), stderr.String(), err
}

func TestFilesOfNames(t *testing.T) {
	for _, text := range goodNames {
		t.Run("", func(t *testing.T) {
			names, _, err := namesIn(t, "names", text)
			tu.Check(t, err)
			tu.Equal(t, names, []string{"a", "b"})
		})
	}
	names, stderr, err := namesIn(t, "names.csv", "name\nmember1\n")
	tu.Check(t, err)
	tu.Equal(t, names, []string{"member1"})
	tu.Equal(t, stderr, "")
}

func TestFilesOfNamesThatAreRefused(t *testing.T) {
	var many strings.Builder
	for i := range maxNames + 1 {
		fmt.Fprintf(&many, "m%d\n", i)
	}
	for _, bad := range []struct{ text, want string }{
		{"a\r\n\r\nB", `line 3: cluster name "B"`},
		{"a\nabcdef.0123456789abcde", "line 2: cluster name: this looks like a token"},
		{"NAME\neast 1", `line 2: cluster name "east 1"`},
		{"A\nb\nC", `line 3: cluster name "C"`},
		{"a#2", `line 1: cluster name "a#2"`},
		{"name\nmember1", `line 1: this may be a header, a title or a cluster's name`},
		{"a\nname", "give a cluster whose name is a heading as an argument"},
		{"a,east\nb,west", `a table needs a header with the column "name"`},
		{"a   v1.34.3   Pull", "a table needs a header"},
		{"AGE NAME\n2d a", "must be the first column"},
		{kubectlTable + "c   v1.34.3   Push   True   2d", "line 4: this cluster is in Push mode"},
		{"region,name\neast\n", "line 2: the name column is empty"},
		{"region,name\neast,\n", "line 2: cluster name: missing"},
		{"name,note\na,\"open\nb,x\n", "line 2"},
		{"Clusters,,\nregion,name,owner\neu,east-1,team-a\nus,west-2,team-b\n", "line 2: this may be a header"},
		{"name,region\na,eu\nname,region\nb,us\n", "line 3: this may be a header"},
		{"a,eu\nname,region\nb,us\n", "line 1: this may be a header, a title or a cluster"},
		{"Ticket,Name\n#4711,east-1\nOPS-2,west-2\n", "line 2: this may be a comment or a row"},
		{"name,cluster\na,b\n", "line 1: exactly one column must be headed"},
		{"owner,name\nsmith,john,a\n", "line 2: this row has more cells"},
		{"name,Rejoin\na,yes\n", "line 1: a column cannot set --rejoin"},
		{"name,context,Member context\na,x,y\n", "line 1: two columns set --member-context"},
		{"name,context\na,x\na,y\n", "line 3: an earlier row has this name"},
		{"NAME  KUBECONFIG  CONTEXT\na                 x\n", "line 2: where spaces align a table"},
		{many.String(), "limit of 20000 names"},
		{strings.Repeat("\n", 4<<20+1), "limit of 4 MiB"},
	} {
		t.Run(bad.want, func(t *testing.T) {
			_, _, err := namesIn(t, "names", bad.text)
			tu.Fails(t, err, bad.want)
		})
	}
}

func TestWhatIsNotReadOfATableIsNamed(t *testing.T) {
	_, stderr, err := namesIn(t, "names", "Our fleet\nregion,name,owner\neu,a,x\n")
	tu.Check(t, err)
	tu.Contains(t, stderr, "were not read", `["Our fleet" "region" "owner"]`)
}

func FuzzNames(f *testing.F) {
	for _, text := range append(goodNames, "name\na", "a,b", "name,\"\n\"", "NAME MODE\na Push", "\x1b[2K\n", "name,\x1b\na", "name,context,agent-arg\na,b") {
		f.Add([]byte(text), false)
		f.Add([]byte(text), true)
	}
	f.Fuzz(func(t *testing.T, data []byte, isCSV bool) {
		var shown strings.Builder
		cmd := &cobra.Command{}
		cmd.SetErr(&shown)
		rows, err := parseRows(cmd, map[bool]string{false: "names", true: "names.csv"}[isCSV], data, rbac.ValidateClusterName, true)
		names := namesOf(rows)
		fmt.Fprint(&shown, err)
		if text := shown.String(); len(text) > 20_000 || strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) {
			t.Fatalf("the message is too long, or can steer a terminal: %.300q", text)
		}
		// What was read can be written under a header, and read again. That also checks each name, and that none repeats.
		cmd.SetErr(io.Discard)
		again, err := parseRows(cmd, "names", []byte(strings.Join(append([]string{"NAME"}, names...), "\ncluster.cluster.karmada.io/")), rbac.ValidateClusterName, true)
		tu.Check(t, err)
		tu.Equal(t, namesOf(again), names)
	})
}
