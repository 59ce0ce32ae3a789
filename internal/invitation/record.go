package invitation

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// RecordName names the ConfigMap that holds a [Record]. It lives in the cluster's execution
// namespace, where the agent cannot write it and where it goes when the Cluster does.
const RecordName = "karmada-bootstrap-certificate"

// Record is what was last seen of an agent.
type Record struct {
	Certificate
	// Agent is nil if nothing has told how the agent is set up.
	Agent *agentcsr.Agent
}

// IssuedBy returns the cluster whose agent got a certificate by this CSR, or "" if none did.
func IssuedBy(csr *certificatesv1.CertificateSigningRequest) (string, Record) {
	if csr.Spec.SignerName != certificatesv1.KubeAPIServerClientSignerName || csr.Annotations[agentcsr.AgentAnnotation] == agentcsr.Unrecorded {
		return "", Record{}
	}
	cluster, certificate := Describe(csr.Status.Certificate)
	certificate.Requester = csr.Spec.Username
	return cluster, Record{certificate, agentcsr.ParseAgent(csr.Annotations[agentcsr.AgentAnnotation])}
}

// Renewed returns r after the issue of a certificate. An agent that renews by itself tells nothing of its set-up, which stays.
func (r Record) Renewed(issued Record) Record {
	if !issued.Supersedes(r.Certificate) {
		// An earlier CSR may be the only one that has told.
		r.Agent = cmp.Or(r.Agent, issued.Agent)
		return r
	}
	if issued.Agent != nil && r.Agent != nil {
		agent := *issued.Agent
		agent.Image = cmp.Or(agent.Image, r.Agent.Image)
		issued.Agent = &agent
	}
	return Record{issued.Certificate, cmp.Or(issued.Agent, r.Agent)}
}

func (r Record) data() map[string]string {
	data := map[string]string{
		"notBefore": r.NotBefore.UTC().Format(time.RFC3339), "notAfter": r.NotAfter.UTC().Format(time.RFC3339),
		"issuer": r.Issuer, "issuerKeyID": r.IssuerKeyID, "requester": r.Requester, "user": r.User,
	}
	if r.Agent != nil {
		data["agent"] = r.Agent.String()
	}
	return data
}

func (r Record) equal(other Record) bool { return maps.Equal(r.data(), other.data()) }

// parseRecord returns false, and the zero value, for a record that is damaged.
func parseRecord(data map[string]string) (Record, bool) {
	notBefore, startErr := time.Parse(time.RFC3339, data["notBefore"])
	notAfter, endErr := time.Parse(time.RFC3339, data["notAfter"])
	if startErr != nil || endErr != nil {
		return Record{}, false
	}
	certificate := Certificate{User: data["user"], NotBefore: notBefore, NotAfter: notAfter, Issuer: data["issuer"], IssuerKeyID: data["issuerKeyID"], Requester: data["requester"]}
	return Record{certificate, agentcsr.ParseAgent(data["agent"])}, true
}

// Records returns the records by cluster.
func Records(ctx context.Context, client kubernetes.Interface) (map[string]Record, error) {
	records := map[string]Record{}
	opts := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, RecordName).String()}
	return records, api.List(ctx, client, metav1.NamespaceAll, opts, func(stored *corev1.ConfigMap) {
		cluster, ours := strings.CutPrefix(stored.Namespace, karmada.ExecutionPrefix)
		record, whole := parseRecord(stored.Data)
		if ours && whole && stored.Name == RecordName {
			records[cluster] = record
		}
	})
}

// RecordIssue records that a certificate was issued, unless a later one is recorded.
func RecordIssue(ctx context.Context, step *workflow.Step, cluster string, issued Record) error {
	return editRecord(ctx, step, cluster, func(r Record) Record { return r.Renewed(issued) })
}

// RecordIssues is [RecordIssue] for many clusters, with one list.
func RecordIssues(ctx context.Context, step *workflow.Step, issued map[string]Record) error {
	if len(issued) == 0 {
		return nil
	}
	records, err := Records(ctx, step.Client)
	for _, cluster := range slices.Sorted(maps.Keys(issued)) {
		if old := records[cluster]; err == nil && !old.Renewed(issued[cluster]).equal(old) {
			err = RecordIssue(ctx, step, cluster, issued[cluster])
		}
	}
	return err
}

// RecordSeen records what was read on the member itself. That tells of its set-up better than any CSR.
func RecordSeen(ctx context.Context, step *workflow.Step, cluster string, seen Record) error {
	return editRecord(ctx, step, cluster, func(r Record) Record { return Record{r.Renewed(seen).Certificate, seen.Agent} })
}

// editRecord skips a name with no execution namespace, which is no member. The
// engine is not used, since it would wait for that namespace to appear.
func editRecord(ctx context.Context, step *workflow.Step, cluster string, edit func(Record) Record) error {
	fresh := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: karmada.ExecutionPrefix + cluster, Name: RecordName, Labels: step.Labels}}
	ref := api.Ref(fresh)
	configMaps := request.Once(step.Client).CoreV1().ConfigMaps(ref.Namespace)
	return workflow.Do(ctx, "update", ref, func() error {
		live, err := configMaps.Get(ctx, ref.Name, metav1.GetOptions{})
		action := workflow.Updated
		if apierrors.IsNotFound(err) {
			action, live = workflow.Created, fresh.DeepCopy()
		} else if err != nil {
			return &workflow.Error{Verb: "get", Ref: ref, Err: err}
		}
		old, _ := parseRecord(live.Data)
		next := edit(old)
		if next.equal(old) {
			return nil
		}
		live.Data = next.data()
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
			return apierrors.NewConflict(corev1.Resource(ref.Resource), ref.Name, err)
		case apierrors.IsNotFound(err), apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
			return nil
		case err == nil:
			step.Record(workflow.Entry{Ref: ref, Action: action, Note: "the certificate of " + cluster + " expires on " + next.NotAfter.UTC().Format(time.DateOnly)})
		}
		return err
	})
}
