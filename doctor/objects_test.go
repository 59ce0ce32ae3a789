package doctor_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

var (
	clusterInfo = tu.Named("ConfigMap", "kube-public", "cluster-info")
	record      = tu.Named("ConfigMap", "kube-system", "karmada-bootstrap-generator")
)

func TestEachObjectMissingOrDrifted(t *testing.T) {
	p := confinedPlane(t)
	p.StartApprover(t)
	objs := slices.DeleteFunc(tu.BootstrapObjects(t, tu.AsChart, "", nil), func(obj *unstructured.Unstructured) bool { return obj.GetKind() == "ConfigMap" })
	// Without this, kube-controller-manager would repair the generator's role.
	p.Patch(t, tu.Named("ClusterRole", "", "system:karmada:agent-rbac-generator"), "aggregationRule: null")
	for _, obj := range objs {
		p.Patch(t, obj, map[bool]string{true: "rules: []", false: "subjects: []"}[strings.HasSuffix(obj.GetKind(), "Role")])
	}
	drifted := p.doctor(p.asAdmin())
	p.Delete(t, objs...)
	p.settle()
	missing := p.doctor(p.asAdmin())
	for _, obj := range objs {
		drifted.has("objects", doctor.Fail, obj.GetKind()+" ", obj.GetName()+" has drifted", "karmada-bootstrap init")
		missing.has("objects", doctor.Fail, obj.GetKind()+" ", obj.GetName()+" is missing")
	}
	missing.has("permissions", doctor.Fail, "Group "+tokens.Group+" may not ", "create certificatesigningrequests (API group certificates.k8s.io)").
		has("anonymous", doctor.Fail, "system:anonymous may not get")
	p.doctor(p.probing(brief)).has("probe", doctor.Fail, "a new token may not create")
	member := p.asMember()
	p.doctor(member).has("anonymous", doctor.Fail, "never prepared", "--no-anonymous-read")
	member.CA = p.info.CA
	p.doctor(member).has("token", doctor.Fail, "may not create certificatesigningrequests (API")

	p.Delete(t, clusterInfo)
	p.doctor(p.asAdmin()).has("cluster-info", doctor.Fail, "is missing")
	p.ensure(bootstrap.Config{})
	p.run(clusterinfo.WaitForSignature(p.token, time.Minute))
	p.cured()

	p.Create(t, tu.LegacyObjects(t)...)
	p.doctor(p.asAdmin()).has("leftovers", doctor.Warn, "1.11", "ClusterRoleBinding karmada:agent-bootstrap", "Role kube-public/karmada:bootstrap-signer-clusterinfo")
}

func TestHalfStates(t *testing.T) {
	p := quickPlane(t)
	repaired := func(phrases ...string) {
		t.Helper()
		p.doctor(p.asAdmin()).has("objects", doctor.Fail, append(phrases, "karmada-bootstrap init")...)
		p.ensure(bootstrap.Config{})
		p.run(clusterinfo.WaitForSignature(p.token, time.Minute))
		p.doctor(p.asAdmin()).clean()
	}

	restriction := tu.Named("ValidatingAdmissionPolicy", "", "karmada-bootstrap-restrict-agents")
	p.Patch(t, restriction, "spec: {failurePolicy: Ignore}")
	repaired(restriction.GetName() + " has drifted")
	p.Delete(t, restriction)
	repaired(restriction.GetName() + " is missing")

	// A run that was to leave confined has died after recording its choice.
	for _, mode := range []string{"wildcard", "none"} {
		p.ensure(bootstrap.Config{Generator: rbac.Confined})
		p.Patch(t, record, "data: {generator: "+mode+"}")
		repaired("ClusterRole system:karmada:agent-rbac-generator has drifted")
	}
	p.Patch(t, record, `data: {restrictAgents: "false"}`)
	repaired("ValidatingAdmissionPolicy", "is left over")

	// Karmada's chart puts its own back.
	p.publish(tu.NewBalancer(t, p.Server).URL, p.info.CA)
	p.Patch(t, clusterInfo, string(tu.Must(tu.BootstrapObjects(t, tu.AsChart, p.Server, p.info.CA)[0].MarshalJSON())(t)))
	repaired("cluster-info has drifted")
}

