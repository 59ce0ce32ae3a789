package join

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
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

// checkUsable fails only on proof that the cluster cannot have this agent. Stored, its
// credentials would be in the way of the right ones. Any doubt is no reason to lose them.
func (c Credentials) checkUsable(ctx context.Context, id string) error {
	if id == "" {
		return nil
	}
	config, err := c.RESTConfig()
	var client kubernetes.Interface
	if err == nil {
		client, err = kubernetes.NewForConfig(config)
	}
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
		if err = safefile.Write(path, data); err != nil {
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
