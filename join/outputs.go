package join

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/identify"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/safefile"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	toStdout = "-"
	// saveTimeout bounds a write that the caller's context may no longer stop.
	saveTimeout = 30 * time.Second
)

// Outputs say where [RunTo] puts the credentials. At least one is required.
type Outputs struct {
	// KubeconfigFile gets [Credentials.Kubeconfig], and ValuesFile gets
	// [Credentials.HelmValues], with mode 0600. The path "-" means Stdout.
	KubeconfigFile, ValuesFile string
	Stdout                     io.Writer

	// Member, if set, gets [Credentials.SecretTask]'s Secret.
	Member kubernetes.Interface
	// Namespace defaults to karmada-system, and is created if it is missing.
	Namespace string
	// Labels go on the Secret and the namespace, if they are created.
	Labels map[string]string

	// Overwrite allows replacing a file that is not empty, or the Secret unless it is someone else's.
	Overwrite bool
}

// RunTo is [Run] for credentials that must not be lost, since an invitation is
// good once. It tries each output before it uses the token, and writes to none
// until the certificate is proven. If the proof or an output fails after all, it
// saves the kubeconfig wherever it can, and the error says where. If opts.Cluster.ID
// shows that no agent can use the credentials, it drops them with [ErrAlreadyMember].
//
// The report has what was done on the member. A program that writes to a pipe
// should ignore SIGPIPE, so that a closed pipe is an error and not its end.
func RunTo(ctx context.Context, opts Options, out Outputs) (Credentials, workflow.Report, error) {
	opts, err := opts.normalize()
	if err != nil {
		return Credentials{}, workflow.Report{}, err
	}
	out.Namespace = cmp.Or(out.Namespace, karmada.SystemNamespace)
	bounded, cancel := context.WithTimeout(ctx, opts.Timeout)
	defer cancel()
	report, err := out.try(bounded, len(opts.CA))
	if err != nil {
		return Credentials{}, report, err
	}
	creds, err := Run(bounded, opts)
	if len(creds.Certificate) == 0 {
		return creds, report, err
	}

	// The certificate is issued, and an interrupt must not lose it now.
	ctx = context.WithoutCancel(ctx)
	if err != nil {
		return creds, report, errors.Join(err, errors.New("no output was written"), out.rescue(ctx, creds))
	}
	if err := creds.checkUsable(bounded, opts.Cluster.ID); err != nil {
		return creds, report, fmt.Errorf("no output was written: %w", err)
	}
	kubeconfigErr := out.writeFile(out.KubeconfigFile, creds.Kubeconfig, opts.Progress)
	err = errors.Join(kubeconfigErr, out.writeFile(out.ValuesFile, creds.HelmValues, opts.Progress))
	if out.Member != nil {
		stored, secretErr := out.store(ctx, creds.SecretTask(out.Namespace))
		report.Entries, err = append(report.Entries, stored.Entries...), errors.Join(err, secretErr)
	}
	switch {
	case err == nil:
	case kubeconfigErr == nil && out.KubeconfigFile != "" && out.KubeconfigFile != toStdout:
		err = errors.Join(err, savedIn(out.KubeconfigFile))
	default:
		err = errors.Join(err, out.rescue(ctx, creds))
	}
	return creds, report, err
}

// checkUsable fails only on proof that the cluster cannot have this agent, whose stored
// credentials would then be in the way of the right ones. In any doubt they are kept.
func (c Credentials) checkUsable(ctx context.Context, id string) error {
	if id == "" {
		return nil
	}
	client, err := c.Client()
	if err == nil {
		_, err = clusters.ForAgent(workflow.WithRetryFor(ctx, rightsTimeout), client, c.ClusterName, id)
	}
	if errors.Is(err, ErrAlreadyMember) {
		return err
	}
	return nil
}

func (o Outputs) writeFile(path string, content func() ([]byte, error), progress func(string)) error {
	data, err := content()
	switch {
	case path == "" || err != nil:
	case path == toStdout:
		_, err = o.Stdout.Write(data)
	default:
		if err := safefile.Write(path, data); err != nil {
			return fmt.Errorf("cannot write %s: %w", path, err)
		}
		progress("wrote " + path)
	}
	return err
}

func (o Outputs) store(ctx context.Context, task workflow.Task) (workflow.Report, error) {
	ctx, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	return workflow.Run(ctx, o.Member, []workflow.Task{task.WithLabels(o.Labels)})
}

// trialSize is more than both files need with a usual CA bundle.
const trialSize = 32 << 10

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
	if isKarmada, saw, err := identify.Karmada(ctx, o.Member); err != nil || isKarmada {
		return workflow.Report{}, cmp.Or(err, fmt.Errorf("%w: %s", ErrNotMember, saw))
	}
	var report workflow.Report
	err = o.trySecret(ctx)
	if apierrors.IsNotFound(err) {
		namespace := workflow.Objects("namespace", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: o.Namespace}})
		report, err = o.store(ctx, namespace)
		if err == nil {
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

// sharedMemory is often the one folder that a container with a read-only root may write to.
const sharedMemory = "/dev/shm"

// rescue saves credentials that no output holds. It always returns an error, which says where they are.
func (o Outputs) rescue(ctx context.Context, creds Credentials) error {
	// Run has returned a certificate, so the credentials are not empty.
	kubeconfig, _ := creds.Kubeconfig()
	home, _ := os.UserHomeDir()
	dirs := []string{os.TempDir(), home, ".", filepath.Dir(o.KubeconfigFile), filepath.Dir(o.ValuesFile)}
	if path, ok := saveInAny(kubeconfig, dirs...); ok {
		return savedIn(path)
	}
	// A Secret outlives a pod, which shared memory does not.
	if o.Member != nil {
		name := SecretName + "-rescued-" + strings.ToLower(rand.Text()[:5])
		if _, err := o.store(ctx, creds.secretTask(o.Namespace, name)); err == nil {
			return savedIn(fmt.Sprintf("the member's Secret %s/%s", o.Namespace, name))
		}
	}
	if path, ok := saveInAny(kubeconfig, sharedMemory); ok {
		return savedIn(path)
	}
	return errors.New("the agent's kubeconfig could not be saved anywhere, so the next attempt needs a new invitation or a token")
}

func saveInAny(kubeconfig []byte, dirs ...string) (path string, ok bool) {
	for _, dir := range dirs {
		if dir == "" {
			continue
		}
		private, err := os.MkdirTemp(dir, "karmada-bootstrap-")
		if err != nil {
			continue
		}
		path, err = filepath.Abs(filepath.Join(private, "kubeconfig"))
		if err == nil && safefile.Write(path, kubeconfig) == nil {
			return path, true
		}
		_ = os.Remove(private)
	}
	return "", false
}

func savedIn(place string) error {
	return fmt.Errorf("the agent's kubeconfig is saved in %s instead", place)
}
