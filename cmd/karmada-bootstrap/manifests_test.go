package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

func TestManifests(t *testing.T) {
	const (
		secret = "{apiVersion: v1, kind: Secret, metadata: {name: certs}}"
		pod    = "{apiVersion: v1, kind: Pod, metadata: {name: user}, spec: {containers: [{name: a, image: a}], volumes: [{name: v, secret: {secretName: certs}}]}}"
		work   = "{apiVersion: work.karmada.io/v1alpha1, kind: Work, metadata: {name: w}}"
	)
	tu.Equal(t, callWith(t, secret, 0, "manifests render -f - -n app").stdout, "---\napiVersion: v1\nkind: Secret\nmetadata:\n  name: certs\n  namespace: app\n")
	tu.Contains(t, callWith(t, secret, 2, "manifests render -f -").stderr, "has no namespace", "hint: -n ")
	tu.Contains(t, callWith(t, work, 2, "manifests render -f - -n app").stderr, "--kubeconfig")
	tu.Contains(t, callWith(t, "# nothing", 2, "manifests apply -f -").stderr, "no object")

	cp := plane(t)
	tu.Contains(t, callWith(t, work, 0, "manifests render -f - -n app --kubeconfig", cp.Kubeconfig).stdout, "namespace: app")
	tu.Contains(t, callWith(t, secret, 0, "manifests apply -n app -f - -f", tu.File(t, "pod.yaml", pod)).stdout, "3 created")
	tu.Contains(t, callWith(t, secret, 1, "manifests remove -n app -f -").stderr, "in use by Pod app/user", "hint: --force")
	call(t, 0, "doctor --workloads app")
	callWith(t, secret, 0, "manifests remove -n app -f - --force")
	tu.Contains(t, call(t, 1, "doctor --workloads app").stdout, "Pod app/user could not restart", "1 fail, 0 warn, 0 unknown, 0 ok")
}

func TestRemovingOneOfTwoSets(t *testing.T) {
	const shared = "{apiVersion: v1, kind: ConfigMap, metadata: {name: shared, namespace: default}}"
	cp := plane(t)
	callWith(t, shared, 0, "manifests apply -f -")
	callWith(t, shared, 0, "manifests apply -f - --name other")
	tu.Contains(t, callWith(t, shared, 0, "manifests remove -f -").stdout, `kept (the set "other" declares it)`)
	cp.Kubectl(t, "", "get", "configmap", "shared")
	tu.Contains(t, callWith(t, shared, 0, "manifests remove -f - --name other").stdout, "1 deleted")
}

func TestOCM(t *testing.T) {
	plane(t)
	first := call(t, 0, "ocm init --print-join-command --cluster-name spoke").stdout
	tu.Equal(t, strings.Fields(first)[:2], []string{"clusteradm", "join"})
	tu.Equal(t, strings.Count(first, "\n"), 1)
	tu.Omits(t, call(t, 0, "ocm init").stdout, tu.Flag(first, "--hub-token")[7:], "created")
}

func TestAnInterruptEndsAReadFromStandardInput(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	stdin, keyboard := io.Pipe()
	defer io.Closer(keyboard).Close()
	go func() {
		fmt.Fprintln(keyboard, "# still typing")
		cancel()
	}()
	tu.Equal(t, run(ctx, strings.Fields("manifests render -f -"), stdin, io.Discard, io.Discard), exitFailure)
}

func TestTextFromAServerCannotControlTheTerminal(t *testing.T) {
	const name = "a\x1b[2J\u009b\u202e\nb"
	for f, want := range map[format]string{textFormat: "NAME\na [2J \\u202e b\n",
		yamlFormat: "[\n  \"a\\u001b[2J\\u009b\\u202e\\nb\"\n]\n", jsonFormat: "[\n  \"a\\u001b[2J\\u009b\\u202e\\nb\"\n]\n"} {
		var out strings.Builder
		tu.Check(t, printList(&out, f, []string{name}, []string{"NAME"}, func(s string) []string { return []string{s} }))
		tu.Equal(t, out.String(), want)
	}
}
