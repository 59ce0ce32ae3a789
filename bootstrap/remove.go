package bootstrap

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Remove undoes [Ensure] in reverse order, tokens and invitations first. It takes
// what this library created and reports the rest as kept. With [workflow.All] it
// also takes the bootstrap objects and the Karmada tokens that others made.
//
// Agents keep their own rights, but can no longer renew their certificates.
// Of cfg, only AssumeInForce matters, so the zero Config will do.
func Remove(ctx context.Context, client kubernetes.Interface, cfg Config, opts ...workflow.Option) (workflow.Report, error) {
	tasks := slices.Concat(
		[]workflow.Task{Config{AssumeInForce: cfg.AssumeInForce}.generator()},
		commonRBAC(),
		[]workflow.Task{
			rbac.PostInvitedCSRs(),
			anyClusterInfo(),
			workflow.Objects("tokens").WithRemoval(removeTokens),
		})
	report, err := workflow.Remove(ctx, client, tasks, opts...)
	rotation := rbac.CertificateRotation().Name()
	if slices.ContainsFunc(report.Entries, func(e workflow.Entry) bool { return e.Task == rotation && e.Changed() }) {
		report.Warnings = append(report.Warnings, "agents keep their rights, but can no longer renew their certificates: each stops working when its certificate expires")
	}
	return report, err
}

func removeTokens(ctx context.Context, step *workflow.Step) error {
	stored, err := tokens.List(ctx, step.Client)
	if err != nil {
		return err
	}
	var secrets []workflow.Object
	foreign := map[string]bool{}
	for _, token := range stored {
		meta := metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: bootstraputil.BootstrapTokenSecretName(token.ID)}
		forKarmada := slices.ContainsFunc(token.Groups, func(group string) bool { return strings.HasPrefix(group, "system:bootstrappers:karmada:") })
		if forKarmada {
			secrets = append(secrets, &corev1.Secret{ObjectMeta: meta})
			continue
		}
		foreign[token.Labels[tokens.StandingLabel]] = true
		ref := workflow.Ref{Resource: "secrets", Kind: "Secret", Namespace: meta.Namespace, Name: meta.Name}
		step.Record(workflow.Entry{Ref: ref, Action: workflow.Kept, Note: "not a Karmada token"})
	}
	if _, err := step.Remove(ctx, []workflow.Task{workflow.Objects("tokens", secrets...)}); err != nil {
		return err
	}

	var ledgers *corev1.ConfigMapList
	err = workflow.Do(ctx, "list", workflow.Ref{Resource: "configmaps", Namespace: metav1.NamespaceSystem}, func() (err error) {
		ledgers, err = step.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: tokens.StandingLabel})
		return err
	})
	if err != nil {
		return err
	}
	var objs []workflow.Object
	for i, ledger := range ledgers.Items {
		if !foreign[ledger.Labels[tokens.StandingLabel]] {
			objs = append(objs, &ledgers.Items[i])
		}
	}
	_, err = step.Remove(ctx, []workflow.Task{workflow.Objects("standing-tokens", objs...)})
	return err
}
