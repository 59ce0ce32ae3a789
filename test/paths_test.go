package test

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestMain(m *testing.M) { tu.Main(m) }

const (
	module  = "github.com/karmadabootstrap/karmada-bootstrap"
	command = module + "/cmd/karmada-bootstrap"
	chart   = "../charts/karmada-bootstrap"
	// recordKey is the record of choices in a Snapshot.
	recordKey = "configmaps/kube-system/karmada-bootstrap-generator"
)

func program(t testing.TB) string { return tu.Build(t, command) }

func configFor(cp *tu.ControlPlane) bootstrap.Config {
	return bootstrap.Config{Info: clusterinfo.Info{Server: cp.Server, CA: cp.CA.Cert}}
}

func TestEveryInstallPathEndsWithTheSameSafeObjects(t *testing.T) {
	t.Parallel()
	cp := tu.Shared(t)
	cp.StopControllers()
	// The examples ask for the user roles and Karmada's label, as its own installers would.
	const userRoles, label = "--user-roles", "--label=karmada.io/system=true"
	var want map[string]*unstructured.Unstructured
	for _, path := range []struct {
		name, owner string
		install     func(*testing.T, *tu.ControlPlane) (own string)
	}{
		{"installer", "example-installer", func(t *testing.T, cp *tu.ControlPlane) string {
			tu.Run(t, "", tu.Build(t, module+"/examples/installer"), "--kubeconfig", cp.Kubeconfig)
			return "namespaces//karmada-system"
		}},
		{"operator", "karmada-operator", func(t *testing.T, cp *tu.ControlPlane) string {
			tu.Run(t, "", tu.Build(t, module+"/examples/operator"), "--kubeconfig", cp.Kubeconfig, "--init-only")
			return ""
		}},
		{"helm", "", func(t *testing.T, cp *tu.ControlPlane) string {
			runJob(t, cp, "extraArgs: ["+userRoles+", "+label+"]")
			return ""
		}},
		{"gitops", "", func(t *testing.T, cp *tu.ControlPlane) string {
			rendered := tu.Run(t, "", program(t), "render", userRoles, label, "--endpoint", cp.Server, "--ca-file", tu.File(t, "ca.crt", cp.CA.Cert))
			cp.Kubectl(t, rendered, "apply", "--server-side", "-f", "-")
			return ""
		}},
	} {
		t.Run(path.name, func(t *testing.T) {
			cp.Reset(t)
			own := path.install(t, cp)
			got := cp.Snapshot(t)
			delete(got, own)
			// A path that names the endpoint records that choice, and one that does not records its default.
			delete(got, recordKey)
			got["configmaps/kube-public/cluster-info"].SetAnnotations(nil)
			for _, obj := range got {
				tu.Equal(t, obj.GetLabels()[workflow.OwnerLabel], path.owner)
				unstructured.RemoveNestedField(obj.Object, "metadata", "labels", workflow.OwnerLabel)
			}
			if want == nil {
				want = got
			}
			tu.Equal(t, len(got), 19)
			tu.Equal(t, got, want)
			isSafe(t, cp)
		})
	}
}
