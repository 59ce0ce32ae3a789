package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

func TestGettingStarted(t *testing.T) {
	cp, member := tu.Shared(t), bootstraptest.NewServer(bootstraptest.NotKarmada)
	t.Cleanup(member.Close)
	tu.RunAgents(t, member.Config(), tu.StandInAgent)
	followGuide(t, cp, tu.File(t, "config", tu.Kubeconfig(t, member.Config())))
}

// varying matches what differs from one run to the next: tokens, pins, the names of CSRs and CAs, times, ages, and a table's padding.
var varying = regexp.MustCompile(`\b[a-z0-9]{6}\.[a-z0-9]{16}\b|member1:[a-z0-9]{6}|sha256:\w+|member1-[a-z2-7]{10}|CN=\S+ \(key \w+\)|\d{4}-\d\d-\d\d[T0-9:Z]*|\b\d+[sd]\b|  +`)

// followGuide runs the commands of docs/getting-started.md, and checks that each prints the lines that the page shows, in that order.
func followGuide(t *testing.T, cp *tu.ControlPlane, memberKubeconfig string) {
	local := strings.NewReplacer("karmada.example:5443", strings.TrimPrefix(cp.Server, "https://"), "karmada.config", cp.Kubeconfig, "member1.config", memberKubeconfig)
	shape := func(line string) string {
		return strings.Join(strings.Fields(varying.ReplaceAllString(line, " ")), " ")
	}
	t.Setenv("PATH", filepath.Dir(program(t))+string(os.PathListSeparator)+os.Getenv("PATH"))

	var printed, everPrinted []string
	commands := 0
	page := string(tu.Must(os.ReadFile("../docs/getting-started.md"))(t))
	for _, block := range regexp.MustCompile("(?s)```console\n(.*?)\n```").FindAllStringSubmatch(page, -1) {
		for line := range strings.SplitSeq(local.Replace(block[1]), "\n") {
			command, isCommand := strings.CutPrefix(line, "$ ")
			switch words := strings.Fields(command); {
			// What a wait sees on its way is a matter of timing.
			case line == "..." || strings.HasPrefix(line, "waiting: "):
			case !isCommand:
				i := slices.IndexFunc(printed, func(got string) bool { return shape(got) == shape(line) })
				if i < 0 {
					t.Fatalf("the page shows\n%s\nbut what follows is\n%s", line, strings.Join(printed, "\n"))
				}
				printed = printed[i+1:]
			case words[0] == "export":
				name, value, _ := strings.Cut(words[1], "=")
				t.Setenv(name, value)
			case words[len(words)-1] == "&":
				tu.StartProcess(t, words[0], words[1:len(words)-1]...)
			default:
				// A line that an earlier command printed is pasted, with its real token.
				if i := slices.IndexFunc(everPrinted, func(got string) bool { return shape(got) == shape(command) }); i >= 0 {
					command = everPrinted[i]
				}
				output, err := exec.CommandContext(t.Context(), "sh", "-c", command).CombinedOutput()
				t.Logf("%s\n%s", line, output)
				tu.Check(t, err)
				printed = strings.Split(string(output), "\n")
				everPrinted = append(everPrinted, printed...)
				commands++
			}
		}
	}
	if commands < 4 {
		t.Fatalf("the page has %d commands, which cannot be all", commands)
	}
}
