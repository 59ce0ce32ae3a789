// Package choices records on a control plane what its writers have named, and
// keeps runs that overlap from undoing each other. It uses the workflow package.
//
// There is no lock, since a run that dies would hold it. Each change of a choice
// gets a new revision in the record, and the objects that follow the choice are
// stamped with it. A run reads an object, checks that the record is still the one
// it follows, and then writes on condition that the object is unchanged. So once
// a newer run has stamped an object, no write of an older run can land on it.
package choices

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Ref names the record, which holds every choice.
var Ref = workflow.Ref{Resource: "configmaps", Kind: "ConfigMap", Namespace: metav1.NamespaceSystem, Name: "karmada-bootstrap-generator"}

// The keys of the record.
const (
	Mode             = "generator"
	TokenApprover    = "tokenApprover"
	ClusterNamespace = "clusterNamespace"
	AgentRules       = "agentRules"
	Endpoint         = "endpoint"
	CA               = "ca"
	NoAnonymousRead  = "noAnonymousRead"
	RestrictAgents   = "restrictAgents"
	// Removing is "true" while the generator's policy is being removed.
	Removing = "removing"

	// legacyMode is the key of the mode in formats 1 and 2, which had it in every record.
	legacyMode = "mode"
)

// Values are choices by their keys. Naming an empty value forgets a choice.
type Values map[string]string

// Subject is a set of choices that share a revision.
type Subject struct {
	name     string
	defaults Values
	// confirm is the key that must be named again after the record is lost, if going back to the defaults could be unsafe.
	confirm string
}

// The subjects.
var (
	Generator = Subject{"generator", Values{Mode: Confined, TokenApprover: ByDefault, ClusterNamespace: karmada.ClusterNamespace, AgentRules: "", Removing: ""}, Mode}
	Address   = Subject{"cluster-info", Values{Endpoint: "", CA: ""}, ""}
	Anonymous = Subject{"anonymous-read", Values{NoAnonymousRead: "false"}, NoAnonymousRead}
	Agents    = Subject{"restrict-agents", Values{RestrictAgents: "true"}, ""}
)

// String returns the name of the task that follows the subject.
func (s Subject) String() string { return s.name }

func (s Subject) revisionKey() string { return "revision." + s.name }

// has reports whether an entry of the record is the subject's.
func (s Subject) has(key, _ string) bool {
	_, isChoice := s.defaults[key]
	return isChoice || key == s.revisionKey()
}

// Flag returns the value that names a flag, or nothing for nil.
func Flag(key string, value *bool) Values {
	if value == nil {
		return nil
	}
	return Values{key: strconv.FormatBool(*value)}
}

// migrate returns a copy of a record's data, or of a stamp, in today's format. Formats 1 and 2
// stored wildcard and unrestricted agents as their defaults, so those are not choices.
func migrate(stored map[string]string) Values {
	data := Values{}
	maps.Copy(data, stored)
	mode := data[legacyMode]
	delete(data, legacyMode)
	delete(data, "id")
	if mode == "" || data[Mode] != "" {
		return data
	}
	delete(data, RestrictAgents)
	if data[ClusterNamespace] == karmada.ClusterNamespace {
		delete(data, ClusterNamespace)
	}
	if mode == "unused" {
		mode = None
	}
	if mode != Wildcard {
		data[Mode] = mode
	}
	return data
}

// Record is the ConfigMap as it was read. The zero value is no record.
type Record struct {
	stored *corev1.ConfigMap
	data   Values
}

func newRecord(stored *corev1.ConfigMap) Record {
	if stored == nil {
		return Record{data: Values{}}
	}
	return Record{stored, migrate(stored.Data)}
}

// Of returns the subject's choices, with the default for any that is not recorded.
func (r Record) Of(s Subject) Values {
	values := Values{}
	for key, fallback := range s.defaults {
		values[key] = cmp.Or(r.data[key], fallback)
	}
	return values
}

// Has reports whether anything of the subject is recorded, even if only its defaults.
func (r Record) Has(s Subject) bool { return r.data[s.revisionKey()] != "" || !r.isDefault(s) }

// isDefault reports whether all of the subject's choices have their defaults.
func (r Record) isDefault(s Subject) bool { return maps.Equal(r.Of(s), s.defaults) }

// Foreign reports whether the record is another owner's, and has choices that the step may not remove.
func (r Record) Foreign(step *workflow.Step, s Subject) bool {
	return !r.isDefault(s) && !step.All && r.stored.Labels[workflow.ManagedLabel] != "" && !step.Owns(r.stored)
}

// agrees reports whether nothing of the subject was chosen between r and other.
func (r Record) agrees(other Record, s Subject) bool {
	return r.data[s.revisionKey()] == other.data[s.revisionKey()] && maps.Equal(r.Of(s), other.Of(s))
}

// Holds reports whether r has these values.
func (r Record) Holds(named Values) bool {
	for key, value := range named {
		if r.data[key] != value {
			return false
		}
	}
	return true
}

// choose gives the named values a new revision, unless r has them already. A
// revision is random, so that it is new even in a record that replaces a deleted one.
func (r Record) choose(s Subject, named Values) {
	if !r.Holds(named) {
		maps.Copy(r.data, named)
		maps.DeleteFunc(r.data, func(_, value string) bool { return value == "" })
		r.data[s.revisionKey()] = rand.Text()[:8]
	}
}

