package clusterinfo

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Options say what [Publish] does about a part that is not named.
type Options struct {
	// Default, such as [DefaultFrom] gives, is for what nobody has chosen. Either field may be empty.
	//
	// A default endpoint replaces an earlier default or an in-cluster name, but an outside address
	// never gives way to a loopback or in-cluster one. If the run's CAs do not include the published
	// ones, it may be behind a gateway, so it keeps the endpoint and the CA, and warns. Only a run that
	// connects at the published endpoint replaces the CA, unless someone else's bundle has its CA already.
	Default Info
	// ResetEndpoint and ResetCA forget a choice, and publish the default.
	ResetEndpoint, ResetCA bool
}

// Publish returns a task that, once run, keeps cluster-info. What is named is recorded on the
// server, and holds until another value is named or it is reset. With nil options, both the
// endpoint and the CA must be named. Otherwise a part that is left empty is the recorded one,
// or else follows [Options.Default]. The task connects to nothing but the run's own server.
//
// Content that means the same is left as it is, with its signatures, however
// another installer spelled it. An update that changes the content drops the
// signatures, because a wrong one is fatal to `karmadactl register` and a
// missing one is only waited for.
func Publish(named Info, opts *Options) workflow.Task {
	p, err := newPublication(named, opts)
	if err != nil {
		return workflow.Invalid(PublishTask, err)
	}
	return workflow.Func(PublishTask, p.apply, p.declared()...).WithRemoval(remove).WithPermissions(choices.Permissions()...)
}

// publication is the checked input of Publish.
type publication struct {
	Options
	named Info
	// values are what the record is to say.
	values choices.Values
}

func newPublication(named Info, opts *Options) (publication, error) {
	p := publication{values: choices.Values{}}
	var missingErr, namedErr, defaultErr, resetErr error
	if opts == nil {
		missingErr = named.missing()
	} else {
		p.Options = *opts
	}
	p.named, namedErr = named.normalizeSet()
	p.Default, defaultErr = p.Default.normalizeSet()
	if p.ResetEndpoint && named.Server != "" || p.ResetCA && len(named.CA) > 0 {
		resetErr = errors.New("a choice is both named and reset")
	}
	if p.ResetEndpoint || named.Server != "" {
		p.values[choices.Endpoint] = p.named.Server
	}
	if p.ResetCA || len(named.CA) > 0 {
		p.values[choices.CA] = string(p.named.CA)
	}
	return p, errors.Join(namedErr, missingErr, defaultErr, resetErr)
}

func newConfigMap() *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespacePublic, Name: bootstrapapi.ConfigMapClusterInfo}}
}

// declared is what p makes on an empty server.
func (p publication) declared() []workflow.Task {
	content := workflow.ObjectWithRule(PublishTask, newConfigMap(), func(live, next *corev1.ConfigMap) ([]string, error) {
		d := decision{publication: p, chosen: p.named}
		return d.fill(live, next)
	})
	if len(p.values) == 0 {
		return []workflow.Task{content}
	}
	return []workflow.Task{workflow.Objects(PublishTask, choices.Object(p.values)), content}
}

func (p publication) apply(ctx context.Context, step *workflow.Step) error {
	// One part must not be recorded if the other is not to be had.
	if len(p.values) > 0 && p.named.missing() != nil && p.Default.missing() != nil && !step.DryRun {
		record, err := choices.Current(ctx, step)
		if err == nil && !record.Holds(p.values) {
			_, err = step.Preview(ctx, []workflow.Task{workflow.Func(PublishTask, p.apply)})
		}
		if err != nil {
			return err
		}
	}
	return choices.Follow(ctx, step, choices.Address, p.values, p.put)
}

var errUnrecorded = errors.New("cluster-info holds a choice that the record lacks")

// put is one pass under the recorded choices.
func (p publication) put(ctx context.Context, pass *choices.Pass) error {
	recorded, err := pass.Settings()
	if err != nil {
		return err
	}
	chosen, err := Info{Server: recorded.Endpoint, CA: []byte(recorded.CA)}.normalizeSet()
	if err != nil {
		return damaged(err)
	}
	var (
		d          decision
		unrecorded choices.Values
	)
	_, err = pass.Put(ctx, newConfigMap(), func(liveObject, nextObject workflow.Object) ([]string, error) {
		live, _ := liveObject.(*corev1.ConfigMap)
		next := nextObject.(*corev1.ConfigMap)
		unrecorded = p.takeAnnotations(next, recorded)
		if len(unrecorded) > 0 {
			return nil, errUnrecorded
		}
		d = decision{publication: p, chosen: chosen}
		diff, err := d.fill(live, next)
		// A stamp alone is no reason to write to what another installer made correctly.
		if err == nil && len(diff) == 0 && live.Labels[workflow.ManagedLabel] == "" && live.Annotations[choices.StampAnnotation] == "" {
			delete(next.Annotations, choices.StampAnnotation)
		}
		return diff, err
	})
	if errors.Is(err, errUnrecorded) {
		return p.migrate(ctx, pass, unrecorded)
	}
	// With nothing to publish no write was sent, so the error names none.
	var failed *workflow.Error
	if errors.Is(err, workflow.ErrInvalid) && errors.As(err, &failed) {
		return failed.Err
	}
	if err != nil {
		return err
	}
	for _, warning := range d.warnings {
		pass.Warnf("%s", warning)
	}
	return nil
}

// takeAnnotations removes format 2's choices from cluster-info. It returns
// those that this run does not replace and the record does not have yet.
func (p publication) takeAnnotations(next *corev1.ConfigMap, recorded choices.Settings) choices.Values {
	unrecorded := choices.Values{}
	take := func(annotation, key, recorded string) {
		_, replaced := p.values[key]
		if value := next.Annotations[annotation]; value != "" && value != recorded && !replaced {
			unrecorded[key] = value
		}
		delete(next.Annotations, annotation)
	}
	take(choices.EndpointAnnotation, choices.Endpoint, recorded.Endpoint)
	take(choices.CAAnnotation, choices.CA, recorded.CA)
	return unrecorded
}

// migrate writes the record before cluster-info, so that a run which is cut off loses no choice.
func (p publication) migrate(ctx context.Context, pass *choices.Pass, values choices.Values) error {
	if _, err := (Info{Server: values[choices.Endpoint], CA: []byte(values[choices.CA])}).normalizeSet(); err != nil {
		return damaged(err)
	}
	if err := pass.Adopt(ctx, values); err != nil {
		return err
	}
	return p.put(ctx, pass)
}

func damaged(err error) error {
	return fmt.Errorf("a recorded choice is damaged, so name it again or reset it: %w", err)
}

func remove(ctx context.Context, step *workflow.Step) error {
	if _, err := step.Remove(ctx, []workflow.Task{workflow.Objects(PublishTask, newConfigMap())}); err != nil {
		return err
	}
	return choices.Forget(ctx, step, choices.Address)
}
