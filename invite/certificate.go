package invite

import (
	"context"
	"encoding/hex"
	"maps"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentuser"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/invitation"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// issuedTo returns the cluster whose agent got a certificate by this CSR, or "" if none did.
func issuedTo(request *csr) (string, invitation.Certificate) {
	if len(request.Status.Certificate) == 0 || request.Spec.SignerName != certificatesv1.KubeAPIServerClientSignerName {
		return "", invitation.Certificate{}
	}
	chain, err := certutil.ParseCertsPEM(request.Status.Certificate)
	if err != nil {
		return "", invitation.Certificate{}
	}
	leaf := chain[0]
	cluster, isAgent := agentuser.Cluster(leaf.Subject.CommonName)
	if !isAgent || !slices.Contains(leaf.Subject.Organization, karmada.AgentGroup) || rbac.ValidateClusterName(cluster) != nil {
		return "", invitation.Certificate{}
	}
	return cluster, invitation.Certificate{
		User: leaf.Subject.CommonName, NotBefore: leaf.NotBefore, NotAfter: leaf.NotAfter, Requester: request.Spec.Username,
		Issuer: leaf.Issuer.String(), IssuerKeyID: hex.EncodeToString(leaf.AuthorityKeyId),
	}
}

// recordAll records those of the certificates, by cluster, that are news.
func recordAll(ctx context.Context, step *workflow.Step, issued map[string]invitation.Certificate) error {
	if len(issued) == 0 {
		return nil
	}
	records, err := invitation.Certificates(ctx, step.Client)
	for _, cluster := range slices.Sorted(maps.Keys(issued)) {
		if err == nil && issued[cluster].Supersedes(records[cluster]) {
			err = record(ctx, step, cluster, issued[cluster])
		}
	}
	return err
}

// record stores the certificate, unless a later one is there. A name with no
// execution namespace is no member, and is skipped. The engine is not used,
// since it would wait for that namespace to appear.
func record(ctx context.Context, step *workflow.Step, cluster string, certificate invitation.Certificate) error {
	fresh := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: karmada.ExecutionPrefix + cluster, Name: invitation.CertificateRecord, Labels: step.Labels}}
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
		if recorded, _ := invitation.ParseCertificate(live.Data); !certificate.Supersedes(recorded) {
			return nil
		}
		live.Data = certificate.Data()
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
			step.Record(workflow.Entry{Ref: ref, Action: action, Note: "the certificate of " + cluster + " expires on " + certificate.NotAfter.UTC().Format(time.DateOnly)})
		}
		return err
	})
}
