package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/safefile"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// destination holds the flags that say where join puts the credentials.
type destination struct {
	kubeconfigFile, valuesFile, namespace string
	secret, overwrite                     bool
	conn                                  *connection
	member                                kubernetes.Interface
}

const standardStream = "-"

func destinationFlags(cmd *cobra.Command) *destination {
	d := &destination{conn: connectionFlags(cmd)}
	flags := cmd.Flags()
	flags.StringVar(&d.kubeconfigFile, "output-file", "", "write the kubeconfig to this `file`; - for standard output")
	flags.StringVar(&d.valuesFile, "output-values", "", "write values for Karmada's agent chart to this `file`; - for standard output")
	flags.BoolVar(&d.secret, "output-secret", false, "write the Secret "+join.SecretName+" on the member cluster that --kubeconfig names")
	flags.StringVarP(&d.namespace, "namespace", "n", "karmada-system", "namespace of that Secret")
	flags.BoolVar(&d.overwrite, "overwrite", false, "replace an existing file or Secret")
	cmd.MarkFlagsOneRequired("output-file", "output-values", "output-secret")
	return d
}

// prepare fails if it can tell that a later write would.
func (d *destination) prepare(ctx context.Context) error {
	first, _ := filepath.Abs(d.kubeconfigFile)
	second, _ := filepath.Abs(d.valuesFile)
	if first == second && (d.valuesFile != "" || !d.secret) {
		return wrongCall(errors.New("--output-file and --output-values must name a file, and not the same one"))
	}
	for _, path := range []string{d.kubeconfigFile, d.valuesFile} {
		if err := d.tryFile(path); err != nil {
			return wrongCall(err)
		}
	}
	if d.secret {
		return d.trySecret(ctx)
	}
	return nil
}

func (d *destination) tryFile(path string) error {
	if path == "" || path == standardStream {
		return nil
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file; use - for standard output", path)
	} else if err == nil && info.Size() > 0 && !d.overwrite {
		return fmt.Errorf("%s exists; pass --overwrite to replace it", path)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	trial, err := os.CreateTemp(filepath.Dir(path), ".karmada-bootstrap-*")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	return errors.Join(trial.Close(), os.Remove(trial.Name()))
}

func (d *destination) trySecret(ctx context.Context) (err error) {
	if err := dnslabel.Check("--namespace", d.namespace); err != nil {
		return wrongCall(err)
	}
	if d.member, err = d.conn.client(); err != nil {
		return err
	}
	if isKarmada, err := karmada.Served(ctx, d.member); err != nil || isKarmada {
		return cmp.Or(err, errors.New("--output-secret needs the member cluster's kubeconfig, and this one is for a Karmada control plane"))
	}

	secrets, dryRun := d.member.CoreV1().Secrets(d.namespace), []string{metav1.DryRunAll}
	trial := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: join.SecretName}}
	try := func() error {
		live, err := secrets.Get(ctx, trial.Name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			_, err = secrets.Create(ctx, trial, metav1.CreateOptions{DryRun: dryRun})
		case err == nil && !d.overwrite:
			err = errors.New("it exists; pass --overwrite to replace it")
		case err == nil:
			live.StringData = map[string]string{join.SecretName: "trial"}
			_, err = secrets.Update(ctx, live, metav1.UpdateOptions{DryRun: dryRun})
		}
		return err
	}
	if err = try(); apierrors.IsNotFound(err) {
		namespace := workflow.Objects("namespace", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: d.namespace}})
		if _, err = workflow.Run(ctx, d.member, []workflow.Task{namespace}); err == nil {
			err = try()
		}
	}
	if err != nil {
		return fmt.Errorf("cannot write the Secret %s/%s: %w", d.namespace, trial.Name, err)
	}
	return nil
}

// write tries every output, whatever becomes of the others.
func (d *destination) write(cmd *cobra.Command, creds join.Credentials) error {
	file := func(path string, content func() ([]byte, error)) error {
		data, err := content()
		switch {
		case path == "" || err != nil:
		case path == standardStream:
			_, err = cmd.OutOrStdout().Write(data)
		default:
			if err = safefile.Write(path, data); err == nil {
				fmt.Fprintln(cmd.ErrOrStderr(), "wrote", path)
			}
		}
		return err
	}
	err := errors.Join(file(d.kubeconfigFile, creds.Kubeconfig), file(d.valuesFile, creds.HelmValues))
	if d.secret {
		// The certificate is issued, and an interrupt must not lose it now.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(cmd.Context()), requestTimeout)
		defer cancel()
		err = errors.Join(err, quietRunner(cmd).call(func(opts ...workflow.Option) (workflow.Report, error) {
			return workflow.Run(ctx, d.member, []workflow.Task{creds.SecretTask(d.namespace)}, opts...)
		}))
	}
	if err != nil {
		return errors.Join(err, rescue(creds))
	}
	return nil
}

// rescue saves credentials that an output refused, and says where.
func rescue(creds join.Credentials) error {
	dir, err := os.MkdirTemp("", "karmada-bootstrap-")
	if err != nil {
		return err
	}
	path := filepath.Join(dir, "kubeconfig")
	return cmp.Or(creds.WriteKubeconfig(path), fmt.Errorf("the agent's kubeconfig is saved in %s instead", path))
}
