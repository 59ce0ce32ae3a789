package rbac

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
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
	offline := workflow.Objects(AnonymousReadTask, readerObjects(noAnonymous != nil && *noAnonymous)...)
	// The objects are fixed, and valid.
	needs, _ := workflow.Permissions([]workflow.Task{offline})
	apply := func(ctx context.Context, step *workflow.Step) error {
		return choices.Follow(ctx, step, choices.Anonymous, choices.Flag(choices.NoAnonymousRead, noAnonymous), putReaders)
	}
	remove := func(ctx context.Context, step *workflow.Step) error {
		report, err := step.Remove(ctx, []workflow.Task{offline})
		// The choice stays with a binding that stays.
		if err != nil || report.Entries[0].Action == workflow.Kept {
			return err
		}
		return choices.Forget(ctx, step, choices.Anonymous)
	}
	return workflow.Func(AnonymousReadTask, apply).WithRemoval(remove).WithRender(offline.Objects).
		WithPermissions(slices.Concat(needs, choices.Permissions())...)
}

// readerObjects returns the role and then the binding.
func readerObjects(noAnonymous bool) []workflow.Object {
	const name = prefix + "bootstrap-signer-clusterinfo"
	read := rule("", "configmaps", "get")
	read.ResourceNames = []string{bootstrapapi.ConfigMapClusterInfo}
	if !noAnonymous {
		return grant(metav1.NamespacePublic, name, user("system:anonymous"), read)
	}
	// Agents read the CAs there when they renew.
	objs := grant(metav1.NamespacePublic, name, group(AgentGroup), read)
	choices.Stamp(objs[1], choices.Flag(choices.NoAnonymousRead, &noAnonymous))
	return objs
}

func putReaders(ctx context.Context, p *choices.Pass) error {
	noAnonymous, err := recordedFlag(p, choices.NoAnonymousRead)
	if err != nil {
		return err
	}
	objs := readerObjects(noAnonymous)
	if !p.Again {
		if _, err := p.Run(ctx, []workflow.Task{workflow.Objects(AnonymousReadTask, objs[0])}); err != nil {
			return err
		}
	}
	entry, err := p.Put(ctx, objs[1], func(live, _ workflow.Object) ([]string, error) { return nil, p.Witness(live) }, nil)
	if err != nil || !noAnonymous {
		return err
	}
	return takenOver(entry, "the choice of no anonymous read")
}

func recordedFlag(p *choices.Pass, key string) (bool, error) {
	on, err := strconv.ParseBool(p.Values[key])
	if err != nil {
		return false, fmt.Errorf("%s is damaged or from a later release: %s is %q; choose it again", choices.Ref, key, p.Values[key])
	}
	return on, nil
}