func TestNoAnonymousRead(t *testing.T) {
	p := newPlane(t)
	p.approveInvitations()
	p.StartApprover(t)
	p.ensure(bootstrap.Config{NoAnonymousRead: &yes})
	command := p.invite(invite.Options{Cluster: "a"})
	p.doctor(p.probing(ample)).clean().has("anonymous", doctor.OK, "as chosen")
	p.doctor(doctor.Options{Endpoint: p.Server, Token: command.Token, CA: command.Info.CA, Timeout: ample}).clean()

	p.Patch(t, tu.Named("RoleBinding", "kube-public", "system:karmada:bootstrap-signer-clusterinfo"), "subjects: [{kind: User, name: 'system:anonymous'}]")
	p.settle()
	p.doctor(p.asAdmin()).has("anonymous", doctor.Fail, "anyone may read").has("objects", doctor.Fail, "bootstrap-signer-clusterinfo")
	p.ensure(bootstrap.Config{})
	p.doctor(p.asAdmin()).clean()
	p.joins(command)
}

func TestGrantsWiderThanTheMode(t *testing.T) {
	p := confinedPlane(t)
	p.ensure(bootstrap.Config{Generator: rbac.None, Agents: []string{"a"}})
	p.Create(t, tu.Unstructured(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: own},
roleRef: {kind: ClusterRole, name: "system:karmada:a:agent"}, subjects: [{kind: Group, name: "system:karmada:agents"}]}`))
	p.doctor(p.asAdmin()).has("generator", doctor.Fail, "more than mode none")
	p.Patch(t, tu.Named("ClusterRole", "", "system:karmada:a:agent"), `rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}]`)
	p.doctor(p.asAdmin()).has("agents", doctor.Fail, "too wide", "system:karmada:a:agent")
	p.Patch(t, record, "data: {generator: confined, clusterNamespace: members}")
	p.doctor(p.asAdmin()).has("generator", doctor.Fail, "is not in force")
	p.Patch(t, record, "data: {generator: open}")
	p.doctor(p.asAdmin()).has("generator", doctor.Fail, "--generator MODE")
	p.Patch(t, record, "data: {generator: none, clusterNamespace: kube-system}")
	p.doctor(p.asAdmin()).has("generator", doctor.Fail, "kube-system", "--cluster-namespace karmada-cluster")
}

func TestClusterInfo(t *testing.T) {
	p := quickPlane(t)
	p.Patch(t, clusterInfo, `data: {kubeconfig: "{{"}`)
	p.doctor(doctor.Options{Admin: p.admin, Timeout: brief}).has("cluster-info", doctor.Fail, "malformed")
	p.Patch(t, clusterInfo, "data: {kubeconfig: "+strconv.Quote(string(tu.Kubeconfig(t, p.withToken(p.token))))+"}")
	p.doctor(p.asMember()).has("cluster-info", doctor.Fail, "holds credentials", "replace those credentials")

	expired, ending := tu.NewCAUntil(t, time.Now().Add(-time.Hour)).Cert, tu.NewCAUntil(t, time.Now().AddDate(0, 0, 29)).Cert
	p.publish(p.Server, expired, ending, p.info.CA)
	p.doctor(p.asAdmin()).has("cluster-info", doctor.Warn, "expired").has("cluster-info", doctor.Warn, "expires in 28d", "member renew")
	p.publish(p.Server, expired)
	p.doctor(p.asAdmin()).has("cluster-info", doctor.Fail, "expired")

	retired := tu.NewCA(t).Cert
	p.publish(p.Server, retired)
	p.doctor(p.asAdmin()).has("endpoint", doctor.Fail, "the CA does not verify the server", "--ca-file")
	member := p.asMember()
	p.doctor(member).has("token", doctor.Unknown, "does not verify")
	member.Pins = tu.Must(p.info.Pins())(t)
	p.doctor(member).has("cluster-info", doctor.Fail, "no pin matches")

	p.publish(p.Server, retired, p.info.CA)
	member.Pins = tu.Must(clusterinfo.Info{CA: retired}.Pins())(t)
	p.doctor(member).has("endpoint", doctor.Fail, "did not sign")
	member.Pins, member.CA = nil, retired
	p.doctor(member).has("endpoint", doctor.Fail, "the given CA")
}

func TestWorkloads(t *testing.T) {
	p := inMemory(t)
	p.run(workflow.Objects("pod", &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "a"},
		Spec: corev1.PodSpec{
			ImagePullSecrets: []corev1.LocalObjectReference{{Name: "registry"}},
			Volumes:          []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "mounted"}}}},
		},
	}))
	answer{tu.Must(doctor.Workloads(t.Context(), p.Client, "default"))(t), t}.
		has("workloads", doctor.Fail, "could not restart", "default/mounted").has("workloads", doctor.Warn, "default/registry")
	answer{tu.Must(doctor.Workloads(t.Context(), p.Client, "mistyped"))(t), t}.has("workloads", doctor.Fail, "cannot read the namespace")
}
