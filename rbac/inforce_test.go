package rbac_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/audit"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/manifests"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func agentSubject(cluster string) rbacv1.Subject {
	return rbacv1.Subject{Kind: rbacv1.UserKind, Name: rbac.AgentUser(cluster)}
}

// withAuthorizer runs test on the two control planes that answer reviews.
func withAuthorizer(t *testing.T, test func(*testing.T, kubernetes.Interface)) {
	t.Run("in memory", func(t *testing.T) { test(t, bootstraptest.New()) })
	t.Run("real", func(t *testing.T) { test(t, tu.Shared(t).Client) })
}

func TestWaitInForceReviewsEveryKindOfTask(t *testing.T) {
	tu.Concurrent(t)
	t.Parallel()
	existing := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "existing"}, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"get"}}, {NonResourceURLs: []string{"/metrics"}, Verbs: []string{"get"}},
	}}
	bindsExisting := workflow.Objects("binding", &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "binding"}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "existing"}, Subjects: []rbacv1.Subject{agentSubject("a")},
	})
	fromYAML := manifests.Task("yaml", nil, tu.Must(manifests.Read("yaml", strings.NewReader(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: b},
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: existing}, subjects: [{kind: ServiceAccount, name: b}]}`)))(t), manifests.Options{Namespace: "default"})

	withAuthorizer(t, func(t *testing.T, client kubernetes.Interface) {
		_, err := rbac.NotInForce(t.Context(), client, bindsExisting)
		tu.Fails(t, err, `clusterroles "existing"`, "not found")
		run(t, client, workflow.Objects("role", existing))

		for _, c := range []struct {
			task   workflow.Task
			rights int
		}{{bindsExisting, 2}, {fromYAML, 1}, {generator(rbac.Confined), 10}} {
			tu.Equal(t, len(tu.Must(rbac.NotInForce(t.Context(), client, c.task))(t)), c.rights)
			if c.task.Name() == fromYAML.Name() {
				c.task = workflow.Objects("same", tu.Must(fromYAML.Objects())(t)...)
			}
			run(t, client, c.task, rbac.WaitInForce(time.Minute, c.task))
		}
		_, err = workflow.Run(t.Context(), client, []workflow.Task{rbac.WaitInForce(2*time.Second, rbac.PostCSRs())})
		if !errors.Is(err, rbac.ErrNotInForce) {
			t.Errorf("got the error %v, want ErrNotInForce", err)
		}
	})
}

func TestAuditFindsWhatIsBeyondTheMode(t *testing.T) {
	t.Parallel()
	withAuthorizer(t, func(t *testing.T, client kubernetes.Interface) {
		opts := rbac.GeneratorOptions{Mode: rbac.Confined}
		findings := func() string { return strings.Join(tu.Must(audit.Generator(t.Context(), client, opts))(t), "\n") }
		tu.Contains(t, findings(), "is missing", "is not in force")
		on := true
		run(t, client, rbac.Generator(opts), rbac.NoAnonymousRead(true), rbac.CertificateRotation(), rbac.RestrictAgents(rbac.RestrictOptions{On: &on}))
		tu.Equal(t, findings(), "")
		run(t, client, rbac.Grant("extra", rbacv1.Subject{Kind: rbacv1.GroupKind, Name: rbac.AgentGroup}, []workflow.Permission{{Verb: "get", Resource: "*/status"}}))
		tu.Contains(t, findings(), "ClusterRoleBinding extra gives the generator more")

		tasks := []workflow.Task{generator(""), rbac.AnonymousRead(), rbac.RestrictAgents(rbac.RestrictOptions{})}
		tu.Contains(t, tu.Must(workflow.Remove(t.Context(), client, tasks))(t).String(), "restrict-agents deleted", "karmada-bootstrap-generator deleted")
	})
}
