package join_test

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	k8stesting "k8s.io/client-go/testing"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// rescued reads the kubeconfig that an error says was saved.
func rescued(t *testing.T, err error) join.Credentials {
	t.Helper()
	tu.Fails(t, err, "is saved in")
	_, rest, _ := strings.Cut(err.Error(), "is saved")
	path := tu.Flag(rest, "in")
	tu.Equal(t, tu.Must(os.Stat(path))(t).Mode(), 0o600)
	return tu.Must(join.ParseKubeconfig(tu.Must(os.ReadFile(path))(t)))(t)
}

// onCSR calls fn when the token is used.
func onCSR(cp *bootstraptest.Server, fn func()) {
	cp.PrependReactor("create", "certificatesigningrequests", func(k8stesting.Action) (bool, runtime.Object, error) {
		fn()
		return false, nil, nil
	})
}

func TestEveryOutputIsWritten(t *testing.T) {
	_, opts := inMemory(t)
	var stdout strings.Builder
	member := bootstraptest.New(bootstraptest.NotKarmada)
	out := join.Outputs{KubeconfigFile: tu.File(t, "empty", ""), ValuesFile: "-", Stdout: &stdout, Member: member, Namespace: "agents", Labels: map[string]string{"a": "b"}}
	creds, report, err := join.RunTo(t.Context(), opts, out)
	tu.Check(t, err)
	tu.Contains(t, report.String(), "Namespace agents created", "Secret agents/karmada-kubeconfig created")
	kubeconfig := tu.Must(creds.Kubeconfig())(t)
	secret := tu.Must(member.CoreV1().Secrets("agents").Get(t.Context(), join.SecretName, metav1.GetOptions{}))(t)
	tu.Equal(t, secret.Data[join.SecretName], kubeconfig)
	tu.Equal(t, secret.Labels["a"], "b")
	tu.Equal(t, tu.Must(os.ReadFile(out.KubeconfigFile))(t), kubeconfig)
	tu.Equal(t, stdout.String(), string(tu.Must(creds.HelmValues())(t)))
	tu.Equal(t, len(tu.Must(os.ReadDir(filepath.Dir(out.KubeconfigFile)))(t)), 1)

	out.Overwrite = true
	_, report, err = join.RunTo(t.Context(), opts, out)
	tu.Check(t, err)
	tu.Contains(t, report.String(), "Secret agents/karmada-kubeconfig updated")
}

func TestAnOutputThatWouldFailCostsNoToken(t *testing.T) {
	cp, opts := inMemory(t)
	taken, link := tu.File(t, "taken", "something"), filepath.Join(t.TempDir(), "link")
	tu.Check(t, os.Symlink(taken, link))
	member := bootstraptest.New(bootstraptest.NotKarmada)
	tu.Must(member.CoreV1().Secrets("default").Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: join.SecretName}}, metav1.CreateOptions{}))(t)
	readOnly := tu.Must(os.Open(taken))(t)
	defer readOnly.Close()
	for want, c := range map[string]struct {
		out      join.Outputs
		sentinel error
	}{
		"name a file or a Secret": {join.Outputs{}, workflow.ErrInvalid},
		"not the same one":        {join.Outputs{KubeconfigFile: taken, ValuesFile: link, Overwrite: true}, workflow.ErrInvalid},
		"needs Stdout":            {join.Outputs{ValuesFile: "-"}, workflow.ErrInvalid},
		"bad file descriptor":     {join.Outputs{ValuesFile: "-", Stdout: readOnly}, workflow.ErrInvalid},
		"not a regular file":      {join.Outputs{KubeconfigFile: t.TempDir()}, workflow.ErrInvalid},
		"no such file":            {join.Outputs{KubeconfigFile: filepath.Join(t.TempDir(), "missing", "config")}, workflow.ErrInvalid},
		"taken: it exists":        {join.Outputs{KubeconfigFile: taken}, join.ErrExists},
		"kubeconfig: it exists":   {join.Outputs{Member: member, Namespace: "default"}, join.ErrExists},
		`namespace "A"`:           {join.Outputs{Member: member, Namespace: "A"}, workflow.ErrInvalid},
		"a Karmada control plane": {join.Outputs{Member: cp}, join.ErrNotMember},
	} {
		_, _, err := join.RunTo(t.Context(), opts, c.out)
		tu.Fails(t, err, want)
		matches(t, err, c.sentinel)
	}
	tu.Equal(t, countCSRs(t, cp), 0)
}

func TestCredentialsThatAnOutputRefusesAreRescued(t *testing.T) {
	cp, opts := inMemory(t)
	_, closed := io.Pipe()
	tu.Check(t, closed.Close())
	temp, home, work, gone := t.TempDir(), t.TempDir(), t.TempDir(), t.TempDir()
	t.Setenv("TMPDIR", temp)
	t.Setenv("HOME", home)
	t.Chdir(work)
	out := join.Outputs{KubeconfigFile: "-", Stdout: closed}
	for _, folder := range []string{temp, home, work} {
		_, _, err := join.RunTo(t.Context(), opts, out)
		tu.Fails(t, err, "closed pipe", "saved in "+folder)
		tu.Must(rescued(t, err).Verify(t.Context()))(t)
		tu.Check(t, os.RemoveAll(folder))
	}

	// With no folder left, as in a pod with a read-only root, another Secret takes them.
	member := bootstraptest.New(bootstraptest.NotKarmada)
	onCSR(cp, func() {
		_ = os.Remove(gone)
		member.PrependReactor("create", "secrets", func(action k8stesting.Action) (bool, runtime.Object, error) {
			refuse := action.(k8stesting.CreateAction).GetObject().(metav1.Object).GetName() == join.SecretName
			return refuse, nil, apierrors.NewBadRequest("not this one")
		})
	})
	_, _, err := join.RunTo(t.Context(), opts, join.Outputs{KubeconfigFile: filepath.Join(gone, "config"), Member: member})
	tu.Fails(t, err, "not this one", "no such file", "saved in the member's Secret karmada-system/karmada-kubeconfig-rescued-")
	secrets := tu.Must(member.CoreV1().Secrets("karmada-system").List(t.Context(), metav1.ListOptions{}))(t)
	tu.Must(tu.Must(join.ParseKubeconfig(secrets.Items[0].Data[join.SecretName]))(t).Verify(t.Context()))(t)

	// A kubeconfig that was written needs no second copy.
	out = join.Outputs{KubeconfigFile: tu.File(t, "config", ""), ValuesFile: "-", Stdout: closed}
	_, _, err = join.RunTo(t.Context(), opts, out)
	tu.Fails(t, err, "saved in "+out.KubeconfigFile)
}

func TestAnInterruptAfterTheCertificateLosesNothing(t *testing.T) {
	cp, opts := inMemory(t)
	t.Setenv("TMPDIR", t.TempDir())
	for resource, written := range map[string]bool{"selfsubjectreviews": false, "selfsubjectrulesreviews": true} {
		ctx, interrupt := context.WithCancel(t.Context())
		cp.PrependReactor("create", resource, func(k8stesting.Action) (bool, runtime.Object, error) {
			interrupt()
			return false, nil, nil
		})
		member := bootstraptest.New(bootstraptest.NotKarmada)
		_, report, err := join.RunTo(ctx, opts, join.Outputs{Member: member})
		// The proof may win its race with the interrupt.
		if written || !errors.Is(err, join.ErrUnproven) {
			tu.Check(t, err)
			tu.Contains(t, report.String(), "Secret karmada-system/karmada-kubeconfig created")
		} else {
			tu.Must(rescued(t, err).Verify(t.Context()))(t)
		}
	}
}
