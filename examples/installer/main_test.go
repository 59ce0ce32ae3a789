package main

import (
	"strings"
	"testing"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

func TestInstallBeforeTheControllersRun(t *testing.T) {
	cp := tu.Start(t, tu.Options{NoControllers: true})
	var dry, wet strings.Builder
	tu.Check(t, install(t.Context(), cp.Kubeconfig, true, &dry))
	tu.Equal(t, len(cp.Snapshot(t)), 0)

	tu.Check(t, install(t.Context(), cp.Kubeconfig, false, &wet))
	tu.Equal(t, len(cp.Snapshot(t)), 11)
	tu.Equal(t, dry.String(), wet.String())
	tu.Contains(t, wet.String(), "[system-namespace]\n  Namespace karmada-system created\n[generator]\n")
}
