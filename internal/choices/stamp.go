package choices

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	// StampAnnotation holds the choices that an object follows, as key=value with commas between.
	StampAnnotation = "karmada-bootstrap/choice"
	// AgentRulesAnnotation holds [AgentRules] on cluster-info, since a member may read that and not the record.
	AgentRulesAnnotation = "karmada-bootstrap/agent-rules"
)

// Stamp marks obj as following the subject's choices in recorded.
func Stamp(obj workflow.Object, s Subject, recorded Values) {
	fields := labels.Set{}
	for key, fallback := range s.defaults {
		// The choices that have no default are too long for a stamp.
		if value := recorded[key]; value != "" && fallback != "" && value != fallback {
			fields[key] = value
		}
	}
	if revision := recorded[s.revisionKey()]; revision != "" {
		fields["revision"] = revision
	}
	annotate(obj, StampAnnotation, fields.String())
	if s.name == Address.name {
		annotate(obj, AgentRulesAnnotation, recorded[AgentRules])
	}
}

// annotate takes the annotation away if value is empty.
func annotate(obj workflow.Object, key, value string) {
	meta := metav1.ObjectMeta{Annotations: obj.GetAnnotations()}
	delete(meta.Annotations, key)
	if value != "" {
		metav1.SetMetaDataAnnotation(&meta, key, value)
	}
	obj.SetAnnotations(meta.Annotations)
}

// checkStamp stops a run if live, which may be nil, shows a choice that the record has lost.
// Once the subject's main choice is named again, the rest of the loss is a warning.
func (p *Pass) checkStamp(live workflow.Object) error {
	if live == nil || p.subject.confirm == "" {
		return nil
	}
	// A stamp that does not parse shows nothing.
	stamp, _ := labels.ConvertSelectorToLabelsMap(live.GetAnnotations()[StampAnnotation])
	lost := labels.Set{}
	for key, value := range migrate(stamp) {
		if fallback := p.subject.defaults[key]; fallback != "" && value != fallback && p.record.data[key] == "" {
			lost[key] = value
		}
	}
	// The agent rules are in no stamp, so for the generator a revision alone shows a loss.
	hadRecord := p.subject.confirm == Mode && stamp["revision"] != "" && !p.record.Has(p.subject)
	switch {
	case len(lost) == 0 && !hadRecord || p.warned:
	case p.record.data[p.subject.confirm] != "":
		p.warned = true
		p.Warnf("%s had lost %s, which was not named again and goes back to its default", Ref, lost)
	case p.subject.confirm == Mode:
		return fmt.Errorf("it was written under the choices %q, which %s has lost; %w, and any other choice again, such as agent rules", stamp.String(), Ref, ErrModeUnknown)
	default:
		return fmt.Errorf("it was written under the choice %s, which %s has lost; name it again", lost, Ref)
	}
	return nil
}
