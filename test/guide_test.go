package test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

// reader follows a page in a folder of its own. It writes each file that the page shows, runs each command of its
// console blocks in a shell, and requires the lines that the page shows as output, in that order.
type reader struct {
	*testing.T
	dir string
	// addresses stand for the pages' example ones.
	addresses map[string]string
	// before is what the page leaves to its reader, by the heading before which that is done.
	before map[string]func()
	// instead may stand in for a command, and returns whether it did.
	instead func(command string) bool

	env                  []string
	printed, everPrinted []string
	background           []*tu.Process
}

func newReader(t *testing.T) *reader {
	r := &reader{T: t, dir: t.TempDir(), addresses: map[string]string{}, before: map[string]func(){}, instead: func(string) bool { return false }}
	tu.Check(t, os.Mkdir(filepath.Join(r.dir, "bin"), 0o700))
	for name, target := range map[string]string{
		"bin/karmada-bootstrap": program(t), "bin/kubectl": tu.Binary(t, "kubectl"), "bin/helm": tu.Binary(t, "helm"), "charts": tu.Must(filepath.Abs("../charts"))(t),
	} {
		tu.Check(t, os.Symlink(target, filepath.Join(r.dir, name)))
	}
	return r
}

func (r *reader) write(name string, content []byte) {
	tu.Check(r, os.WriteFile(filepath.Join(r.dir, name), content, 0o600))
}

var (
	// parts matches a heading or a block. A block is a file if the text before it names one.
	parts    = regexp.MustCompile("(?ms)^## ([^\n]*)$|^```(\\w+)\n(.*?)^```$")
	fileName = regexp.MustCompile("`([\\w-]+\\.(?:yaml|csv))`")
	// varying matches what differs from one run to the next: tokens, pins, the names of CAs, dates, ages, and a table's padding.
	varying = regexp.MustCompile(`\b[a-z0-9]{6}\.[a-z0-9]{16}\b|sha256:\w+|CN=\S+ \(key \w+\)|\d{4}-\d\d-\d\d[T0-9:Z]*|\b\d+[sd]\b`)
)

func shape(line string) string {
	return strings.Join(strings.Fields(varying.ReplaceAllString(line, " ")), " ")
}

func (r *reader) follow(page string) {
	r.Log("# ", page)
	// Each page starts in a new shell.
	r.env = []string{"HOME=" + r.dir, "PATH=" + filepath.Join(r.dir, "bin") + ":" + os.Getenv("KARMADA_BIN") + ":" + os.Getenv("PATH")}
	text := string(tu.Must(os.ReadFile("../docs/" + page))(r))
	for shown, actual := range r.addresses {
		text = strings.ReplaceAll(text, shown, actual)
	}
	end := 0
	for _, at := range parts.FindAllStringSubmatchIndex(text, -1) {
		prose := text[end:at[0]]
		end = at[1]
		switch {
		case at[2] >= 0:
			if do := r.before[text[at[2]:at[3]]]; do != nil {
				delete(r.before, text[at[2]:at[3]])
				do()
			}
		case text[at[4]:at[5]] == "console":
			for _, step := range strings.Split("\n"+strings.TrimSpace(text[at[6]:at[7]]), "\n$ ")[1:] {
				r.run(strings.Split(step, "\n"))
			}
		case fileName.MatchString(prose):
			r.write(fileName.FindStringSubmatch(prose)[1], []byte(text[at[6]:at[7]]))
		}
	}
	for _, process := range r.background {
		process.Stop()
	}
}

// run takes a command, and then the lines that it is to print.
func (r *reader) run(lines []string) {
	r.Helper()
	command, shown := lines[0], lines[1:]
	// A line that an earlier command printed is pasted, with its real token.
	if i := slices.IndexFunc(r.everPrinted, func(got string) bool { return shape(got) == shape(command) }); i >= 0 {
		command = r.everPrinted[i]
	}
	if variable, ok := strings.CutPrefix(command, "export "); ok {
		r.env = append(r.env, variable)
		return
	}
	if command, ok := strings.CutSuffix(command, " &"); ok {
		r.background = append(r.background, tu.StartProcess(r, "env", slices.Concat(r.env, []string{"sh", "-c", "cd " + r.dir + " && exec " + command})...))
		return
	}
	if r.instead(command) {
		return
	}
	output, err := r.sh(command)
	if fails := slices.ContainsFunc(shown, func(line string) bool { return strings.HasPrefix(line, "error: ") }); fails != (err != nil) {
		r.Fatalf("%s: %v", command, err)
	}
	r.printed = strings.Split(output, "\n")
	r.everPrinted = append(r.everPrinted, r.printed...)
	for _, line := range slices.DeleteFunc(shown, func(line string) bool { return line == "..." }) {
		i := slices.IndexFunc(r.printed, func(got string) bool { return shape(got) == shape(line) })
		if i < 0 {
			r.Fatalf("the page shows\n%s\nbut what follows is\n%s", line, strings.Join(r.printed, "\n"))
		}
		r.printed = r.printed[i+1:]
	}
}

