package main

import (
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
	tu.Contains(t, callWith(t, secret, 2, "manifests render -f -").stderr, "has no namespace")
	tu.Contains(t, callWith(t, work, 2, "manifests render -f - -n app").stderr, "--kubeconfig")
	tu.Contains(t, callWith(t, "# nothing", 2, "manifests apply -f -").stderr, "no object")

	cp := plane(t)
	tu.Contains(t, callWith(t, work, 0, "manifests render -f - -n app --kubeconfig", cp.Kubeconfig).stdout, "namespace: app")
	tu.Contains(t, callWith(t, secret, 0, "manifests apply -n app -f - -f", tu.File(t, "pod.yaml", pod)).stdout, "3 created")
	tu.Contains(t, callWith(t, secret, 1, "manifests remove -n app -f -").stderr, "in use by Pod app/user")
	call(t, 0, "doctor --workloads app")
	callWith(t, secret, 0, "manifests remove -n app -f - --force")
	tu.Contains(t, call(t, 1, "doctor --workloads app").stdout, "Pod app/user could not restart", "1 fail, 0 warn, 0 unknown, 0 ok")
}

func TestOCM(t *testing.T) {
	plane(t)
	first := call(t, 0, "ocm init --print-join-command --cluster-name spoke").stdout
	tu.Equal(t, strings.HasPrefix(first, "clusteradm join ") && strings.Count(first, "\n") == 1, true)
	tu.Omits(t, call(t, 0, "ocm init").stdout, tu.Flag(first, "--hub-token")[7:], "created")
}
