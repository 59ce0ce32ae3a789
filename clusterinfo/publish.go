package clusterinfo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

var ref = workflow.Ref{Resource: "configmaps", Kind: "ConfigMap", Namespace: metav1.NamespacePublic, Name: bootstrapapi.ConfigMapClusterInfo}

// Options tell what a run names from what it only falls back on. Any field of
// either Info may be empty. The zero value puts back what was chosen.
type Options struct {
	// Chosen is recorded on the server, and holds until another is named or it is reset.
	Chosen Info
	// Default, such as [DefaultFrom] gives, is for what nobody has chosen. It replaces
	// an earlier default and an in-cluster name. Any other endpoint that is published
	// stays, and so does a CA unless the new one is known to work as well. To tell,
	// the task may connect to the endpoint, for three seconds at most.
	Default Info
	// ResetEndpoint and ResetCA forget a choice, and publish the default.
	ResetEndpoint, ResetCA bool
}

// PublishWith returns a task that, once run, keeps cluster-info as opts and the
// recorded choices say.
//
// Content that means the same is left as it is, with its signatures, however
// another installer spelled it. An update that changes the content drops the
// signatures, because a wrong one is fatal to `karmadactl register` and a
// missing one is only waited for.
func PublishWith(opts Options) workflow.Task {
	var chosenErr, defaultErr, resetErr error
	opts.Chosen, chosenErr = opts.Chosen.normalizeSet()
	opts.Default, defaultErr = opts.Default.normalizeSet()
	if opts.ResetEndpoint && opts.Chosen.Server != "" || opts.ResetCA && len(opts.Chosen.CA) > 0 {
		resetErr = errors.New("a choice is both named and reset")
	}
	return publication{Options: opts}.task(errors.Join(chosenErr, defaultErr, resetErr))
}

// Publish is [PublishWith] for a caller that names both the endpoint and the CA on
// every run. It notes them on cluster-info itself, and so makes no other object.
func Publish(info Info) workflow.Task {
	info, err := info.Normalize()
	return publication{Options: Options{Chosen: info}, annotates: true}.task(err)
}

// PublishDefault is [PublishWith] with info as the default. Its CA counts for more
// than a default: it yields only to [Options.Chosen], and to a published CA that is
// seen to work where it does not.
func PublishDefault(info Info) workflow.Task {
	info, err := info.Normalize()
	return publication{Options: Options{Default: info}, insistsOnCA: true}.task(err)
}

type publication struct {
	Options
	// annotates is true if what is chosen goes into annotations, and not into the record.
	annotates   bool
	insistsOnCA bool
}

func newConfigMap() *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name}}
}

func (p publication) task(err error) workflow.Task {
	if err != nil {
		return workflow.Invalid(PublishTask, err)
	}
	declared := []workflow.Task{workflow.Objects(PublishTask, newConfigMap())}
	// The declaration is fixed, and valid.
	needs, _ := workflow.Permissions(declared)
	remove := func(ctx context.Context, step *workflow.Step) error {
		if _, err := step.Remove(ctx, declared); err != nil {
			return err
		}
		return choices.Forget(ctx, step, choices.Address)
	}
	return workflow.Func(PublishTask, p.apply).WithRemoval(remove).WithRender(p.render).
		WithDeclared(declared[0].Objects).WithPermissions(slices.Concat(needs, choices.Permissions())...)
}

func (p publication) render() ([]workflow.Object, error) {
	// YAML cannot add to a record without replacing it.
	p.annotates = true
	next := newConfigMap()
	_, err := (&decision{publication: p}).fill(nil, next)
	return []workflow.Object{next}, err
}

// named returns what the record is to say.
func (p publication) named() choices.Values {
	named := choices.Values{}
	if p.ResetEndpoint || p.Chosen.Server != "" && !p.annotates {
		named[choices.Endpoint] = p.Chosen.Server
	}
	if p.ResetCA || len(p.Chosen.CA) > 0 && !p.annotates {
		named[choices.CA] = string(p.Chosen.CA)
	}
	return named
}

func (p publication) apply(ctx context.Context, step *workflow.Step) error {
	d := &decision{publication: p, probe: newProbe(ctx)}
	put := func(ctx context.Context, pass *choices.Pass) error {
		d.follow(pass.Values)
		_, err := pass.Put(ctx, newConfigMap(), func(live, next workflow.Object) ([]string, error) {
			published, _ := live.(*corev1.ConfigMap)
			return d.fill(published, next.(*corev1.ConfigMap))
		})
		return err
	}
	err := choices.Follow(ctx, step, choices.Address, p.named(), put)
	if err == nil {
		for _, warning := range d.warnings {
			step.Warnf("%s", warning)
		}
	}
	return err
}

// follow takes in the record, which overrules this run where another has named something since.
func (d *decision) follow(recorded choices.Values) {
	d.recorded = recorded
	named := d.named()
	if value, has := named[choices.Endpoint]; has && value != recorded[choices.Endpoint] {
		d.Chosen.Server, d.ResetEndpoint = "", false
	}
	if value, has := named[choices.CA]; has && value != recorded[choices.CA] {
		d.Chosen.CA, d.ResetCA = nil, false
	}
}

// fill makes next, a copy of live or else a new ConfigMap, say what is decided.
func (d *decision) fill(live, next *corev1.ConfigMap) (diff []string, err error) {
	var problem error
	if d.live, d.published, d.warnings = newConfigMap(), (Info{}), nil; live != nil {
		d.live = live
		d.published, problem = parse(live.Data[bootstrapapi.KubeConfigKey])
	}
	want, err := d.decide()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", workflow.ErrInvalid, err)
	}
	diff = describeChange(d.published, want, problem)
	d.annotate(next, want, len(diff) > 0)
	if len(diff) == 0 {
		return nil, nil
	}
	maps.DeleteFunc(next.Data, func(key, _ string) bool { return strings.HasPrefix(key, bootstrapapi.JWSSignatureKeyPrefix) })
	if next.Data == nil {
		next.Data = map[string]string{}
	}
	next.Data[bootstrapapi.KubeConfigKey], err = want.kubeconfig()
	return diff, err
}
