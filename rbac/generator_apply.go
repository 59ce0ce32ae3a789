package rbac

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/rules"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func (o GeneratorOptions) apply(ctx context.Context, step *workflow.Step) error {
	record, err := o.record(ctx, step)
	if err != nil {
		return err
	}
	values, named := record.Of(choices.Generator), o.values()
	// A record that makes no sense gives way to a named mode, and to nothing else.
	if o.Mode != "" && o.ClusterNamespace == "" && checkNamespace(values[choices.ClusterNamespace]) != nil {
		named[choices.ClusterNamespace] = DefaultClusterNamespace
	}
	recordedMode := Mode(values[choices.Mode])
	if o.Mode == Confined && recordedMode != Confined {
		if err := requirePolicies(ctx, step, "confined", "upgrade, or choose none"); err != nil {
			return err
		}
	}

	t := &transition{named: o}
	err = choices.Follow(ctx, step, choices.Generator, named, t.run)
	if errors.Is(err, choices.ErrNotRecorded) && apierrors.IsForbidden(err) && o.ClusterNamespace != "" && recordedMode == Wildcard && cmp.Or(o.Mode, Wildcard) == Wildcard {
		// A wildcard generator works in any namespace, so the run can go on.
		step.Warnf("later runs will not know the cluster namespace %s: %v", o.ClusterNamespace, err)
		delete(named, choices.ClusterNamespace)
		err = choices.Follow(ctx, step, choices.Generator, named, t.run)
	}
	if err = cmp.Or(err, t.damaged); err != nil {
		return err
	}
	if err := checkSafeNamespace(t.ClusterNamespace); err != nil {
		step.Warnf("the recorded %v", err)
	}
	_, err = step.Run(ctx, []workflow.Task{workflow.Objects(GeneratorTask, t.namespaces()...)})
	if apierrors.IsForbidden(err) {
		step.Warnf("cannot check the agents' namespaces: %v", err)
		return nil
	}
	return err
}

// record returns the record. Where that is silent and o is about to speak, it first
// gets back what the role shows, so that naming one choice does not reset the other.
func (o GeneratorOptions) record(ctx context.Context, step *workflow.Step) (choices.Record, error) {
	record, err := choices.Current(ctx, step, choices.Generator)
	namesDefaults := cmp.Or(o.Mode, Wildcard) == Wildcard && o.agent().namespace() == DefaultClusterNamespace && o.AgentRules.empty()
	if err != nil || !record.SilentOn(choices.Generator) || namesDefaults {
		return record, err
	}
	live, err := getGeneratorRole(ctx, step.Client)
	if err == nil {
		err = choices.Restore(ctx, step, choices.Generator, live)
	}
	if err == nil {
		record, err = choices.Current(ctx, step, choices.Generator)
	}
	// The first stored format has no stamp, but its rules give it away.
	if role, exists := live.(*rbacv1.ClusterRole); err == nil && exists && o.Mode == "" && record.SilentOn(choices.Generator) && rules.Equal(role.Rules, generatorRules(Confined)) {
		err = fmt.Errorf("the generator has the role of confined, and %s is missing; %w", choices.Ref, ErrModeUnknown)
	}
	return record, err
}
