package main

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	k8stesting "k8s.io/client-go/testing"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

// inMemory returns a bare control plane in memory that $KUBECONFIG names.
func inMemory(t *testing.T, opts ...bootstraptest.Option) *bootstraptest.Server {
	s := bootstraptest.NewServer(opts...)
	t.Cleanup(s.Close)
	t.Setenv("KUBECONFIG", tu.File(t, "config", tu.Kubeconfig(t, s.Config())))
	return s
}

// invitable is inMemory after init with these flags.
func invitable(t *testing.T, flags string) *bootstraptest.Server {
	s := inMemory(t)
	call(t, 0, "init "+flags)
	return s
}

// squeezed returns a table with single spaces between its cells.
func squeezed(table string) string { return regexp.MustCompile(` +`).ReplaceAllString(table, " ") }

func TestAgent(t *testing.T) {
	cp := plane(t)
	tu.Contains(t, callWith(t, "b\r\n# c\r\na\r\n", 0, "agent add a --from-file -").stdout, "ClusterRole system:karmada:a:agent created", "ClusterRole system:karmada:b:agent created")
	cp.CreateCluster(t, "a")
	tu.Contains(t, call(t, 0, "agent remove a").stderr, "a watch that an agent has open")
	tu.Contains(t, squeezed(call(t, 0, "agent list").stdout), "a present removed Unknown none", "b absent complete none none none unknown unknown\n")
	cp.Delete(t, tu.Named("ClusterRole", "", "karmada-bootstrap:removed-agents"))
	tu.Contains(t, squeezed(call(t, 0, "agent list").stdout), "a present lacking: ", "and 5 more Unknown none")
	tu.Equal(t, len(decode[[]agentRow](t, call(t, 0, "agent list -o json").stdout)), 2)
}

func TestAgentsGoInTheRecordedNamespaceAndAnyCanBeRemoved(t *testing.T) {
	cp := plane(t)
	call(t, 0, "init --generator none --cluster-namespace members")
	tu.Contains(t, call(t, 0, "agent add a").stdout, "Role members/system:karmada:a:agent-secret created")
	for _, obj := range tu.AgentObjects(t, "a-impersonator") {
		if obj.GetName() != "karmada-cluster" {
			cp.Create(t, obj)
		}
	}
	tu.Contains(t, callWith(t, "a-impersonator", 0, "agent remove --from-file -").stdout, "6 deleted")
}

func TestAgentListTellsADeadMemberFromALiveOne(t *testing.T) {
	s := invitable(t, "--generator none")
	lines := strings.Split(call(t, 0, "invite dead waiting --ttl 10h").stdout, "\n")
	holder := rest.AnonymousClientConfig(s.Config())
	holder.BearerToken = tu.Flag(lines[0], "--token")
	csrs := tu.Client(t, holder).CertificatesV1().CertificateSigningRequests()
	tu.Must(csrs.Create(t.Context(), tu.NewCSR(t, rbac.AgentUser("dead")).CertificateSigningRequest, metav1.CreateOptions{}))(t)
	tu.Contains(t, call(t, 0, "approve").stdout, "approved: the agent of dead")
	tu.Contains(t, call(t, 0, "approve").stdout, "the certificate of dead expires on")
	addCluster(t, s, "dead", "Unknown")
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "dead"}, Spec: coordinationv1.LeaseSpec{RenewTime: &metav1.MicroTime{Time: time.Now().Add(-240 * time.Hour)}}}
	tu.Must(s.CoordinationV1().Leases("karmada-cluster").Create(t.Context(), lease, metav1.CreateOptions{}))(t)

	certificate := decode[[]agentRow](t, call(t, 0, "agent list -o json").stdout)[0].Certificate
	tu.Equal(t, squeezed(call(t, 0, "agent list").stdout), "NAME CLUSTER RIGHTS READY HEARTBEAT INVITATION CERT-EXPIRES CERT-ISSUER\n"+
		fmt.Sprintf("dead present complete Unknown 10d ago used %s (in 364d) %s (key %.8s)\n", certificate.NotAfter.Format(time.DateOnly), certificate.Issuer, certificate.IssuerKeyID)+
		"waiting absent unbound none none open for 9h unknown unknown\n")

	s.PrependReactor("list", "secrets", func(k8stesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewForbidden(corev1.Resource("secrets"), "", errors.New("no"))
	})
	got := call(t, 0, "agent list")
	tu.Contains(t, squeezed(got.stdout), "waiting absent unbound none none unknown unknown unknown\n")
	tu.Contains(t, got.stderr, "some columns are unknown: list secrets")
}

