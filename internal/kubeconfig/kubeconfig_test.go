package kubeconfig

import (
	"fmt"
	"strings"
	"testing"
)

const sample = `apiVersion: v1
kind: Config
current-context: c
clusters: [{name: &name c, cluster: {server: "https://127.0.0.1:1", %s}}]
contexts: [{name: *name, context: {cluster: *name, user: *name}}]
users: [{name: *name, user: {%s}}]
`

func TestHostileDocumentsAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"a: &a " + strings.Repeat("x", 80_000) + "\nb: [" + strings.Repeat("*a, ", 20_000) + "]": "aliases expand to more than the limit of 4 MiB",
		"a: [" + strings.Repeat("1,", 2<<20) + "]":                                               "limit of 250000 fields and list items",
		"a: &a [*a]": "nested deeper",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, user := range []string{"token: hunter2", "token: *hunter2", "token: [hunter2]", "client-key-data: hunter2", "token: !!binary hunter2", "{token: hunter2}", "[{token: hunter2}]"} {
		f.Add(fmt.Sprintf(sample, "", user))
	}
	f.Add(`{"clusters": [{"name": "a"}, {"name": "a"}], "contexts": [null], "users": [{"name": "u", "user": {"token": "hunter2"}}, {"name": "u"}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		config, err := Parse([]byte(text))
		if err != nil {
			if len(err.Error()) > 2000 || strings.Contains(text, "token: hunter2}") && strings.Contains(err.Error(), "hunter2") {
				t.Fatalf("the error quotes its input: %v", err)
			}
			return
		}
		if cluster, err := Cluster(config, ""); err == nil && cluster == nil {
			t.Fatal("neither a cluster nor an error")
		}
	})
}
