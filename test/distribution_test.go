package test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	goruntime "runtime"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

func dependencies(t *testing.T, format string, packages ...string) sets.Set[string] {
	return sets.New(strings.Fields(tu.Run(t, "", "go", append([]string{"list", "-deps", "-f", format}, packages...)...))...)
}

func TestTheCoreIsLight(t *testing.T) {
	t.Parallel()
	var core []string
	for _, name := range []string{"bootstrap", "clusterinfo", "rbac", "tokens", "workflow"} {
		core = append(core, module+"/"+name)
	}
	const modules = "{{with .Module}}{{.Path}}{{end}}"
	beyond := dependencies(t, modules, core...).Difference(dependencies(t, modules, "k8s.io/client-go/kubernetes", "k8s.io/client-go/tools/clientcmd")).Delete(module)
	if beyond.Len() > 5 {
		t.Errorf("the core links %v beyond client-go's own", sets.List(beyond))
	}
	for path := range dependencies(t, "{{.ImportPath}}", core...).Delete(core...) {
		if strings.HasPrefix(path, module) && (!strings.Contains(path, "/internal/") || strings.HasSuffix(path, "testutil")) {
			t.Errorf("the core imports %s", path)
		}
	}
}

// publish commits the working tree to a new repository, and makes the go command
// fetch the module from there and all else from the local module cache.
func publish(t *testing.T) {
	repo, cache := t.TempDir(), strings.TrimSpace(tu.Run(t, "", "go", "env", "GOMODCACHE"))
	tu.Run(t, "", "go", "mod", "download")
	git := func(args ...string) {
		tu.Run(t, "", "git", append([]string{"--git-dir", filepath.Join(repo, ".git"), "--work-tree", tu.Must(filepath.Abs(".."))(t), "-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...)
	}
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	tu.Run(t, "", "git", "init", "--quiet", repo)
	git("add", "--all", ":/")
	git("commit", "--quiet", "--message", "release")
	git("tag", "v0.0.1")
	for name, value := range map[string]string{
		"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "url.file://" + repo + ".insteadOf", "GIT_CONFIG_VALUE_0": "https://" + module, "GIT_ALLOW_PROTOCOL": "file",
		"GOPRIVATE": module, "GOPROXY": "file://" + filepath.Join(cache, "cache", "download"), "GOSUMDB": "off", "GOMODCACHE": t.TempDir(),
		// As in a release, so that all three builds share their compiled packages.
		"GOFLAGS": "-modcacherw -trimpath -buildvcs=false", "CGO_ENABLED": "0",
	} {
		t.Setenv(name, value)
	}
}

func TestLongDistribution(t *testing.T) {
	tu.Long(t)
	cp := tu.Shared(t)
	publish(t)

	t.Run("a module outside the checkout imports the library", func(t *testing.T) {
		installer := tu.Must(os.ReadFile("../examples/installer/main.go"))(t)
		t.Chdir(filepath.Dir(tu.File(t, "main.go", installer)))
		tu.Run(t, "", "go", "mod", "init", "example.com/installer")
		tu.Run(t, "", "go", "get", module+"@v0.0.1")
		tu.Contains(t, tu.Run(t, "", "go", "run", "-mod=mod", ".", "--kubeconfig", cp.Kubeconfig), "cluster-info created")
	})
	t.Run("the command installs from a git URL", func(t *testing.T) {
		t.Setenv("GOBIN", t.TempDir())
		tu.Run(t, "", "go", "install", command+"@v0.0.1")
		tu.Contains(t, tu.Run(t, "", filepath.Join(os.Getenv("GOBIN"), "karmada-bootstrap"), "version"), "karmada-bootstrap v0.0.1 ")
	})
	t.Run("the command installs from a release archive", func(t *testing.T) {
		dir := t.TempDir()
		tu.Run(t, "", "make", "-C", "..", "dist", "DIST="+dir, "VERSION=v0.0.2", "PLATFORMS="+goruntime.GOOS+"/"+goruntime.GOARCH)
		sum, name, _ := strings.Cut(strings.TrimSpace(string(tu.Must(os.ReadFile(filepath.Join(dir, "checksums.txt")))(t))), "  ")
		tu.Equal(t, fmt.Sprintf("%x", sha256.Sum256(tu.Must(os.ReadFile(filepath.Join(dir, name)))(t))), sum)
		tu.Run(t, "", "tar", "-xzf", filepath.Join(dir, name), "-C", dir)
		tu.Contains(t, tu.Run(t, "", filepath.Join(dir, "karmada-bootstrap"), "version"), "karmada-bootstrap v0.0.2 ")
		tu.Contains(t, tu.Run(t, "", filepath.Join(dir, "karmada-bootstrap"), "init", "--kubeconfig", cp.Kubeconfig, "--dry-run"), "dry run")
	})
}
