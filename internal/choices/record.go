// Package choices records on a control plane what its writers have named, and
// keeps runs that overlap from undoing each other.
//
// There is no lock, since a run that dies would hold it. Each change of a choice
// gets a revision in the record, and the objects that follow the choice are
// stamped with it. A run reads an object, checks that the record is still the
// one it follows, and then writes on condition that the object is unchanged. So
// once a newer run has stamped an object, no write of an older one can land on it.
package choices

import (
	"cmp"
	"context"
	"maps"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Ref names the record. It holds every choice, because callers with RBAC of the
// first stored format may read this ConfigMap and no other.
var Ref = workflow.Ref{Resource: "configmaps", Kind: "ConfigMap", Namespace: metav1.NamespaceSystem, Name: "karmada-bootstrap-generator"}

// The keys of the record.
const (
	Mode             = "mode"
	ClusterNamespace = "clusterNamespace"
	AgentRules       = "agentRules"
	Endpoint         = "endpoint"
	CA               = "ca"
	NoAnonymousRead  = "noAnonymousRead"
	RestrictAgents   = "restrictAgents"
)

// Values are choices by their keys.
type Values map[string]string

// Subject is the choices that one task follows. They share a revision.
type Subject struct {
	name     string
	defaults Values
	// required is true if a caller that may not read the record must stop.
	required bool
}

// The subjects.
var (
	Generator = Subject{"generator", Values{Mode: "wildcard", ClusterNamespace: karmada.ClusterNamespace, AgentRules: ""}, true}
	Address   = Subject{"cluster-info", Values{Endpoint: "", CA: ""}, false}
	Anonymous = Subject{"anonymous-read", Values{NoAnonymousRead: "false"}, false}
	Agents    = Subject{"restrict-agents", Values{RestrictAgents: "false"}, false}
)

func (s Subject) revisionKey() string { return "revision." + s.name }

// Flag returns the value that names a flag, or nothing for nil.
func Flag(key string, value *bool) Values {
	if value == nil {
		return nil
	}
	return Values{key: strconv.FormatBool(*value)}
}

// Record is the ConfigMap as it was read. The zero value is no record.
type Record struct {
	configMap *corev1.ConfigMap
	// unreadable is true if the caller may not read it.
	unreadable bool
}

// Exists reports whether the control plane has a record.
func (r Record) Exists() bool { return r.configMap != nil }

// Of returns the subject's choices, with the default for any that is not recorded.
func (r Record) Of(s Subject) Values {
	values := maps.Clone(s.defaults)
	if !r.Exists() {
		return values
	}
	for key := range values {
		values[key] = cmp.Or(r.configMap.Data[key], values[key])
	}
	// Every record is written with a mode, so one without is damaged and must not pass for wildcard.
	if _, has := values[Mode]; has {
		values[Mode] = r.configMap.Data[Mode]
	}
	return values
}

func (r Record) revision(s Subject) int {
	if !r.Exists() {
		return 0
	}
	revision, _ := strconv.Atoi(r.configMap.Data[s.revisionKey()])
	return revision
}

// idKey holds a random word. Revisions start again in a record that replaces a deleted one, and its stamps must still be new.
const idKey = "id"

// agrees reports whether nothing of the subject was chosen between r and other.
func (r Record) agrees(other Record, s Subject) bool {
	revision := r.revision(s)
	return revision == other.revision(s) && maps.Equal(r.Of(s), other.Of(s)) && (revision == 0 || r.data()[idKey] == other.data()[idKey])
}

// SilentOn reports whether nobody has chosen anything of the subject.
func (r Record) SilentOn(s Subject) bool {
	return r.revision(s) == 0 && maps.Equal(r.Of(s), s.defaults)
}

func (r Record) holds(s Subject, named Values) bool {
	values := r.Of(s)
	for key, value := range named {
		if values[key] != value {
			return false
		}
	}
	return true
}

// Read asks the server for the record.
func Read(ctx context.Context, client kubernetes.Interface) (Record, error) {
	var record Record
	err := workflow.Do(ctx, "get", Ref, func() error {
		live, err := request.Once(client).CoreV1().ConfigMaps(Ref.Namespace).Get(ctx, Ref.Name, metav1.GetOptions{})
		if err == nil {
			record.configMap = live
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		err = nil
	}
	return record, err
}

// cacheKey keeps what a dry run would have written apart from what is on the server.
type cacheKey struct{ dryRun bool }

// Current returns the record as the run last saw it, so that all its tasks share
// one read. For a subject that can do without, a refusal is taken for no record.
func Current(ctx context.Context, step *workflow.Step, s Subject) (Record, error) {
	for _, key := range []cacheKey{{step.DryRun}, {}} {
		if cached, ok := request.Cache(ctx).Load(key); ok && (!s.required || !cached.(Record).unreadable) {
			return cached.(Record), nil
		}
	}
	return refresh(ctx, step, s)
}

func refresh(ctx context.Context, step *workflow.Step, s Subject) (Record, error) {
	record, err := Read(ctx, step.Client)
	if apierrors.IsForbidden(err) && !s.required {
		record.unreadable, err = true, nil
	}
	if err == nil {
		request.Cache(ctx).Store(cacheKey{}, record)
	}
	return record, err
}

// Object returns the record that holds these choices, for rendering.
func Object(values Values) *corev1.ConfigMap {
	data := maps.Clone(Generator.defaults)
	maps.Copy(data, values)
	if data[AgentRules] == "" {
		delete(data, AgentRules)
	}
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: Ref.Namespace, Name: Ref.Name}, Data: data}
}

// ReadPermission is what a caller needs to follow the choices.
var ReadPermission = workflow.Permission{Verb: "get", Resource: Ref.Resource, Namespace: Ref.Namespace, Name: Ref.Name}

// Permissions are what a caller needs to read, change and remove the record.
func Permissions() []workflow.Permission {
	// The declaration is fixed, and valid.
	needs, _ := workflow.Permissions([]workflow.Task{workflow.Objects("record", Object(nil))})
	return needs
}
