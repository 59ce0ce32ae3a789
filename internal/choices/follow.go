package choices

import (
	"context"
	"errors"
	"fmt"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// maxPasses allows for many more lost races than the writers of one control plane cause.
const maxPasses = 16

var (
	// ErrSuperseded means that another run named something else before this one had finished.
	ErrSuperseded = errors.New("another run has chosen otherwise meanwhile")
	// ErrStale ends a pass that read something which has changed since. [Follow] then starts another.
	ErrStale = fmt.Errorf("%w, or is changing the same objects", ErrSuperseded)
)

// Pass is one try at bringing a subject's objects in line with the record.
type Pass struct {
	*workflow.Step

	subject Subject
	record  Record
	// checked is true once the pass has checked the record, as it does before a write.
	checked, warned bool
}

// Follow records what is named, and calls fn until one pass has run from start
// to end under the same choices. If two runs conflict, the later value wins. The
// earlier run applies that value, and fails with [ErrSuperseded].
func Follow(ctx context.Context, step *workflow.Step, s Subject, named Values, fn func(context.Context, *Pass) error) error {
	record, err := store(ctx, step, s, named)
	for pass := 1; err == nil; pass++ {
		p := &Pass{Step: step, subject: s, record: record}
		err = p.run(ctx, fn)
		if err == nil && !record.Holds(named) {
			return fmt.Errorf("%w, and its choice holds; see %s", ErrSuperseded, Ref)
		}
		if !errors.Is(err, ErrStale) || pass == maxPasses {
			break
		}
		record, err = refresh(ctx, step)
		if err == nil && record.stored == nil && p.record.Has(s) {
			// Going on would put the defaults in place, which nobody asked for.
			return fmt.Errorf("%w: it removed %s", ErrSuperseded, Ref)
		}
	}
	return err
}

// run checks the record before each update and delete, and again after those or a failure. A create
// needs no check, since a newer run leaves its own object in the way.
func (p *Pass) run(ctx context.Context, fn func(context.Context, *Pass) error) error {
	err := fn(apply.WithCheck(ctx, func() error { return p.Check(ctx) }), p)
	if err == nil && !p.checked {
		return nil
	}
	checkErr := p.Check(ctx)
	if err == nil || errors.Is(checkErr, ErrStale) {
		return checkErr
	}
	return err
}

// Check returns [ErrStale] if the choices are no longer those of this pass.
func (p *Pass) Check(ctx context.Context) error {
	if p.DryRun {
		return nil
	}
	p.checked = true
	now, err := Read(ctx, p.Client)
	// cluster-info carries a copy of the agent rules.
	staleRules := p.subject.name == Address.name && now.data[AgentRules] != p.record.data[AgentRules]
	if err == nil && (staleRules || !now.agrees(p.record, p.subject)) {
		return ErrStale
	}
	return err
}

// Settings returns the choices to follow, and an error if those of the pass's subject are damaged.
func (p *Pass) Settings() (Settings, error) { return p.record.Settings(p.subject) }

// Adopt records choices that an earlier format kept elsewhere, and has the pass follow them.
func (p *Pass) Adopt(ctx context.Context, values Values) error {
	edited, err := edit(ctx, p.Step, func(live Record) error {
		if !live.agrees(p.record, p.subject) {
			return ErrStale
		}
		live.choose(p.subject, values)
		return nil
	})
	if err == nil {
		p.record = edited
	}
	return err
}

// Put applies an object that follows the choices. rule is that of [workflow.ObjectWithRule].
func (p *Pass) Put(ctx context.Context, obj workflow.Object, rule func(live, next workflow.Object) ([]string, error), opts ...workflow.Option) (workflow.Entry, error) {
	task := workflow.ObjectWithRule(p.subject.name, obj, func(live, next workflow.Object) ([]string, error) {
		if err := p.checkStamp(live); err != nil {
			return nil, err
		}
		Stamp(next, p.subject, p.record.data)
		return rule(live, next)
	})
	report, err := p.Run(ctx, []workflow.Task{task}, opts...)
	if err != nil {
		return workflow.Entry{}, err
	}
	return report.Entries[0], nil
}
