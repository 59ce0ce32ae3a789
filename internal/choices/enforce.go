package choices

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// enforcedAnnotation lists, on the record, the keys that a controller names on every pass. A
// controller can be gone without a word, so this only tells another run to wait and see.
const enforcedAnnotation = "karmada-bootstrap/enforced"

// undoTime is how long a controller may take to put its choice back. It may be waiting for a policy.
const undoTime = 5 * time.Second

type enforcingKey struct{}

// Enforcing marks the runs of a writer that will name the same choices again whenever they change.
func Enforcing(ctx context.Context) context.Context {
	return context.WithValue(ctx, enforcingKey{}, true)
}

func (r Record) enforced() []string {
	if r.stored == nil {
		return nil
	}
	return strings.Fields(r.stored.Annotations[enforcedAnnotation])
}

// enforcedAfter returns the keys that are enforced once a run has named its values, and those whose value the run takes from another writer.
func (r Record) enforcedAfter(named Values, enforcing bool) (enforced, contested []string) {
	enforced = r.enforced()
	for _, key := range slices.Sorted(maps.Keys(named)) {
		listed, changes := slices.Contains(enforced, key), r.data[key] != named[key]
		switch {
		case enforcing && named[key] != "":
			if !listed {
				enforced = append(enforced, key)
			}
			if changes && r.data[key] != "" {
				contested = append(contested, key)
			}
		case listed && changes:
			enforced, contested = slices.DeleteFunc(enforced, func(other string) bool { return other == key }), append(contested, key)
		}
	}
	return enforced, contested
}

// store records what is named. Where a controller enforces another value, it fails once that is back.
func store(ctx context.Context, step *workflow.Step, s Subject, named Values) (Record, error) {
	record, err := Current(ctx, step)
	enforcing := ctx.Value(enforcingKey{}) != nil
	enforced, contested := record.enforcedAfter(named, enforcing)
	legacy := s.name == Generator.name && record.stored != nil && record.stored.Data[legacyMode] != ""
	if err != nil || !legacy && record.Holds(named) && slices.Equal(enforced, record.enforced()) {
		return record, err
	}
	record, err = edit(ctx, step, func(live Record) error {
		enforced, contested = live.enforcedAfter(named, enforcing)
		annotate(live.stored, enforcedAnnotation, strings.Join(enforced, " "))
		live.choose(s, named)
		return nil
	})
	keys := strings.Join(contested, " and ")
	switch {
	case err != nil || keys == "":
	case enforcing:
		step.Warnf("the recorded %s was not the one that this controller enforces, and is replaced", keys)
	case !step.DryRun && isUndone(ctx, step, named):
		err = fmt.Errorf("%w: a controller enforces another %s, and has put it back; change that in the controller's own settings", ErrSuperseded, keys)
	default:
		step.Warnf("a controller has enforced another %s, and puts it back if it runs with the same settings", keys)
	}
	return record, err
}

func isUndone(ctx context.Context, step *workflow.Step, named Values) bool {
	err := request.Poll(ctx, undoTime, func(ctx context.Context) error {
		now, err := Read(ctx, step.Client)
		if err == nil && now.Holds(named) {
			return errors.New("the choice holds")
		}
		return err
	})
	return err == nil
}
