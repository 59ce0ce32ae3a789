package member_test

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// One pair of real API servers sees a member's whole life, since starting them is most of the cost.
func TestOnRealServers(t *testing.T) {
	tu.Versioned(t)
	t.Parallel()
	cp, cluster := tu.Start(t, tu.Options{}), tu.Start(t, tu.Options{NotKarmada: true, NoControllers: true})
	cp.StartApprover(t)
	w := newWorld(t, cp.Admin(), cluster.Admin())
	w.takesOnlyWhatIsOurs(cluster)
	w.adoptsAnAgentOfRegister()
	w.run(member.Leave(member.LeaveOptions{Namespace: "agents"}))

	// Pod security admits the agent where only restricted pods may run, and the pod is what the stand-in needs to start.
	tu.Must(w.member.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: "strict", Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}, metav1.CreateOptions{}))(t)
	opts := everything()
	opts.Namespace = "strict"
	w.joined(opts)
	unchanged(t, w.run(deploy(member.Options{Namespace: "strict"})))

	// What is rendered is what is deployed.
	opts.ClusterName, opts.APIEndpoint = "a", cluster.Server
	var rendered strings.Builder
	tu.Must(workflow.Render(&rendered, member.Tasks(opts)))(t)
	tu.Omits(t, rendered.String(), "kind: Secret")
	before := w.read("strict").Deployment.Spec
	cluster.Kubectl(t, rendered.String(), "apply", "-f", "-")
	tu.Equal(t, w.read("strict").Deployment.Spec, before)

	w.rotatesTheCA(cp, "strict")
	w.leaves("strict")
}

// rotatesTheCA follows docs/guides/rotate-ca.md, for a member that is out of reach.
func (w *world) rotatesTheCA(cp *tu.ControlPlane, namespace string) {
	old, next := cp.CA, tu.NewCA(w)
	stale := w.read(namespace).Credentials
	restart := func(pki tu.PKI) {
		cp.SetPKI(w, pki)
		cp.StartApprover(w)
		w.cp, w.karmada = cp.Client, cp.Dynamic
	}
	renew := member.Renew(member.RenewOptions{Namespace: namespace, Wait: long})

	restart(tu.PKI{Serving: old, Signer: next, Clients: []tu.KeyPair{old, next}})
	w.admin(clusterinfo.Publish(clusterinfo.Info{Server: cp.Server, CA: slices.Concat(old.Cert, next.Cert)}, nil))
	w.run(renew)

	restart(tu.PKI{Serving: next, Signer: next, Clients: []tu.KeyPair{next}})
	w.admin(clusterinfo.Publish(clusterinfo.Info{Server: cp.Server, CA: next.Cert}, nil))
	// The agent is Ready on what the first renewal gave it, and a member that had missed that would be out.
	unchanged(w, w.run(deploy(member.Options{Namespace: namespace})))
	_, err := stale.Renew(w.Context(), join.RenewOptions{CA: next.Cert})
	tu.Fails(w, err, "does not accept that CA")
	w.run(renew)

	creds := w.read(namespace).Credentials
	tu.Equal(w, creds.CA, next.Cert)
	tu.Check(w, tu.Must(certutil.ParseCertsPEM(creds.Certificate))(w)[0].CheckSignatureFrom(tu.Must(certutil.ParseCertsPEM(next.Cert))(w)[0]))
}