// Read asks the server for the record.
func Read(ctx context.Context, client kubernetes.Interface) (Record, error) {
	stored, err := api.Find[*corev1.ConfigMap](ctx, client, Ref.Namespace, Ref.Name)
	return newRecord(stored), err
}

// cacheKey keeps what a dry run would have written apart from what is on the server.
type cacheKey struct{ dryRun bool }

// Current returns the record as the run last saw it, so that all its tasks share one read.
func Current(ctx context.Context, step *workflow.Step) (Record, error) {
	for _, key := range []cacheKey{{step.DryRun}, {}} {
		if cached, ok := request.Cache(ctx).Load(key); ok {
			return cached.(Record), nil
		}
	}
	return refresh(ctx, step)
}

// remember also drops what an earlier preview planned, which would hide the newer record from the next preview.
func remember(ctx context.Context, key cacheKey, record Record) {
	request.Cache(ctx).Delete(cacheKey{dryRun: true})
	request.Cache(ctx).Store(key, record)
}

func refresh(ctx context.Context, step *workflow.Step) (Record, error) {
	record, err := Read(ctx, step.Client)
	if err == nil {
		remember(ctx, cacheKey{}, record)
	}
	return record, err
}

// edit stores what change makes of the live record, in today's format.
func edit(ctx context.Context, step *workflow.Step, change func(Record) error) (edited Record, err error) {
	task := workflow.ObjectWithRule("record", Object(nil), func(live, next *corev1.ConfigMap) ([]string, error) {
		edited = Record{next, newRecord(live).data}
		next.Data = edited.data
		return nil, change(edited)
	})
	cached, _ := request.Cache(ctx).Load(cacheKey{step.DryRun})
	known, _ := cached.(Record)
	// Undoing a run leaves its choices, since it leaves the objects that it updated.
	untracked := workflow.Track(nil)
	switch {
	case known.stored == nil:
		_, err = step.Run(ctx, []workflow.Task{task}, untracked)
	case step.DryRun:
		// The server lacks what the dry run has changed so far.
		edited = Record{known.stored.DeepCopy(), migrate(known.data)}
		step.Record(workflow.Entry{Ref: Ref, Action: workflow.Updated})
		err = change(edited)
	default:
		// On a server that it has found empty, the step's own run would first try a create.
		var report workflow.Report
		report, err = workflow.Run(ctx, step.Client, []workflow.Task{task.WithLabels(step.Labels)}, untracked)
		for _, entry := range report.Entries {
			step.Record(entry)
		}
		// The step's own run names the task in the error.
		var failed *workflow.Error
		if errors.As(err, &failed) {
			failed.Task, err = "", failed
		}
	}
	if err == nil {
		remember(ctx, cacheKey{step.DryRun}, edited)
	}
	return edited, err
}

// Offer records those of the values for which nobody has chosen anything.
func Offer(ctx context.Context, step *workflow.Step, s Subject, values Values) error {
	open := func(r Record) Values {
		offered := maps.Clone(values)
		maps.DeleteFunc(offered, func(key, _ string) bool { return r.Of(s)[key] != s.defaults[key] })
		return offered
	}
	record, err := Current(ctx, step)
	if err != nil || record.Holds(open(record)) {
		return err
	}
	_, err = edit(ctx, step, func(live Record) error {
		live.choose(s, open(live))
		return nil
	})
	return err
}

// Forget takes the subject out of the record, and deletes a record that is left with
// no choice. It fails with [ErrSuperseded] if the subject was chosen again during the run.
func Forget(ctx context.Context, step *workflow.Step, s Subject) error {
	known, err := Current(ctx, step)
	if err != nil || known.stored == nil {
		return err
	}
	if known.Foreign(step, s) {
		step.Warnf("the choices for %s stay in %s, which another owner made", s.name, Ref)
		return nil
	}
	errChosen := fmt.Errorf("%w, so its choice stays", ErrSuperseded)
	rest := migrate(known.data)
	maps.DeleteFunc(rest, s.has)
	if len(rest) > 0 && len(rest) == len(known.data) {
		return nil
	}
	if len(rest) > 0 {
		_, err = edit(ctx, step, func(live Record) error {
			if !live.agrees(known, s) {
				return errChosen
			}
			maps.DeleteFunc(live.data, s.has)
			return nil
		})
		return err
	}
	unchanged := func() error {
		now, err := Read(ctx, step.Client)
		if err == nil && !maps.Equal(now.data, known.data) {
			return errChosen
		}
		return err
	}
	remember(ctx, cacheKey{step.DryRun}, Record{})
	_, err = step.Remove(apply.WithCheck(ctx, unchanged), []workflow.Task{workflow.Objects("record", Object(nil))}, workflow.All())
	return err
}

// Object returns the record that holds these choices, for rendering.
func Object(values Values) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: Ref.Namespace, Name: Ref.Name}, Data: values}
}

// ReadPermission is what a caller needs to follow the choices.
var ReadPermission = workflow.Permission{Verb: "get", Resource: Ref.Resource, Namespace: Ref.Namespace, Name: Ref.Name}

// Permissions are what a caller needs to read, change and remove the record.
func Permissions() []workflow.Permission {
	return append(api.Needs[*corev1.ConfigMap](Ref.Namespace, Ref.Name, "get", "update", "delete"), api.Needs[*corev1.ConfigMap](Ref.Namespace, "", "create")...)
}
