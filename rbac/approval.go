package rbac

import (
	"cmp"
	"context"

	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// AutoApprove returns a task that, once run, has Karmada approve the agent CSRs of tokens in
// [tokens.Group]. Where [None] or [ControllerApprover] is recorded, it keeps Karmada from doing so.
func AutoApprove(as ...GeneratorOptions) workflow.Task {
	return append(as, GeneratorOptions{})[0].AutoApprove()
}

// AutoApprove is the function [AutoApprove], rendered as if o were recorded.
func (o GeneratorOptions) AutoApprove() workflow.Task {
	apply := func(ctx context.Context, step *workflow.Step) error {
		return choices.Follow(ctx, step, choices.Generator, nil, putTokenApproval)
	}
	render := func() ([]workflow.Object, error) {
		objs := tokenApproval(o.KarmadaApproves())
		o.stamped(objs[:len(objs)-1])
		return objs, nil
	}
	return workflow.Func(AutoApproveTask, apply).WithRemoval(removeTokenApproval).WithRender(render).WithPermissions(permissionsFor(tokenApproval(false)...)...)
}

// tokenApproval returns our role, unless Karmada approves, and then Karmada's role and its binding.
func tokenApproval(byKarmada bool) []workflow.Object {
	objs := approval("autoapprover", "agent-autoapprove-bootstrap", karmada.ApprovalSubresource, tokens.Group)
	if byKarmada {
		return objs
	}
	source, role := pinned("autoapprover", objs[0].GetName(), noRights())
	return []workflow.Object{source, role, objs[1]}
}

func putTokenApproval(ctx context.Context, p *choices.Pass) error {
	if err := choices.CheckGenerator(p.Values); err != nil {
		return err
	}
	recorded := GeneratorOptions{Mode: Mode(p.Values[choices.Mode]), TokenApprover: TokenApprover(p.Values[choices.TokenApprover])}
	objs := tokenApproval(recorded.KarmadaApproves())
	roles, binding := objs[:len(objs)-1], objs[len(objs)-1]
	for _, role := range roles {
		entry, err := put(ctx, p, role, proceed)
		if !recorded.KarmadaApproves() {
			err = cmp.Or(err, takenOver("the choice of who approves plain tokens", entry))
		}
		if err != nil {
			return err
		}
	}
	_, err := p.Run(ctx, []workflow.Task{workflow.Objects(AutoApproveTask, binding)})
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
	return task.WithPermissions(listAgentsPermission).WithRemoval(func(ctx context.Context, step *workflow.Step) error {
		_, err := removeAfterAgents(ctx, step, task, "can no longer renew their certificates: each stops working when its certificate expires")
		return err
	})
}

// approval returns the role and the binding that have Karmada approve a group's CSRs.
func approval(role, binding, subresource, to string) []workflow.Object {
	role = prefix + "certificatesigningrequest:" + role
	return []workflow.Object{
		clusterRole(role, rule(certificatesv1.GroupName, "certificatesigningrequests/"+subresource, "create")),
		clusterBinding(prefix+binding, role, group(to)),
	}
}

var listAgentsPermission = workflow.Permission{Verb: "list", Group: rbacv1.GroupName, Resource: "clusterrolebindings"}

// anyAgent reports whether any agent has rights.
func anyAgent(ctx context.Context, client kubernetes.Interface) (bool, error) {
	inv := newInventory()
	err := collect(ctx, inv, "ClusterRoleBinding", request.Once(client).RbacV1().ClusterRoleBindings().List)
	return len(inv.agents()) > 0, err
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
