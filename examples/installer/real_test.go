package main

import (
	"io"
	"strings"
	"testing"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestInstallBeforeTheControllersRun(t *testing.T) {
	cp := tu.Start(t, tu.Options{NoControllers: true})
	install := func(dryRun bool) string {
		var out strings.Builder
		i := installer{dryRun: dryRun}
		tu.Check(t, i.connect(cp.Kubeconfig))
		tu.Check(t, i.install(t.Context(), &out))
		return out.String()
	}
	dry := install(true)
	tu.Equal(t, len(cp.Snapshot(t)), 0)

	wet := install(false)
	tu.Equal(t, len(cp.Snapshot(t)), 20)
	tu.Equal(t, dry, wet)
	tu.Contains(t, wet, "[system-namespace]\n  Namespace karmada-system created\n[check-server]\n")

	owned := installer{}
	tu.Check(t, owned.connect(cp.Kubeconfig))
	tu.Check(t, owned.uninstall(t.Context(), io.Discard))
	tu.Equal(t, len(cp.Snapshot(t)), 1) // The namespace.

	// A dry run has the server validate these, without making it dial the servers that they name.
	i := installer{hostNamespace: "karmada"}
	tu.Check(t, i.connect(cp.Kubeconfig))
	var rendered strings.Builder
	tasks := []workflow.Task{i.aggregatedAPI(), i.webhook()}
	tu.Must(workflow.Render(&rendered, tasks))(t)
	tu.Contains(t, cp.Kubectl(t, rendered.String(), "apply", "--server-side", "--force-conflicts", "--dry-run=server", "-f", "-"), "service/", "apiservice.", "validatingwebhookconfiguration.")
}