func addCluster(t *testing.T, s *bootstraptest.Server, name, ready string) {
	clusters := s.Dynamic().Resource(tu.Clusters)
	tu.Must(clusters.Create(t.Context(), tu.Unstructured(t, `{apiVersion: cluster.karmada.io/v1alpha1, kind: Cluster, metadata: {name: `+name+`}, spec: {syncMode: Pull}}`), metav1.CreateOptions{}))(t)
	tu.Must(clusters.Patch(t.Context(), name, types.MergePatchType, []byte(`{"status": {"conditions": [{"type": "Ready", "status": "`+ready+`"}]}}`), metav1.PatchOptions{}, "status"))(t)
}

func TestAgentRemoveAndPrune(t *testing.T) {
	s := invitable(t, "--generator none")
	call(t, 0, "invite alive gone left")
	addCluster(t, s, "alive", "True")
	addCluster(t, s, "gone", "Unknown")
	tu.Must(s.Dynamic().Resource(tu.Works).Namespace("karmada-es-gone").Create(t.Context(), tu.Unstructured(t, `{apiVersion: work.karmada.io/v1alpha1, kind: Work,
		metadata: {name: web}, spec: {workload: {manifests: [{kind: Deployment, metadata: {namespace: shop, name: web}}]}}}`), metav1.CreateOptions{}))(t)

	tu.Contains(t, call(t, 2, "agent remove gone --delete-workloads").stderr, "need --delete-cluster")
	tu.Contains(t, call(t, 1, "agent remove alive --delete-cluster").stderr, "still Ready", "member leave")
	tu.Contains(t, call(t, 1, "agent remove gone --delete-cluster").stderr, "Deployment shop/web", "--delete-workloads")
	tu.Contains(t, call(t, 0, "agent remove gone --delete-cluster --delete-workloads").stdout, "the open invitation of gone", "Cluster gone deleted")

	tu.Contains(t, call(t, 0, "agent prune").stdout, "nothing to do")
	tu.Check(t, s.CoreV1().Namespaces().Delete(t.Context(), "karmada-es-left", metav1.DeleteOptions{}))
	tu.Contains(t, call(t, 0, "agent prune").stdout, "ClusterRole system:karmada:left:agent deleted")
	tu.Equal(t, len(decode[[]agentRow](t, call(t, 0, "agent list -o json").stdout)), 2)
	tu.Contains(t, squeezed(call(t, 0, "agent list").stdout), "alive present", "gone absent removed")

	tu.Contains(t, call(t, 1, "agent remove alive typo").stderr, "cluster typo", "nothing was changed")
	tu.Equal(t, call(t, 0, "agent remove gone").stdout, "nothing to do\n")
	tu.Contains(t, call(t, 1, "agent add gone").stderr, "was removed", "invite NAME", "--restore")
	call(t, 0, "agent add left")
	call(t, 0, "agent add gone --restore")
	tu.Contains(t, squeezed(call(t, 0, "agent list").stdout), "gone absent complete", "left absent complete")

	call(t, 0, "invite never")
	tu.Contains(t, call(t, 0, "agent prune --all --dry-run").stdout, "Namespace karmada-es-never deleted", "ClusterRole system:karmada:never:agent deleted")
	got := call(t, 0, "agent prune --all").stdout
	tu.Contains(t, got, "the open invitation of never", "Namespace karmada-es-never deleted", "Namespace karmada-es-left deleted", "karmada-es-gone kept (it holds Works)")
	tu.Omits(t, got+call(t, 0, "agent list").stdout, "alive:agent", "es-alive", "never   ")
}
