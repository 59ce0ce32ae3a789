package rbac_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/audit"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const generatorRole = "system:karmada:agent-rbac-generator"

func generator(mode rbac.Mode) workflow.Task {
	return rbac.Generator(rbac.GeneratorOptions{Mode: mode})
}

// confined returns a control plane on which nothing was named, and the generator's config on it.
func confined(t *testing.T) (*tu.ControlPlane, *rest.Config) {
	cp := tu.Shared(t)
	run(t, cp.Client, generator(""), rbac.WaitInForce(time.Minute, generator("")))
	return cp, cp.As(t, tu.Generator, rbac.AgentGroup)
}

func TestTheConfinedGeneratorCreatesAnAgentsObjectsAndNothingElse(t *testing.T) {
	tu.Versioned(t)
	t.Parallel()
	cp, config := confined(t)
	client := tu.Must(dynamic.NewForConfig(config))(t)
	for _, obj := range tu.AgentObjects(t, "good") {
		tu.Check(t, tu.Create(t, client, obj))
	}

	// Each case is one of agent good's objects with one thing changed. Admission
	// comes before AlreadyExists, so only the policy can refuse it.
	const clusterRole, clusterBinding, clusterNamespace, secretRole, workNamespace, workRole, secretBinding, workBinding = 0, 1, 2, 3, 4, 5, 6, 7
	for name, c := range map[string]struct {
		object        int
		patch, reason string
	}{
		"any namespace":           {workNamespace, `metadata: {name: everywhere}`, "valid cluster name"},
		"an unlabelled namespace": {clusterNamespace, `metadata: {labels: null}`, "must have the label"},
		"a namespace's label":     {workNamespace, `metadata: {labels: {pod-security.kubernetes.io/enforce: privileged}}`, "no label but"},
		"a namespace's finalizer": {workNamespace, `spec: {finalizers: [example.com/hold]}`, "no finalizer of their own"},
		"a binding's finalizer":   {clusterBinding, `metadata: {finalizers: [example.com/hold]}`, "no finalizer"},
		"an owner":                {workRole, `metadata: {ownerReferences: [{apiVersion: v1, kind: Namespace, name: a, uid: b}]}`, "owner"},
		"autoupdate":              {clusterRole, `metadata: {annotations: {rbac.authorization.kubernetes.io/autoupdate: "false"}}`, "annotation"},
		"aggregate-to-admin":      {clusterRole, `metadata: {labels: {rbac.authorization.k8s.io/aggregate-to-admin: "true"}}`, "no label but"},
		"aggregation":             {clusterRole, `aggregationRule: {clusterRoleSelectors: [{}]}`, "standard rules"},
		"an empty role":           {clusterRole, `rules: null`, "standard rules"},
		"a wildcard":              {workRole, `rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}]`, "standard rules"},
		"part of a role":          {secretRole, `rules: [{apiGroups: [""], resources: [secrets], verbs: [create]}]`, "standard rules"},
		"every Secret":            {secretRole, `rules: [{apiGroups: [""], resources: [secrets], verbs: [create]}, {apiGroups: [""], resources: [secrets], verbs: [get, patch]}]`, "standard rules"},
		"another's Secrets":       {secretRole, `metadata: {name: "system:karmada:other:agent-secret"}`, "standard rules"},
		"a role in kube-system":   {secretRole, `metadata: {namespace: kube-system}`, "standard names"},
		"a Role as a ClusterRole": {secretRole, `{kind: ClusterRole, metadata: {namespace: null}}`, "standard names"},
		"another role's name":     {clusterRole, `metadata: {name: "x:y:good:agent"}`, "standard names"},
		"a generated name":        {workNamespace, `metadata: {name: null, generateName: karmada-es-}`, "generateName"},
		"cluster-admin":           {clusterBinding, `roleRef: {name: cluster-admin}`, "same name"},
		"a ClusterRole by name":   {workBinding, `roleRef: {kind: ClusterRole}`, "same name"},
		"a binding elsewhere":     {workBinding, `metadata: {namespace: karmada-cluster}`, "standard names"},
		"another subject":         {secretBinding, `subjects: [{kind: User, name: "` + tu.Generator + `"}]`, "that agent alone"},
		"a group":                 {secretBinding, `subjects: [{kind: Group, name: "system:karmada:agent:good"}]`, "that agent alone"},
		"a second subject":        {secretBinding, `subjects: [{kind: User, name: "system:karmada:agent:good"}, {kind: User, name: x}]`, "that agent alone"},
		"no subject":              {clusterBinding, `subjects: null`, "that agent alone"},
	} {
		t.Run(name, func(t *testing.T) {
			err := tu.Create(t, client, tu.Patched(t, tu.AgentObjects(t, "good")[c.object], c.patch))
			tu.Fails(t, err, "karmada-bootstrap-confine-generator", c.reason)
			tu.Equal(t, apierrors.ReasonForError(err), metav1.StatusReasonForbidden)
		})
	}
	for _, name := range []string{"rbac-generator", "good-impersonator", "Good", "a.b", "", strings.Repeat("a", 49)} {
		tu.Fails(t, tu.Create(t, client, tu.AgentObjects(t, name)[clusterBinding]), "valid cluster name")
	}

	typed, ctx := tu.Client(t, config), t.Context()
	_, readSecrets := typed.CoreV1().Secrets("kube-system").List(ctx, metav1.ListOptions{})
	_, readMembersSecret := typed.CoreV1().Secrets("karmada-cluster").Get(ctx, "good", metav1.GetOptions{})
	role := tu.Must(cp.Client.RbacV1().ClusterRoles().Get(ctx, "system:karmada:good:agent", metav1.GetOptions{}))(t)
	_, update := typed.RbacV1().ClusterRoles().Update(ctx, role, metav1.UpdateOptions{})
	for _, err := range []error{readSecrets, readMembersSecret, update, typed.RbacV1().ClusterRoles().Delete(ctx, role.Name, metav1.DeleteOptions{})} {
		tu.Equal(t, apierrors.ReasonForError(err), metav1.StatusReasonForbidden)
	}

	// The policies leave everyone else alone, whatever their requests lack.
	tu.Must(cp.Client.RbacV1().ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{GenerateName: "any-"}}, metav1.CreateOptions{}))(t)
	tu.Check(t, cp.Client.RbacV1().Roles("karmada-es-good").DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
}

