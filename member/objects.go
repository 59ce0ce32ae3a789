package member

import (
	"cmp"
	"errors"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Tasks returns the agent's objects, but for its Secret, as the tasks
// [NamespaceTask], [RBACTask] and [DeploymentTask]. They do nothing until they
// are run or rendered. ClusterName and Image are required, and ProxyURL has no
// effect, since it belongs in the Secret.
//
// They read neither the agent nor the control plane first, so they suit GitOps
// and an installer that has its own checks. Otherwise use [Deploy].
func Tasks(opts Options) []workflow.Task {
	problems := []error{opts.problems()}
	if opts.ClusterName == "" {
		problems = append(problems, errors.New("cluster name: missing"))
	}
	if opts.Image == "" {
		problems = append(problems, ErrNoImage)
	}
	if err := errors.Join(problems...); err != nil {
		return []workflow.Task{workflow.Invalid(DeploymentTask, err)}
	}
	opts.Namespace = cmp.Or(opts.Namespace, karmada.SystemNamespace)
	return opts.tasks("")
}

// tasks takes the fingerprint of the credentials, so that new ones restart the agent. It may be empty.
func (o Options) tasks(fingerprint string) []workflow.Task {
	return []workflow.Task{o.namespaceTask(), o.rbacTask(), o.deploymentTask(fingerprint)}
}

// systemLabels are what register puts on the objects that it makes.
func systemLabels() map[string]string { return map[string]string{karmada.SystemLabel: "true"} }

func (o Options) namespaceTask() workflow.Task {
	return workflow.Objects(NamespaceTask, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: o.Namespace}}).WithLabels(systemLabels())
}

// rbacTask gives the agent every right, since it applies whatever the control plane propagates.
func (o Options) rbacTask() workflow.Task {
	return workflow.Objects(RBACTask, clusterAdmin(karmada.AgentName, o.Namespace, karmada.AgentServiceAccount)...).WithLabels(systemLabels())
}

// clusterAdmin returns a ServiceAccount, and a ClusterRole and its binding that give it every right.
func clusterAdmin(role, namespace, account string) []workflow.Object {
	all := []string{"*"}
	return []workflow.Object{
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: account}},
		&rbacv1.ClusterRole{
			ObjectMeta: metav1.ObjectMeta{Name: role},
			Rules:      []rbacv1.PolicyRule{{APIGroups: all, Resources: all, Verbs: all}, {NonResourceURLs: all, Verbs: []string{"get"}}},
		},
		&rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: role},
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: account}},
		},
	}
}
