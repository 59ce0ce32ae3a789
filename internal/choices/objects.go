package choices

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Rule is that of [workflow.ObjectWithRule]. live is nil if there is no object.
type Rule func(live, next workflow.Object) (diff []string, err error)

// Seen is an object as a pass found it.
type Seen struct {
	// Live is nil if there is no object. Next is what would be stored.
	Live, Next workflow.Object
	// Entry is what putting the object would do.
	Entry workflow.Entry
}

// Is reports whether live, which may be nil, is still the object that was seen.
func (s Seen) Is(live workflow.Object) bool {
	if s.Live == nil || live == nil {
		return s.Live == nil && live == nil
	}
	return s.Live.GetResourceVersion() == live.GetResourceVersion()
}

// Look reads an object and works out what [Pass.Put] would do. rule may be nil.
func (p *Pass) Look(ctx context.Context, obj workflow.Object, rule Rule) (Seen, error) {
	var seen Seen
	report, err := p.Preview(ctx, p.task(obj, rule, func(live, next workflow.Object) error {
		seen.Live, seen.Next = live, next
		return nil
	}))
	if err == nil {
		seen.Entry = report.Entries[0]
	}
	return seen, err
}

// Put applies an object that follows the choices. Given seen, it writes only if
// the object is still that one, and makes no request if that was right already.
func (p *Pass) Put(ctx context.Context, obj workflow.Object, rule Rule, seen *Seen) (workflow.Entry, error) {
	if seen != nil && !seen.Entry.Changed() {
		p.report(seen.Entry)
		return seen.Entry, nil
	}
	task := p.task(obj, rule, func(live, next workflow.Object) error {
		switch {
		case live != nil && equality.Semantic.DeepEqual(live, next):
			return nil
		case seen != nil && !p.DryRun && !seen.Is(live):
			return ErrStale
		case live == nil && !p.Recorded:
			// A first run saves the check: a newer choice leaves an object in the way of this create.
			return nil
		}
		p.wrote = true
		return p.Check(ctx)
	})
	var opts []workflow.Option
	// Undoing a run must not take a policy from under a role that stays.
	if !p.record.SilentOn(p.subject) {
		opts = append(opts, workflow.Track(nil))
	}
	report, err := p.Run(ctx, task, opts...)
	if len(report.Entries) == 0 {
		return workflow.Entry{}, err
	}
	p.reported[report.Entries[0].Ref] = true
	return report.Entries[0], err
}

// report gives an object that was left alone one line, however many passes saw it.
func (p *Pass) report(e workflow.Entry) {
	if !p.reported[e.Ref] {
		p.reported[e.Ref] = true
		p.Record(e)
	}
}

func (p *Pass) task(obj workflow.Object, rule Rule, last func(live, next workflow.Object) error) []workflow.Task {
	return []workflow.Task{workflow.ObjectWithRule(p.subject.name, obj, func(live, next workflow.Object) (diff []string, err error) {
		p.restamp(next)
		if rule != nil {
			if diff, err = rule(live, next); err != nil {
				return nil, err
			}
		}
		return diff, last(live, next)
	})}
}

// Deleter is the part of a typed client that [Pass.Delete] uses.
type Deleter interface {
	Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error
}

// Delete deletes an object that the pass has read, whoever made it, unless it or
// the choices have changed since.
func (p *Pass) Delete(ctx context.Context, client Deleter, ref workflow.Ref, live workflow.Object) error {
	if err := p.Check(ctx); err != nil {
		return err
	}
	p.wrote, p.reported[ref] = true, true
	return deleteAsRead(ctx, p.Step, client, ref, live)
}

func deleteAsRead(ctx context.Context, step *workflow.Step, client Deleter, ref workflow.Ref, live workflow.Object) error {
	uid, version := live.GetUID(), live.GetResourceVersion()
	err := workflow.Do(ctx, "delete", ref, func() error {
		if step.DryRun {
			return nil
		}
		err := client.Delete(ctx, ref.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &uid, ResourceVersion: &version}})
		if apierrors.IsConflict(err) {
			return ErrStale
		}
		return err
	})
	switch finalizers := live.GetFinalizers(); {
	case apierrors.IsNotFound(err):
		return nil
	case err == nil && len(finalizers) > 0:
		return fmt.Errorf("%s stays in effect while the finalizers %q hold it; remove them and run again", ref, finalizers)
	case err == nil:
		step.Record(workflow.Entry{Ref: ref, Action: workflow.Deleted})
	}
	return err
}