func (r *reader) sh(command string) (string, error) {
	cmd := exec.CommandContext(r.Context(), "sh", "-c", command)
	cmd.Dir, cmd.Env = r.dir, r.env
	output, err := cmd.CombinedOutput()
	r.Logf("$ %s\n%s", command, output)
	return string(output), err
}

func TestTheCommandIsAKubectlPlugin(t *testing.T) {
	t.Parallel()
	r := newReader(t)
	r.follow("reference/command-line.md")
	output, _ := r.sh("kubectl karmada-bootstrap init --nonsense; kubectl __complete karmada-bootstrap init --generator ''")
	tu.Contains(t, output, "See `kubectl karmada-bootstrap init --help`", "\nconfined\n")

	cp := tu.Shared(t)
	for _, command := range []string{"doctor", "token create --print-register-command"} {
		output, _ = r.sh("kubectl karmada-bootstrap " + command + " --kubeconfig " + cp.Kubeconfig)
		tu.Contains(t, output, "kubectl karmada-bootstrap init")
		tu.Omits(t, strings.ReplaceAll(output, "kubectl karmada-bootstrap", ""), "karmada-bootstrap init")
	}
}

func pages(t *testing.T) map[string]string {
	texts := map[string]string{}
	for _, pattern := range []string{"../*.md", "../docs/*.md", "../docs/*/*.md"} {
		for _, path := range tu.Must(filepath.Glob(pattern))(t) {
			texts[path] = string(tu.Must(os.ReadFile(path))(t))
		}
	}
	return texts
}

// Each page's Go is one package, which exists only in an overlay. The README's has its imports added.
func TestTheGoInTheDocsCompilesAndPassesItsTests(t *testing.T) {
	tu.Slow(t)
	t.Parallel()
	const imports = "package readme\nimport (\n\"context\"\n\"k8s.io/client-go/kubernetes\"\n\"" + module + "/bootstrap\"\n\"" + module + "/clusterinfo\"\n)\n"
	passed := 0
	for path, text := range pages(t) {
		folder, files := tu.Must(filepath.Abs("documented"))(t), map[string]string{}
		for i, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(text, -1) {
			name, code := fmt.Sprint(i, ".go"), block[1]
			if strings.Contains(code, "func Test") {
				name = fmt.Sprint(i, "_test.go")
			}
			if path == "../README.md" {
				code = imports + code
			}
			files[filepath.Join(folder, name)] = tu.File(t, name, code)
		}
		if len(files) == 0 {
			continue
		}
		overlay, binary := tu.File(t, "overlay.json", tu.Must(json.Marshal(map[string]map[string]string{"Replace": files}))(t)), filepath.Join(t.TempDir(), "tests")
		tu.Run(t, "", "go", "build", "-overlay", overlay, "./documented")
		if strings.Contains(text, "func Test") {
			tu.Run(t, "", "go", "test", "-c", "-vet=off", "-overlay", overlay, "-o", binary, "./documented")
			passed += strings.Count(tu.Run(t, "", binary, "-test.v"), "--- PASS")
		}
	}
	tu.Equal(t, passed, 1)
}

func TestEveryLinkInTheDocsLeadsSomewhere(t *testing.T) {
	t.Parallel()
	texts, punctuation := pages(t), regexp.MustCompile(`[^\w -]`)
	for path, text := range texts {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`).FindAllStringSubmatch(text, -1) {
			target := filepath.Join(filepath.Dir(path), link[1])
			if link[1] == "" {
				target = path
			}
			tu.Must(os.Stat(target))(t)
			found := link[2] == ""
			for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(texts[target], -1) {
				found = found || strings.ReplaceAll(strings.ToLower(punctuation.ReplaceAllString(heading[1], "")), " ", "-") == link[2]
			}
			if !found {
				t.Errorf("%s: %s has no heading %s", path, target, link[2])
			}
		}
	}
}
