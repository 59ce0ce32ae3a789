package invite

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// notRecorded is a warning and no failure, since an approver may hold only the right to approve.
const notRecorded = "certificates are not being recorded: %v"

// recordAll records those of the certificates, by cluster, that are news.
func recordAll(ctx context.Context, step *workflow.Step, issued map[string]Certificate) error {
	if len(issued) == 0 {
		return nil
	}
	records, err := Certificates(ctx, step.Client)
	for _, cluster := range slices.Sorted(maps.Keys(issued)) {
		if err == nil && issued[cluster].supersedes(records[cluster]) {
			err = record(ctx, step, cluster, issued[cluster])
		}
	}
	return err
}

// record stores the certificate, unless a later one is there. A name with no
// execution namespace is no member, and is skipped. The engine is not used,
// since it would wait for that namespace to appear.
func record(ctx context.Context, step *workflow.Step, cluster string, certificate Certificate) error {
	ref := recordRef(karmada.ExecutionPrefix + cluster)
	configMaps := request.Once(step.Client).CoreV1().ConfigMaps(ref.Namespace)
	return workflow.Do(ctx, "update", ref, func() error {
		live, err := configMaps.Get(ctx, recordName, metav1.GetOptions{})
		action := workflow.Updated
		if apierrors.IsNotFound(err) {
			action, live = workflow.Created, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: recordName, Labels: step.Labels}}
		} else if err != nil {
			return &workflow.Error{Verb: "get", Ref: ref, Err: err}
		}
		if recorded, _ := parseRecord(live.Data); !certificate.supersedes(recorded) {
			return nil
		}
		live.Data = certificate.data()
		switch {
		case step.DryRun:
			err = nil
		case action == workflow.Created:
			_, err = configMaps.Create(ctx, live, metav1.CreateOptions{})
		default:
			_, err = configMaps.Update(ctx, live, metav1.UpdateOptions{})
		}
		switch {
		case apierrors.IsAlreadyExists(err):
			// A conflict is retried, and the next attempt reads what the other approver wrote.
			return apierrors.NewConflict(corev1.Resource(ref.Resource), recordName, err)
		case apierrors.IsNotFound(err), apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
			return nil
		case err == nil:
			step.Record(workflow.Entry{Ref: ref, Action: action, Note: "the certificate of " + cluster + " expires on " + certificate.NotAfter.UTC().Format(time.DateOnly)})
		}
		return err
	})
}
