package controller

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/klog/v2"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// The reasons of Events.
const (
	reasonReady         = "BootstrapReady"
	reasonRepaired      = "BootstrapRepaired"
	reasonFailed        = "BootstrapFailed"
	reasonWarning       = "BootstrapWarning"
	reasonMisconfigured = "BootstrapMisconfigured"
	reasonApproved      = "InvitationApproved"
	reasonDenied        = "InvitationDenied"
	reasonTokenApproved = "TokenApproved"
	reasonTokenDenied   = "TokenDenied"
	reasonCommand       = "RegisterCommandUpdated"
	reasonNoCommand     = "RegisterCommandRefused"
)

// maxMessage is what the events.k8s.io API allows a note.
const maxMessage = 1024

// clusterInfoReference is what Events are about where there is no Karmada resource.
var clusterInfoReference = &corev1.ObjectReference{APIVersion: "v1", Kind: "ConfigMap", Namespace: metav1.NamespacePublic, Name: bootstrapapi.ConfigMapClusterInfo}

// recorder returns the broadcaster that takes the place of the manager's, which merges Events that differ only in their message.
// The first call starts it, since a replica that never leads is never told to stop it.
type recorder func() record.EventBroadcaster

func newRecorder(server clients) recorder {
	return sync.OnceValue(func() record.EventBroadcaster {
		broadcaster := record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{
			// Each reason has its own budget, so that a wave of joins hides no repair.
			SpamKeyFunc: func(e *corev1.Event) string {
				return e.InvolvedObject.Namespace + "/" + e.InvolvedObject.Name + "/" + e.Reason
			},
		}))
		broadcaster.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: server.CoreV1().Events("")})
		return broadcaster
	})
}

// reporter tells of one control plane in the log, in Events and in metrics.
type reporter struct {
	// id is the Karmada resource's namespace and name, or empty.
	id     string
	events recorder
	about  *corev1.ObjectReference
}

func (r reporter) event(kind, reason, message string) {
	r.events().NewRecorder(scheme.Scheme, corev1.EventSource{Component: name}).Event(r.about, kind, reason, printable(message))
}

// printable makes text that a server or a CSR's sender chose safe to show.
func printable(text string) string {
	text = redact.Line(redact.Tokens(strings.ReplaceAll(text, "\n", "; ")))
	if len(text) > maxMessage {
		text = strings.ToValidUTF8(text[:maxMessage-3], "") + "..."
	}
	return text
}

func logError(ctx context.Context, problem, message string) {
	klog.FromContext(ctx).Error(errors.New(printable(problem)), message)
}

func (r reporter) inform(ctx context.Context, reason, message string) {
	klog.FromContext(ctx).Info(reason, "message", printable(message))
	r.event(corev1.EventTypeNormal, reason, message)
}

func (r reporter) warn(ctx context.Context, reason, message string) {
	logError(ctx, message, reason)
	r.event(corev1.EventTypeWarning, reason, message)
}

func (r reporter) failed(ctx context.Context, what job, err error) {
	r.warn(ctx, reasonFailed, fmt.Sprintf("%s: %v", what, err))
}

func (r reporter) watchFailed(ctx context.Context, err error) { r.failed(ctx, "watch", err) }

func (r reporter) passed(ctx context.Context, j job, err error) {
	result, ready := "success", 1.0
	if err != nil {
		result, ready = "failure", 0
		r.failed(ctx, j, err)
	}
	passCount.WithLabelValues(r.id, string(j), result).Inc()
	if j == recipeJob {
		readiness.WithLabelValues(r.id).Set(ready)
	}
}

// logged logs a report's writes, and returns them.
func (r reporter) logged(ctx context.Context, report workflow.Report) (writes []string) {
	for _, entry := range report.Entries {
		if entry.Action != workflow.Unchanged && entry.Action != workflow.Kept {
			klog.FromContext(ctx).Info("Wrote an object", "object", printable(entry.Ref.String()), "action", string(entry.Action))
			writes = append(writes, fmt.Sprintf("%s %s", entry.Ref, entry.Action))
		}
	}
	r.warned(ctx, report)
	return writes
}

func (r reporter) warned(ctx context.Context, report workflow.Report) {
	for _, warning := range report.Warnings {
		r.warn(ctx, reasonWarning, warning)
	}
}

func (r reporter) repaired(ctx context.Context, report workflow.Report) {
	if writes := r.logged(ctx, report); len(writes) > 0 {
		repairs.WithLabelValues(r.id).Add(float64(len(writes)))
		r.event(corev1.EventTypeNormal, reasonRepaired, strings.Join(writes, ", "))
	}
}

func (r reporter) decided(ctx context.Context, d invite.Decision) {
	message := fmt.Sprintf("CSR %q for cluster %q: %s", d.CSR, d.Cluster, d.Message)
	ifApproved, ifDenied := reasonApproved, reasonDenied
	if d.Plain {
		ifApproved, ifDenied = reasonTokenApproved, reasonTokenDenied
	}
	if d.Approved {
		decisions.WithLabelValues(r.id, approved).Inc()
		r.inform(ctx, ifApproved, message)
	} else {
		decisions.WithLabelValues(r.id, denied).Inc()
		r.warn(ctx, ifDenied, message)
	}
}
