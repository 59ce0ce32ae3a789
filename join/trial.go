package join

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/safefile"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// trialSize is more than both files need with a usual CA bundle.
const trialSize = 32 << 10

// ErrNotMember means that a client that should be the member's leads to a control plane.
var ErrNotMember = errors.New("this needs the member cluster's kubeconfig, and the one given is for a Karmada control plane")

// try fails if it can tell that a later write would. Its report has the namespace, if it made one.
func (o Outputs) try(ctx context.Context, caSize int) (workflow.Report, error) {
	size := trialSize + 3*caSize
	err := o.validate()
	if err == nil {
		err = errors.Join(o.tryFile(o.KubeconfigFile, size), o.tryFile(o.ValuesFile, size))
	}
	if err != nil {
		return workflow.Report{}, mark(workflow.ErrInvalid, err)
	}
	if o.Member == nil {
		return workflow.Report{}, nil
	}
	if isKarmada, saw, err := clusters.Identify(ctx, o.Member); err != nil || isKarmada {
		return workflow.Report{}, cmp.Or(err, fmt.Errorf("%w: %s", ErrNotMember, saw))
	}
	var report workflow.Report
	if err = o.trySecret(ctx); apierrors.IsNotFound(err) {
		namespace := workflow.Objects("namespace", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: o.Namespace}})
		if report, err = o.store(ctx, namespace); err == nil {
			err = o.trySecret(ctx)
		}
	}
	if err != nil {
		return report, fmt.Errorf("cannot write the Secret %s/%s: %w", o.Namespace, SecretName, err)
	}
	return report, nil
}

func (o Outputs) validate() error {
	switch {
	case o.KubeconfigFile == "" && o.ValuesFile == "" && o.Member == nil:
		return errors.New("outputs: name a file or a Secret")
	case o.KubeconfigFile != "" && o.ValuesFile != "" && resolve(o.KubeconfigFile) == resolve(o.ValuesFile):
		return errors.New("outputs: the kubeconfig and the values need a file each, and not the same one")
	case o.Stdout == nil && (o.KubeconfigFile == toStdout || o.ValuesFile == toStdout):
		return errors.New("outputs: the path - needs Stdout")
	}
	return dnslabel.Check("namespace", o.Namespace)
}

// resolve returns one spelling for all paths of a file, which need not exist.
func resolve(path string) string {
	path, _ = filepath.Abs(path)
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	if dir, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		return filepath.Join(dir, filepath.Base(path))
	}
	return path
}

func (o Outputs) tryFile(path string, size int) error {
	switch path {
	case "":
		return nil
	case toStdout:
		// Even an empty write fails on a file that is closed, read-only or /dev/full.
		if file, ok := o.Stdout.(*os.File); ok {
			_, err := file.Write(nil)
			return err
		}
		return nil
	}
	switch info, err := os.Stat(path); {
	case err == nil && !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file; use - for standard output", path)
	case err == nil && info.Size() > 0 && !o.Overwrite:
		return fmt.Errorf("cannot write %s: %w", path, ErrExists)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if err := safefile.Try(path, size); err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}

func (o Outputs) trySecret(ctx context.Context) error {
	secrets, dryRun := o.Member.CoreV1().Secrets(o.Namespace), []string{metav1.DryRunAll}
	return request.Retry(ctx, func() error {
		live, err := secrets.Get(ctx, SecretName, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			_, err = secrets.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: SecretName}}, metav1.CreateOptions{DryRun: dryRun})
		case err != nil:
		case clusters.Claim(live) != "":
			err = fmt.Errorf("%w: it %s", ErrForeignSecret, clusters.Claim(live))
		case !o.Overwrite:
			err = ErrExists
		default:
			live.StringData = map[string]string{SecretName: "trial"}
			_, err = secrets.Update(ctx, live, metav1.UpdateOptions{DryRun: dryRun})
		}
		return err
	})
}
