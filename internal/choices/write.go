package choices

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// with returns the data of r once the subject has these values, under a new revision.
func (r Record) with(s Subject, values Values) Values {
	data := r.data()
	for key, value := range values {
		if data[key] = value; value == "" {
			delete(data, key)
		}
	}
	data[s.revisionKey()] = strconv.Itoa(r.revision(s) + 1)
	data[idKey] = cmp.Or(data[idKey], strings.ToLower(rand.Text()[:8]))
	return data
}

// without returns the data of r once nothing of the subject is chosen.
func (r Record) without(s Subject) Values {
	data := r.data()
	delete(data, s.revisionKey())
	for key := range s.defaults {
		delete(data, key)
	}
	return Object(data).Data
}

func (r Record) data() Values {
	if !r.Exists() {
		return Object(nil).Data
	}
	data := Values{}
	maps.Copy(data, r.configMap.Data)
	return data
}

// edit replaces the record's data with what change makes of the live one, and
// returns the record before and after. known is the run's last sight of it.
func edit(ctx context.Context, step *workflow.Step, known Record, change func(Record) Values) (before, after Record, err error) {
	declared := Object(nil)
	declared.Data = nil
	task := workflow.ObjectWithRule("record", declared, func(live, next *corev1.ConfigMap) ([]string, error) {
		before = Record{configMap: live}
		next.Data = change(before)
		after = Record{configMap: next.DeepCopy()}
		return nil, nil
	})
	if _, edited := request.Cache(ctx).Load(cacheKey{dryRun: true}); step.DryRun && edited && known.Exists() {
		// The server lacks what the dry run has changed so far.
		before, after = known, Record{configMap: known.configMap.DeepCopy()}
		after.configMap.Data = change(known)
		step.Record(workflow.Entry{Ref: Ref, Action: workflow.Updated})
	} else if _, err := step.Run(ctx, []workflow.Task{task}, workflow.Track(nil)); err != nil {
		return before, after, err
	}
	request.Cache(ctx).Store(cacheKey{step.DryRun}, after)
	return before, after, nil
}

// Foreign reports whether another owner made the record, and the step may not remove its choices.
func (r Record) Foreign(step *workflow.Step) bool {
	return r.Exists() && !step.All && r.configMap.Labels[workflow.ManagedLabel] != "" && !step.Owns(r.configMap)
}

// Forget takes the subject out of the record, and deletes a record that is left with
// no choice. It fails with [ErrSuperseded] if the subject was chosen again during the run.
func Forget(ctx context.Context, step *workflow.Step, s Subject) error {
	known, err := Current(ctx, step, s)
	if err != nil || !known.Exists() || known.Foreign(step) {
		return err
	}
	for range maxPasses {
		if err = forget(ctx, step, s, known); !errors.Is(err, ErrStale) {
			break
		}
	}
	return err
}

func forget(ctx context.Context, step *workflow.Step, s Subject, known Record) (err error) {
	now := known
	if !step.DryRun {
		if now, err = Read(ctx, step.Client); err != nil || !now.Exists() {
			return err
		}
	}
	if !now.agrees(known, s) {
		return fmt.Errorf("%w, so %s stays", ErrSuperseded, Ref)
	}
	rest := now.without(s)
	unchanged := maps.Equal(rest, now.data())
	if delete(rest, idKey); maps.Equal(rest, Object(nil).Data) {
		if err = deleteAsRead(ctx, step, request.Once(step.Client).CoreV1().ConfigMaps(Ref.Namespace), Ref, now.configMap); err == nil {
			request.Cache(ctx).Store(cacheKey{step.DryRun}, Record{})
		}
		return err
	}
	if unchanged {
		return nil
	}
	before, _, err := edit(ctx, step, now, func(live Record) Values {
		if !live.agrees(known, s) {
			return live.data()
		}
		return live.without(s)
	})
	if err == nil && !before.agrees(known, s) {
		return ErrStale
	}
	return err
}
