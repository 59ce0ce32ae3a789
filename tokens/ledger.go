package tokens

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// ledger is the ConfigMap in which the replicas of a standing token agree on
// the id of the current token and, before anyone mints it, of the next. Ids only
// move forward, so a crash leaves no stray token and a deleted one stays gone.
type ledger struct {
	*corev1.ConfigMap
	exists bool
}

const currentKey, nextKey = "current", "next"

func newLedger(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: metav1.NamespaceSystem, Name: "karmada-bootstrap-token-" + name,
		Labels: map[string]string{StandingLabel: name},
	}}
}

func ledgerPermissions(name string) []workflow.Permission {
	// The name is a DNS label by now, which is all that could fail.
	needs, _ := workflow.Permissions([]workflow.Task{workflow.Objects("ledger", newLedger(name))})
	return needs
}

// readLedger returns an empty ledger if there is none.
func readLedger(ctx context.Context, client kubernetes.Interface, name string) (ledger, error) {
	l := ledger{ConfigMap: newLedger(name)}
	ref := l.entry().Ref
	err := workflow.Do(ctx, "get", ref, func() error {
		live, err := request.Once(client).CoreV1().ConfigMaps(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		if err == nil {
			l.Data, l.exists = live.Data, true
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		err = nil
	}
	return l, err
}

func (l ledger) current() string { return l.id(currentKey) }
func (l ledger) next() string    { return l.id(nextKey) }

func (l ledger) id(key string) string {
	if id := l.Data[key]; bootstraputil.IsValidBootstrapTokenID(id) {
		return id
	}
	return ""
}

// advance makes the next id current and draws another, unless a replica has
// moved the ledger on since l was read.
func (l ledger) advance(ctx context.Context, step *workflow.Step) error {
	drawn, err := Generate()
	if err != nil {
		return err
	}
	want := l.DeepCopy()
	want.Data = map[string]string{currentKey: l.next(), nextKey: drawn.id}
	move := workflow.ObjectWithRule("ledger", want, func(live, next *corev1.ConfigMap) ([]string, error) {
		if live != nil && (ledger{ConfigMap: live}).next() != l.next() {
			live.DeepCopyInto(next)
		}
		return nil, nil
	})
	// A run of its own keeps these writes out of the report.
	_, err = workflow.Run(ctx, step.Client, []workflow.Task{move.WithLabels(step.Labels)})
	return err
}

// entry reports the write that l is about to get.
func (l ledger) entry() workflow.Entry {
	e := workflow.Entry{Ref: workflow.Ref{Resource: "configmaps", Kind: "ConfigMap", Namespace: l.Namespace, Name: l.Name}, Action: workflow.Created}
	if l.exists {
		e.Action = workflow.Updated
	}
	return e
}
