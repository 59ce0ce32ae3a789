package ocm_test

import (
	"io"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/manifests"
	"github.com/karmadabootstrap/karmada-bootstrap/ocm"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestMain(m *testing.M) { tu.Main(m) }

var managedClusters = schema.GroupVersionResource{Group: "cluster.open-cluster-management.io", Version: "v1", Resource: "managedclusters"}

func configFor(cp *tu.ControlPlane) ocm.Config {
	return ocm.Config{ClusterInfo: &clusterinfo.Options{Default: clusterinfo.Info{Server: cp.Server, CA: cp.CA.Cert}}}
}

func TestTheTokenMakesEveryRequestOfAJoiningAgent(t *testing.T) {
	hub, ctx := tu.Shared(t), t.Context()
	cfg := configFor(hub)
	tu.Contains(t, tu.Must(workflow.Run(ctx, hub.Client, ocm.Tasks(cfg)))(t).String(), "no ManagedCluster API")
	hub.InstallCRD(t, managedClusters, "ManagedCluster", "Cluster")
	again := tu.Must(workflow.Run(ctx, hub.Client, ocm.Tasks(cfg)))(t)
	tu.Omits(t, again.String(), "created", "updated", "warning")

	line := tu.Must(ocm.JoinCommand(ctx, hub.Client, cfg, ocm.JoinOptions{ClusterName: "spoke", Wait: time.Minute}))(t)
	token := tu.Flag(line, "--hub-token")
	tu.Equal(t, line, "clusteradm join --hub-token "+token+" --hub-apiserver "+hub.Server+" --cluster-name spoke")
	labelled := tu.Must(hub.Client.CoreV1().Secrets("kube-system").List(ctx, metav1.ListOptions{LabelSelector: "app=cluster-manager"}))(t).Items
	tu.Equal(t, len(labelled), 1)
	stored := tokens.FromSecret(&labelled[0])
	tu.Equal(t, stored.Token.Reveal(), token)
	tu.Equal(t, stored.Expired(time.Now().Add(tokens.DefaultTTL)), true)

	agent, clusters := tu.Client(t, hub.WithToken(token)), tu.Must(dynamic.NewForConfig(hub.WithToken(token)))(t).Resource(managedClusters)
	csrs, cached := agent.CertificatesV1().CertificateSigningRequests(), metav1.ListOptions{ResourceVersion: "0"}
	tu.Equal(t, tu.Must(clusterinfo.Read(ctx, agent))(t), cfg.ClusterInfo.Default)
	tu.Must(clusters.List(ctx, cached))(t)
	tu.Must(clusters.Watch(ctx, cached))(t).Stop()
	tu.Must(clusters.Create(ctx, tu.Unstructured(t, "{apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, metadata: {name: spoke}}"), metav1.CreateOptions{}))(t)
	tu.Must(clusters.Get(ctx, "spoke", metav1.GetOptions{}))(t)
	tu.Must(csrs.List(ctx, cached))(t)
	tu.Must(csrs.Watch(ctx, cached))(t).Stop()
	tu.Must(csrs.Create(ctx, tu.NewCSR(t, "system:open-cluster-management:spoke:agent").CertificateSigningRequest, metav1.CreateOptions{}))(t)
	_, err := agent.CoreV1().ConfigMaps("kube-system").Get(ctx, "extension-apiserver-authentication", metav1.GetOptions{})
	tu.Equal(t, apierrors.ReasonForError(err), metav1.StatusReasonForbidden)

	tu.Must(workflow.Remove(ctx, hub.Client, ocm.Tasks(cfg)))(t)
	tu.Equal(t, len(hub.Snapshot(t)), 1) // The CSR.
}

func TestWhatClusteradmSetUpIsLeftUnwritten(t *testing.T) {
	hub := tu.Shared(t)
	withExtension := strings.Replace(tu.AsKarmadactl, `    server:`, `    extensions: [{name: minikube, extension: {}}]\n    server:`, 1)
	hub.Create(t, tu.Patched(t, tu.BootstrapObjects(t, withExtension, "https://hub.example:6443", hub.CA.Cert)[0], "immutable: true"))
	hub.Create(t, tu.ParseObjects(t, `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "open-cluster-management:bootstrap"}
rules:
- {apiGroups: [""], resources: [configmaps], verbs: [get]}
- {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [get, list, watch, create]}
- {apiGroups: [cluster.open-cluster-management.io], resources: [managedclusters], verbs: [get, list, watch, create]}
- {apiGroups: [cluster.open-cluster-management.io], resources: [managedclustersets/join], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "open-cluster-management:bootstrap:managedcluster"}
roleRef: {kind: ClusterRole, name: "open-cluster-management:bootstrap"}
subjects: [{kind: Group, name: "system:bootstrappers:managedcluster"}]
---
apiVersion: v1
kind: Secret
metadata: {name: bootstrap-token-ocmhub, namespace: kube-system, labels: {app: cluster-manager}}
type: bootstrap.kubernetes.io/token
stringData: {token-id: ocmhub, token-secret: "0123456789abcdef", usage-bootstrap-authentication: "true", auth-extra-groups: "system:bootstrappers:managedcluster"}`)...)
	before := hub.Snapshot(t)

	tu.Contains(t, tu.Must(workflow.Run(t.Context(), hub.Client, ocm.Tasks(configFor(hub))))(t).String(), "in place of ocmhub")
	tu.Contains(t, tu.Must(ocm.JoinCommand(t.Context(), hub.Client, configFor(hub), ocm.JoinOptions{}))(t), "https://hub.example:6443 --cluster-name CLUSTER_NAME")
	tu.Must(workflow.Remove(t.Context(), hub.Client, ocm.Tasks(configFor(hub))))(t)
	tu.Equal(t, hub.Snapshot(t), before)
}

func TestTheWorkAgentGetsExactlyTheRightsThatManifestsNeed(t *testing.T) {
	spoke, ctx := tu.Shared(t), t.Context()
	spoke.Create(t, tu.ParseObjects(t, `
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: work},
 aggregationRule: {clusterRoleSelectors: [{matchLabels: {open-cluster-management.io/aggregate-to-work: "true"}}]}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: work}, roleRef: {kind: ClusterRole, name: work}, subjects: [{kind: User, name: work-agent}]}`)...)
	objects := tu.Must(manifests.Read("addon", strings.NewReader(`
{apiVersion: work.karmada.io/v1alpha1, kind: Work, metadata: {name: addon}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: addon}, rules: [{apiGroups: [""], resources: [nodes], verbs: [list]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: addon}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: addon}}`)))(t)
	config := spoke.As(t, "work-agent")
	agent, dynamicAgent := tu.Client(t, config), tu.Must(dynamic.NewForConfig(config))(t)
	// A work agent deletes without looking at what is in use.
	work := []workflow.Task{manifests.Task("work", dynamicAgent, objects, manifests.Options{Namespace: "default", Force: true})}
	_, err := workflow.Run(ctx, agent, work)
	tu.Equal(t, apierrors.ReasonForError(err), metav1.StatusReasonForbidden)

	objects[0].Object.SetNamespace("default")
	_, err = workflow.Render(io.Discard, []workflow.Task{ocm.WorkAgentRights("addon-rights", objects)})
	tu.Fails(t, err, "what the resource of a Work is")

	tu.Must(workflow.Run(ctx, spoke.Client, []workflow.Task{ocm.WorkAgentRights("addon-rights", objects)}))(t)
	tu.Eventually(t, func() error {
		_, err := workflow.Run(ctx, agent, work)
		return err
	})
	tu.Equal(t, strings.Count(tu.Must(workflow.Remove(ctx, agent, work))(t).String(), "deleted"), 3)
	_, list := dynamicAgent.Resource(tu.Works).Namespace("default").List(ctx, metav1.ListOptions{})
	tu.Equal(t, apierrors.ReasonForError(list), metav1.StatusReasonForbidden)
	tu.Equal(t, apierrors.ReasonForError(agent.RbacV1().ClusterRoles().Delete(ctx, "work", metav1.DeleteOptions{})), metav1.StatusReasonForbidden)
}

func TestAChosenAddressOutlastsAPlainRun(t *testing.T) {
	hub, ctx := bootstraptest.New(bootstraptest.NotKarmada), t.Context()
	chosen := clusterinfo.Info{Server: "https://hub.example", CA: tu.NewCA(t).Cert}
	tu.Must(workflow.Run(ctx, hub, ocm.Tasks(ocm.Config{Info: chosen})))(t)

	plain := ocm.Config{ClusterInfo: &clusterinfo.Options{Default: hub.Info}}
	tu.Equal(t, tu.Must(workflow.Run(ctx, hub, ocm.Tasks(plain)))(t).Changed(), false)
	tu.Contains(t, tu.Must(ocm.JoinCommand(ctx, hub, plain, ocm.JoinOptions{}))(t), "--hub-apiserver https://hub.example ")
	tu.Contains(t, tu.Must(workflow.Remove(ctx, hub, ocm.Tasks(plain)))(t).String(), "cluster-info deleted", "karmada-bootstrap-generator deleted")
}
