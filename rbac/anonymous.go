package rbac

import (
	"cmp"
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/roles"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// AnonymousRead returns a task that, once run, lets anyone get cluster-info,
// unless the control plane has recorded otherwise; see [NoAnonymousRead].
func AnonymousRead() workflow.Task { return clusterInfoReaders(nil) }

// NoAnonymousRead is [AnonymousRead], and records the choice. If on, agents alone
// may read cluster-info: nothing is bound to system:anonymous, `karmadactl
// register` fails, and a member needs the CA itself to join.
func NoAnonymousRead(on bool) workflow.Task { return clusterInfoReaders(&on) }

func clusterInfoReaders(noAnonymous *bool) workflow.Task {
	named, objs := choices.Flag(choices.NoAnonymousRead, noAnonymous), readerObjects(noAnonymous != nil && *noAnonymous)
	choices.Stamp(objs[1], choices.Anonymous, named)
	offline := workflow.Objects(AnonymousReadTask, objs...)
	apply := func(ctx context.Context, step *workflow.Step) error {
		return choices.Follow(ctx, step, choices.Anonymous, named, putReaders)
	}
	remove := func(ctx context.Context, step *workflow.Step) error {
		report, err := step.Remove(ctx, []workflow.Task{offline})
		// The choice stays with a binding that stays.
		if err != nil || report.Entries[0].Action == workflow.Kept {
			return err
		}
		return choices.Forget(ctx, step, choices.Anonymous)
	}
	return workflow.Func(AnonymousReadTask, apply, declareChoices(named), offline).WithRemoval(remove).WithPermissions(permissionsFor(objs...)...)
}

// readerObjects returns the role and then the binding.
func readerObjects(noAnonymous bool) []workflow.Object {
	const name = prefix + "bootstrap-signer-clusterinfo"
	read := rules.One("get", "", "configmaps", bootstrapapi.ConfigMapClusterInfo)
	if !noAnonymous {
		return roles.Grant(metav1.NamespacePublic, name, roles.User("system:anonymous"), read)
	}
	// Agents read the CAs there when they renew.
	return roles.Grant(metav1.NamespacePublic, name, roles.Group(AgentGroup), read)
}

func putReaders(ctx context.Context, p *choices.Pass) error {
	recorded, err := p.Settings()
	if err != nil {
		return err
	}
	objs := readerObjects(recorded.NoAnonymousRead)
	if _, err := p.Run(ctx, []workflow.Task{workflow.Objects(AnonymousReadTask, objs[0])}); err != nil {
		return err
	}
	entry, err := put(ctx, p, objs[1], proceed)
	if !recorded.NoAnonymousRead {
		return err
	}
	return cmp.Or(err, takenOver("the choice of no anonymous read", entry))
}
