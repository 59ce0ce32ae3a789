package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

// parses requires that each of our command lines in text names a command, with flags and arguments that it takes.
func parses(t *testing.T, text string) (lines int) {
	t.Helper()
	for _, line := range regexp.MustCompile(`(?m)^(?:\$ | *)karmada-bootstrap ([a-z][^|>&#\n]*)`).FindAllStringSubmatch(strings.ReplaceAll(text, "\\\n", ""), -1) {
		cmd, rest, err := rootCommand().Find(strings.Fields(line[1]))
		if err == nil {
			err = cmd.ParseFlags(rest)
		}
		if err != nil || cmd.HasSubCommands() || cmd.ValidateArgs(cmd.Flags().Args()) != nil || cmd.ValidateRequiredFlags() != nil {
			t.Errorf("%s: %v", line[0], err)
		}
		lines++
	}
	return lines
}

func TestEachCommandHasAnExampleThatParses(t *testing.T) {
	walk(rootCommand(), func(cmd *cobra.Command) {
		if parses(t, cmd.Example) == 0 || !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
	})
	tu.Equal(t, parses(t, string(tu.Must(os.ReadFile("../../README.md"))(t))), 2)
	help := squeezed(call(t, 0, "--help").stdout)
	tu.Contains(t, help, "On the control plane:\n init", "On a member:\n join", "Not for Karmada:\n manifests")
	tu.Omits(t, help, "Additional Commands")
	tu.Equal(t, call(t, 0, "--version").stdout, call(t, 0, "version").stdout)
}

func TestCompletion(t *testing.T) {
	invitable(t, "--generator none")
	call(t, 0, "invite east west")
	offered := func(line string) []string {
		words := strings.Fields(call(t, 0, "__complete "+line, "").stdout)
		// The last word tells the shell to offer no file names.
		tu.Equal(t, words[len(words)-1], ":4")
		return words[:len(words)-1]
	}
	other := tu.File(t, "other", "contexts: [{name: one}, {name: two}]")
	for line, want := range map[string]string{
		"enroll": "east west", "agent list": "east west", "agent remove east": "west", "doctor --cluster-name": "east west",
		"init --generator": "none confined wildcard", "controller --token-approver": "karmada controller", "agent list -o": "text wide json yaml",
		"init --context": "karmada", "enroll --member-context": "karmada", "enroll --member-kubeconfig " + other + " --member-context": "one two", "doctor --kubeconfig " + other + " --context": "one two",
	} {
		tu.Equal(t, strings.Join(offered(line), " "), want)
	}
	tu.Equal(t, len(offered("token delete")), 2)
	tu.Contains(t, call(t, 0, "__complete agent list --kubeconfig "+filepath.Join(t.TempDir(), "absent"), "").stdout, ":1")
}

func TestOutputIsAsKubectlsUsersExpect(t *testing.T) {
	invitable(t, "--generator none")
	call(t, 0, "invite east west")
	for _, line := range []string{"version", "init", "choices", "token list", "agent list", "agent list east", "agent remove east --dry-run", "invite north --dry-run", "doctor"} {
		asYAML := call(t, 0, line+" -o yaml").stdout
		tu.Omits(t, asYAML, `": `)
		tu.Equal(t, decode[any](t, string(tu.Must(yaml.YAMLToJSON([]byte(asYAML)))(t))), decode[any](t, call(t, 0, line+" -o json").stdout))
	}
	tu.Equal(t, len(decode[[]agentRow](t, call(t, 0, "agent list east -o json").stdout)), 1)
	got := call(t, 1, "agent list west typo")
	tu.Contains(t, got.stdout+got.stderr, "\nwest ", "no agent is named typo")
	tu.Equal(t, call(t, 1, "agent list typo").stdout, "")
}

func TestTextSaysOnlyWhatMatters(t *testing.T) {
	server := bootstraptest.NewServer()
	t.Cleanup(server.Close)
	t.Setenv("KUBECONFIG", tu.File(t, "config", tu.Kubeconfig(t, server.Config())))
	bare := call(t, 1, "doctor").stdout
	tu.Equal(t, strings.Count(bare, "fix: karmada-bootstrap init"), 1)
	tu.Equal(t, strings.Count(bare, " objects  "), 3)
	tu.Equal(t, strings.Count(call(t, 1, "doctor -o wide").stdout, " objects  "), 15)
	tu.Equal(t, call(t, 0, "remove").stdout, "nothing to do\n")
	call(t, 0, "init")
	tu.Equal(t, call(t, 0, "init").stdout, "15 unchanged\n")
	tu.Contains(t, call(t, 0, "init -o wide").stdout, "cluster-info unchanged")
	tu.Contains(t, call(t, 0, "init --generator none --dry-run -o wide").stdout, "revision")
	tu.Omits(t, call(t, 0, "init --generator none").stdout, "revision")
	call(t, 0, "agent add a b")
	call(t, 0, "agent remove a")
	tu.Omits(t, call(t, 0, "agent remove b").stdout, "+ allow")
	tu.Omits(t, call(t, 0, "remove").stdout, "unchanged", "removing")

	server.Close()
	tu.Contains(t, call(t, 1, "doctor --timeout 2s").stdout, "does not answer", "1 fail, 0 warn, 0 unknown, 0 ok")
}