// kube-apiserver can crash when it evaluates a policy that has variables: see newPolicy.
func TestNoPolicyHasVariablesAndAnEarlierReleasesAreDropped(t *testing.T) {
	t.Parallel()
	client := fake.NewClientset()
	policies := client.AdmissionregistrationV1().ValidatingAdmissionPolicies()
	for range 2 {
		run(t, client, generator(""), rbac.RestrictAgents(rbac.RestrictOptions{}))
		stored := tu.Must(policies.List(t.Context(), metav1.ListOptions{}))(t).Items
		tu.Equal(t, len(stored), 2)
		for _, policy := range stored {
			tu.Equal(t, policy.Spec.Variables, nil)
			policy.Spec.Variables = []admissionv1.Variable{{Name: "name", Expression: "object.metadata.name"}}
			tu.Must(policies.Update(t.Context(), &policy, metav1.UpdateOptions{}))(t)
		}
	}
}

func TestWhateverWidensTheConfinedRoleIsTakenAwayAgain(t *testing.T) {
	t.Parallel()
	cp, _ := confined(t)
	for _, patch := range []string{
		`rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}]`,
		`rules: [{apiGroups: [""], resources: [namespaces], verbs: [create, delete]}]`,
		`rules: [{nonResourceURLs: ["*"], verbs: [get]}]`,
		`rules: null`,
	} {
		want := cp.Snapshot(t)
		cp.Patch(t, tu.Named("ClusterRole", "", generatorRole), patch)
		tu.Eventually(t, func() error {
			if diff := cmp.Diff(want, cp.Snapshot(t)); diff != "" {
				return errors.New(diff)
			}
			return nil
		})
	}

	// `karmadactl init` replaces the whole role, and only a run mends that.
	cp.Delete(t, tu.Named("ClusterRole", "", generatorRole))
	cp.Create(t, tu.BootstrapObjects(t, tu.AsKarmadactl, "", nil)[8])
	tu.Contains(t, run(t, cp.Client, generator("")).String(), "- allow * on *.*", "warning: the generator had every right")
	tu.Equal(t, holding(t, cp), rbac.Confined)
}

func TestAuditFindsWhatWidensTheGenerator(t *testing.T) {
	t.Parallel()
	cp, _ := confined(t)
	run(t, cp.Client, rbac.CertificateRotation(), rbac.AnonymousRead())
	findings := func() string {
		return strings.Join(tu.Must(audit.Generator(t.Context(), cp.Client, tu.Must(audit.Recorded(t.Context(), cp.Client))(t)))(t), "\n")
	}
	tu.Equal(t, findings(), "")
	for _, subject := range []rbacv1.Subject{{Kind: "User", Name: tu.Generator}, {Kind: "Group", Name: rbac.AgentGroup}, {Kind: "Group", Name: "system:authenticated"}} {
		extra := rbac.Grant("extra", subject, []workflow.Permission{{Verb: "get", Resource: "secrets", Namespace: "kube-system"}})
		run(t, cp.Client, extra)
		tu.Equal(t, findings(), "RoleBinding kube-system/extra gives the generator more than mode confined: get on secrets")
	}
	cp.Patch(t, tu.Named("ValidatingAdmissionPolicyBinding", "", "karmada-bootstrap-confine-generator"), "spec: {validationActions: [Audit]}")
	tu.Contains(t, findings(), "ValidatingAdmissionPolicyBinding karmada-bootstrap-confine-generator was changed")
	tu.Eventually(t, func() error {
		if !strings.Contains(findings(), "karmada-bootstrap-confine-generator is not in force") {
			return errors.New("still in force")
		}
		return nil
	})
}
