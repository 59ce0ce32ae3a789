package main

import (
	"strings"
	"testing"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

func TestInMemory(t *testing.T) {
	var out strings.Builder
	tu.Check(t, run(t.Context(), "", &out))
	tu.Contains(t, out.String(), "in-memory", "cluster-info created", "changed something: false", "karmadactl register karmada.example:5443")
}

func TestOnARealServer(t *testing.T) {
	cp := tu.Start(t, tu.Options{})
	cp.StartApprover(t)
	var out strings.Builder
	tu.Check(t, run(t.Context(), cp.Kubeconfig, &out))
	tu.Must(tu.Register(t, out.String(), "member1"))(t)
}
