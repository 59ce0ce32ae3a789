package kubeconfig

import (
	"fmt"
	"os"
	"path/filepath"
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

func TestTheLimitHoldsForTheFilesThatAKubeconfigNames(t *testing.T) {
	large := filepath.Join(t.TempDir(), "large")
	if err := os.WriteFile(large, make([]byte, 1<<20+1), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{large, "/dev/zero"} {
		if _, err := os.Stat(path); err != nil {
			continue
		}
		for _, fields := range [][2]string{
			{"certificate-authority: '" + path + "'", ""}, {"", "client-certificate: '" + path + "'"}, {"", "client-key: '" + path + "'"}, {"", "tokenFile: '" + path + "'"},
			{"", "auth-provider: {name: oidc, config: {idp-certificate-authority: '" + path + "'}}"},
		} {
			config, err := Parse(fmt.Appendf(nil, sample, fields[0], fields[1]))
			if err == nil {
				err = ReadFiles(config, "")
			}
			if err == nil || !strings.Contains(err.Error(), path+": larger than the limit of 1 MiB") {
				t.Errorf("%s: got %v", fields, err)
			}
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
