package main

import (
	"errors"
	"io"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	k8stesting "k8s.io/client-go/testing"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func inMemory() (*bootstraptest.ControlPlane, *installer) {
	cp := bootstraptest.New()
	return cp, &installer{client: cp, dynamic: cp.Dynamic(), info: cp.Info, hostNamespace: "karmada"}
}

func mustInstall(t *testing.T, i *installer, want ...string) {
	t.Helper()
	var out strings.Builder
	if err := i.install(t.Context(), &out); err != nil {
		t.Fatal(err)
	}
	for _, line := range want {
		if !strings.Contains(out.String(), line) {
			t.Errorf("want %q in:\n%s", line, &out)
		}
	}
}

func TestARerunWritesNothing(t *testing.T) {
	cp, i := inMemory()
	mustInstall(t, i, "Service karmada-system/karmada-aggregated-apiserver created\n  APIService v1alpha1.cluster.karmada.io created",
		"ValidatingWebhookConfiguration example-validation created")

	cp.ClearActions()
	mustInstall(t, i)
	for _, action := range cp.Actions() {
		if verb := action.GetVerb(); verb != "get" && verb != "list" {
			t.Errorf("the rerun made a request to %s %s", verb, action.GetResource().Resource)
		}
	}
}

func TestDriftIsRepaired(t *testing.T) {
	cp, i := inMemory()
	mustInstall(t, i)
	configurations := cp.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	live, err := configurations.Get(t.Context(), "example-validation", metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	live.Webhooks[0].ClientConfig.CABundle = []byte("stale")
	if _, err := configurations.Update(t.Context(), live, metav1.UpdateOptions{}); err != nil {
		t.Fatal(err)
	}
	mustInstall(t, i, "example-validation updated\n    ~ webhooks[0].clientConfig.caBundle")
}

func TestAFailedInstallLeavesWhatWasThereBefore(t *testing.T) {
	cp, i := inMemory()
	bare := *i
	bare.hostNamespace = ""
	mustInstall(t, &bare)
	cp.PrependReactor("patch", "validatingwebhookconfigurations", func(k8stesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewInternalError(errors.New("etcd is down"))
	})

	// With retries on, this error would be retried for ten seconds.
	if err := i.install(workflow.WithRetryFor(t.Context(), 0), io.Discard); !apierrors.IsInternalError(err) {
		t.Fatalf("got %v", err)
	}
	i.dryRun = true
	mustInstall(t, i, "kube-public/cluster-info unchanged", "karmada-aggregated-apiserver created", "v1alpha1.cluster.karmada.io created")
}

func TestUninstallTakesEverythingAndLaterTokens(t *testing.T) {
	cp, i := inMemory()
	mustInstall(t, i)
	issue := bootstrap.IssueOptions{Config: i.config(), Deliver: func(bootstrap.Command) error { return nil }}
	if _, err := bootstrap.Issue(t.Context(), cp, issue); err != nil {
		t.Fatal(err)
	}
	if err := i.uninstall(t.Context(), io.Discard); err != nil {
		t.Fatal(err)
	}

	if left, err := tokens.List(t.Context(), cp); err != nil || len(left) > 0 {
		t.Errorf("the tokens %v are left: %v", left, err)
	}
	report, err := workflow.Run(t.Context(), cp, i.tasks(), workflow.DryRun())
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range report.Entries {
		if entry.Action != workflow.Created && entry.Kind != "Namespace" {
			t.Errorf("%s is left", entry.Ref)
		}
	}
}
