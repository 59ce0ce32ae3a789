package rbac

import (
	"cmp"
	"context"

	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/roles"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// AutoApprove returns a task that, once run, has Karmada approve the agent CSRs of tokens in
// [tokens.Group]. Where [None] or [ControllerApprover] is recorded, it keeps Karmada from doing so.
//
// A run follows the record alone. If you render the task, pass the options that [Generator] was given.
func AutoApprove(generator ...GeneratorOptions) workflow.Task {
	apply := func(ctx context.Context, step *workflow.Step) error {
		return choices.Follow(ctx, step, choices.Generator, nil, putTokenApproval)
	}
	opts := cmp.Or(generator...)
	objs := tokenApproval(choices.Settings{Mode: string(opts.Mode), TokenApprover: string(opts.TokenApprover)}.KarmadaApproves())
	opts.stamped(objs[:len(objs)-1])
	return workflow.Func(AutoApproveTask, apply, workflow.Objects(AutoApproveTask, objs...)).WithRemoval(removeTokenApproval).WithPermissions(permissionsFor(tokenApproval(false)...)...)
}

// tokenApproval returns our role, unless Karmada approves, and then Karmada's role and its binding.
func tokenApproval(byKarmada bool) []workflow.Object {
	objs := approval("autoapprover", "agent-autoapprove-bootstrap", karmada.ApprovalSubresource, tokens.Group)
	if byKarmada {
		return objs
	}
	source, role := roles.Pinned("autoapprover", objs[0].GetName(), roles.NoRights())
	return []workflow.Object{source, role, objs[1]}
}

func putTokenApproval(ctx context.Context, p *choices.Pass) error {
	recorded, err := p.Settings()
	if err != nil {
		return err
	}
	objs := tokenApproval(recorded.KarmadaApproves())
	last := len(objs) - 1
	for _, role := range objs[:last] {
		entry, err := put(ctx, p, role, proceed)
		if !recorded.KarmadaApproves() {
			err = cmp.Or(err, takenOver("the choice of who approves plain tokens", entry))
		}
		if err != nil {
			return err
		}
	}
	_, err = p.Run(ctx, []workflow.Task{workflow.Objects(AutoApproveTask, objs[last])})
	return err
}

func removeTokenApproval(ctx context.Context, step *workflow.Step) error {
	objs := tokenApproval(false)
	source := workflow.Objects(AutoApproveTask, objs[0])
	report, err := step.Remove(ctx, []workflow.Task{workflow.Objects(AutoApproveTask, objs[1:]...)})
	if err != nil {
		return err
	}
	if role := report.Entries[1]; role.Action == workflow.Kept {
		return keep(ctx, step, "another installer's role depends on it", source)
	}
	_, err = step.Remove(ctx, []workflow.Task{source})
	return err
}

// CertificateRotation returns a task that, once run, has Karmada approve an agent's renewal of its
// own certificate. While any agent has rights, only a removal with [workflow.All] takes that away.
func CertificateRotation() workflow.Task {
	task := workflow.Objects(CertificateRotationTask, approval("selfautoapprover", "agent-autoapprove-certificate-rotation", karmada.RenewalSubresource, AgentGroup)...)
	return task.WithPermissions(listBindingsPermission).WithRemoval(func(ctx context.Context, step *workflow.Step) error {
		_, err := removeAfterAgents(ctx, step, task, "can no longer renew their certificates: each stops working when its certificate expires")
		return err
	})
}

// approval returns the role and the binding that have Karmada approve a group's CSRs.
func approval(role, binding, subresource, to string) []workflow.Object {
	role = prefix + "certificatesigningrequest:" + role
	return []workflow.Object{
		roles.ClusterRole(role, roles.Rule(certificatesv1.GroupName, "certificatesigningrequests/"+subresource, "create")),
		roles.ClusterBinding(prefix+binding, role, roles.Group(to)),
	}
}

var listBindingsPermission = workflow.Permission{Verb: "list", Group: rbacv1.GroupName, Resource: "clusterrolebindings"}

// anyAgent reports whether any agent has rights.
func anyAgent(ctx context.Context, client kubernetes.Interface) (bool, error) {
	found := false
	err := api.List(ctx, client, "", metav1.ListOptions{}, func(binding *rbacv1.ClusterRoleBinding) {
		_, row := roles.SplitName(binding.Name)
		found = found || row >= 0
	})
	return found, err
}

// removeAfterAgents removes a task that agents depend on, and reports whether all its objects are gone.
// While any agent has rights it keeps the objects, or with workflow.All warns of the harm.
func removeAfterAgents(ctx context.Context, step *workflow.Step, task workflow.Task, harm string) (gone bool, err error) {
	inUse, err := anyAgent(ctx, step.Client)
	if err != nil {
		return false, err
	}
	if inUse && !step.All {
		return false, keep(ctx, step, "agents still have their rights, and depend on it", task)
	}
	report, err := step.Remove(ctx, []workflow.Task{task})
	if inUse && report.Changed() {
		step.Warnf("agents keep their rights, but %s", harm)
	}
	return err == nil && report.Entries[0].Action != workflow.Kept, err
}
