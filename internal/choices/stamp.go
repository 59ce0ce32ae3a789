package choices

import (
	"fmt"
	"maps"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	// stampAnnotation holds the choices that an object follows, as key=value with commas between.
	stampAnnotation = "karmada-bootstrap/choice"
	revisionField   = "revision"
	// AgentRulesAnnotation holds [AgentRules], which would not fit in a stamp. It is on
	// cluster-info too, since a member may read that and not the record.
	AgentRulesAnnotation = "karmada-bootstrap/agent-rules"
)

func stamp(parts ...Values) string {
	fields := labels.Set{}
	for _, part := range parts {
		maps.Copy(fields, part)
	}
	delete(fields, AgentRules)
	return fields.String()
}

// annotate takes the annotation away if value is empty.
func annotate(obj workflow.Object, key, value string) {
	meta := metav1.ObjectMeta{Annotations: obj.GetAnnotations()}
	if delete(meta.Annotations, key); value != "" {
		metav1.SetMetaDataAnnotation(&meta, key, value)
	}
	obj.SetAnnotations(meta.Annotations)
}

// Stamp marks a declared object as following these choices. Other objects get
// their stamp only once a choice has a revision.
func Stamp[T workflow.Object](obj T, values Values) T {
	annotate(obj, stampAnnotation, stamp(values, Values{revisionField: "0"}))
	annotate(obj, AgentRulesAnnotation, values[AgentRules])
	return obj
}

// restamp has an object that is about to be stored follow this pass.
func (p *Pass) restamp(next workflow.Object) {
	values, first := p.Values, 1
	if p.subject.name == Address.name {
		// The content is the choice. A first one overtakes no other, so there it is no
		// reason to write to a cluster-info that another installer made correctly.
		values, first = nil, 2
	}
	if _, stamped := next.GetAnnotations()[stampAnnotation]; stamped || p.Revision >= first {
		version := Values{revisionField: strconv.Itoa(p.Revision)}
		if id := p.record.data()[idKey]; id != "" && p.Revision > 0 {
			version[idKey] = id
		}
		annotate(next, stampAnnotation, stamp(values, version))
		if p.subject.name == Generator.name {
			annotate(next, AgentRulesAnnotation, values[AgentRules])
		}
	}
	if p.subject.name == Address.name && !p.record.unreadable {
		annotate(next, AgentRulesAnnotation, p.record.Of(Generator)[AgentRules])
	}
}

// StampOf returns what a live object, which may be nil, was last written under.
// The values are nil if it has no stamp.
func StampOf(live workflow.Object) (values Values, revision int) {
	if live == nil || live.GetAnnotations()[stampAnnotation] == "" {
		return nil, 0
	}
	fields, err := labels.ConvertSelectorToLabelsMap(live.GetAnnotations()[stampAnnotation])
	if err != nil {
		return nil, 0
	}
	revision, _ = strconv.Atoi(fields[revisionField])
	fields[AgentRules] = live.GetAnnotations()[AgentRulesAnnotation]
	return Values(fields), revision
}

// lostError carries the choices of a stamp that the record knows nothing of.
type lostError struct{ values Values }

func (e lostError) Error() string {
	return fmt.Sprintf("%s has lost the choice %s", Ref, stamp(e.values))
}

// Witness returns an error if live shows a choice that the record has lost.
// Return it to [Follow], which records the choice again.
func (p *Pass) Witness(live workflow.Object) error {
	stamped, _ := StampOf(live)
	if !p.record.SilentOn(p.subject) {
		return nil
	}
	values := maps.Clone(p.subject.defaults)
	for key := range values {
		if stamped[key] != "" {
			values[key] = stamped[key]
		}
	}
	if maps.Equal(values, p.subject.defaults) {
		return nil
	}
	return lostError{values}
}
