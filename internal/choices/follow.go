package choices

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// maxPasses allows for many more lost races than the writers of one control plane cause.
const maxPasses = 16

var (
	// ErrStale ends a pass that has acted on something which has changed since. [Follow] then starts another.
	ErrStale = errors.New("another run is changing the same objects")
	// ErrSuperseded means that another run named something else before this one had finished.
	ErrSuperseded = errors.New("another run has chosen otherwise meanwhile")
	// ErrNotRecorded wraps the failure to write the record. No other object was written.
	ErrNotRecorded = errors.New("cannot record the choice")
)

// Pass is one try at bringing a subject's objects in line with the record.
type Pass struct {
	*workflow.Step
	// Values are the choices to follow, and Revision counts their changes.
	Values   Values
	Revision int
	// Previous are the choices that this run replaced, or nil.
	Previous Values
	// Recorded is true if the control plane has a record, of any subject.
	Recorded bool
	// Again is true from the second pass on. An earlier one may have left objects behind.
	Again bool

	subject  Subject
	record   Record
	wrote    bool
	reported map[workflow.Ref]bool
}

// Follow records what is named, and calls apply until one pass has run from start
// to end under the same choices. If those are no longer the named ones, it has
// carried out the newer choice, and fails with [ErrSuperseded].
func Follow(ctx context.Context, step *workflow.Step, s Subject, named Values, apply func(context.Context, *Pass) error) error {
	p := &Pass{Step: step, subject: s, reported: map[workflow.Ref]bool{}}
	var err error
	if p.record, err = Current(ctx, step, s); err != nil {
		return err
	}
	if !p.record.holds(s, named) {
		if err := p.choose(ctx, named, func(live Record) bool { return !live.holds(s, named) }); err != nil {
			return err
		}
	}
	for range maxPasses {
		p.Values, p.Revision, p.Recorded, p.wrote = p.record.Of(s), p.record.revision(s), p.record.Exists(), false
		err = apply(ctx, p)
		// A write or a failure may be due to a choice that is no longer current.
		if (err != nil || p.wrote) && !errors.Is(err, ErrStale) {
			if checked := p.Check(ctx); errors.Is(checked, ErrStale) || err == nil {
				err = checked
			}
		}

		var lost lostError
		switch {
		case errors.As(err, &lost):
			err = p.restore(ctx, lost.values, named)
		case errors.Is(err, ErrStale):
			err = p.reread(ctx)
		case err == nil && !p.record.holds(s, named):
			return fmt.Errorf("%w, and its choice holds; see %s", ErrSuperseded, Ref)
		default:
			return err
		}
		if p.Again = true; err != nil {
			return err
		}
	}
	return fmt.Errorf("%w, still after %d tries; run again", ErrStale, maxPasses)
}

func (p *Pass) choose(ctx context.Context, values Values, needed func(live Record) bool) error {
	before, after, err := edit(ctx, p.Step, p.record, func(live Record) Values {
		if !needed(live) {
			return live.data()
		}
		return live.with(p.subject, values)
	})
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNotRecorded, err)
	}
	p.record, p.Previous = after, before.Of(p.subject)
	return nil
}

func (p *Pass) reread(ctx context.Context) (err error) {
	if p.DryRun {
		return nil
	}
	chosen := !p.record.SilentOn(p.subject)
	if p.record, err = refresh(ctx, p.Step, p.subject); err == nil && chosen && !p.record.Exists() {
		// Going on would put the default in place, which nobody asked for.
		return fmt.Errorf("%w: it removed %s", ErrSuperseded, Ref)
	}
	return err
}

// Restore records the choices of live's stamp if the record has lost them. A run
// that names only some of a subject's choices calls it first, or the rest would
// be recorded as defaults.
func Restore(ctx context.Context, step *workflow.Step, s Subject, live workflow.Object) error {
	record, err := Current(ctx, step, s)
	p := &Pass{Step: step, subject: s, record: record}
	if lost := (lostError{}); err == nil && errors.As(p.Witness(live), &lost) {
		return p.restore(ctx, lost.values, nil)
	}
	return err
}

// restore records again what an object's stamp says was chosen.
func (p *Pass) restore(ctx context.Context, stamped, named Values) error {
	values := maps.Clone(stamped)
	maps.Copy(values, named)
	if err := p.choose(ctx, values, func(live Record) bool { return live.SilentOn(p.subject) }); err != nil {
		return err
	}
	p.Previous = stamped
	p.Warnf("%s had lost the choice %s, which its objects still show", Ref, stamp(stamped))
	return nil
}

// Check returns [ErrStale] if the choices are no longer those of this pass.
func (p *Pass) Check(ctx context.Context) error {
	if p.DryRun || p.record.unreadable {
		return nil
	}
	now, err := Read(ctx, p.Client)
	// cluster-info carries a copy of the agent rules.
	staleRules := p.subject.name == Address.name && now.Of(Generator)[AgentRules] != p.record.Of(Generator)[AgentRules]
	if err == nil && (staleRules || !now.agrees(p.record, p.subject)) {
		return ErrStale
	}
	return err
}
