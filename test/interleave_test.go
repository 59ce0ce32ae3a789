package test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	k8stesting "k8s.io/client-go/testing"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// scheduler lets several runs make their requests one at a time, in an order that a test picks.
type scheduler struct {
	// admin is for the test's own requests, and gated for the runs'.
	admin, gated kubernetes.Interface
	// active is the one run that is not waiting, or nil while the test itself goes on.
	active *steppedRun
}

type steppedRun struct {
	proceed, waiting chan struct{}
	// next is the verb of the request that it is about to make.
	next         string
	done, killed bool
	err          error
}

var errKilled = errors.New("killed")

// gate holds a run's request until the test lets it go.
func (s *scheduler) gate(verb string) error {
	r := s.active
	if r == nil {
		return nil
	}
	if !r.killed {
		r.next = verb
		r.waiting <- struct{}{}
		<-r.proceed
	}
	if r.killed {
		return errKilled
	}
	return nil
}

func inMemory() *scheduler {
	cp := bootstraptest.New()
	s := &scheduler{admin: cp, gated: cp}
	cp.PrependReactor("*", "*", func(action k8stesting.Action) (bool, runtime.Object, error) {
		err := s.gate(action.GetVerb())
		return err != nil, nil, err
	})
	return s
}

func onServer(t *testing.T) *scheduler {
	cp := tu.Shared(t)
	s := &scheduler{admin: cp.Client}
	traffic := &tu.Traffic{Fault: func(_ int, r *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		if err := s.gate(tu.Verb(r)); err != nil {
			return nil, err
		}
		return send()
	}}
	s.gated = traffic.Client(t, cp.Admin())
	return s
}

// start returns a run that is about to make its first request.
func (s *scheduler) start(t *testing.T, task workflow.Task) *steppedRun {
	r := &steppedRun{proceed: make(chan struct{}), waiting: make(chan struct{})}
	s.active = r
	go func() {
		_, r.err = workflow.Run(t.Context(), s.gated, []workflow.Task{task})
		r.done = true
		r.waiting <- struct{}{}
	}()
	<-r.waiting
	s.active = nil
	return r
}

// step lets r make one request.
func (s *scheduler) step(r *steppedRun) {
	s.active = r
	r.proceed <- struct{}{}
	<-r.waiting
	s.active = nil
}

// choiceUnderTest is one recorded choice, whose values are strings. The empty one names nothing.
type choiceUnderTest struct {
	task     func(value string) workflow.Task
	recorded func(*testing.T, kubernetes.Interface) string
	// effective returns the value that the objects give, and fails the test if they are unsafe.
	effective func(*testing.T, kubernetes.Interface) string
	// tidy fails the test if anything is left that value does not need.
	tidy func(t *testing.T, client kubernetes.Interface, value string)
}

// overlap is two runs on one control plane, with the invariants checked after each step.
type overlap struct {
	*scheduler
	choiceUnderTest
	t     *testing.T
	label string
	runs  [2]*steppedRun
	named [2]string
}

// advance gives run i this many requests, or with -1 all that it wants.
func (r *overlap) advance(i, requests int) {
	for run := r.runs[i]; requests != 0 && !run.done; requests-- {
		reads := run.next == "get" || run.next == "list"
		if r.step(run); reads && !run.done {
			continue
		}
		effective, recorded := r.effective(r.t, r.admin), r.recorded(r.t, r.admin)
		for j, other := range r.runs {
			succeeded := other.done && other.err == nil && r.named[j] != ""
			// Only another run's own choice may replace it.
			if succeeded && effective != r.named[j] && (recorded == r.named[j] || recorded != r.named[1-j]) {
				r.t.Fatalf("%s: %s reported success, and now %s is in effect and %s recorded", r.label, r.named[j], effective, recorded)
			}
		}
	}
}

func (r *overlap) finish(from string) {
	for i, run := range r.runs {
		r.advance(i, -1)
		mayLose := r.named[0] != r.named[1] && !slices.Contains(r.named[:], "")
		if run.err != nil && !run.killed && (!mayLose || !errors.Is(run.err, bootstrap.ErrSuperseded)) {
			r.t.Fatalf("%s: run %d: %v", r.label, i, run.err)
		}
	}
	recorded := r.recorded(r.t, r.admin)
	if recorded != from && from != "" && !slices.Contains(r.named[:], recorded) {
		r.t.Fatalf("%s: nobody named %s", r.label, recorded)
	}
	if effective := r.effective(r.t, r.admin); effective != recorded && !r.runs[0].killed {
		r.t.Fatalf("%s: both runs ended with %s in effect and %s recorded", r.label, effective, recorded)
	}
	// A plain run repairs whatever is left, and then there is nothing to change.
	for _, mayChange := range []bool{true, false} {
		report, err := workflow.Run(r.t.Context(), r.admin, []workflow.Task{r.task("")})
		if err != nil || report.Changed() && !mayChange {
			r.t.Fatalf("%s: a plain run afterwards: %v\n%s", r.label, err, report)
		}
	}
	if effective := r.effective(r.t, r.admin); effective != recorded || r.recorded(r.t, r.admin) != recorded {
		r.t.Fatalf("%s: after a plain run %s is in effect, and %s was recorded", r.label, effective, recorded)
	}
	r.tidy(r.t, r.admin, recorded)
}

// A schedule says how the two go on, once the first has made some of its requests.
var schedules = map[string]func(*overlap){
	"the second overtakes": func(r *overlap) { r.advance(1, -1) },
	"they take turns": func(r *overlap) {
		for !r.runs[0].done && !r.runs[1].done {
			r.advance(1, 1)
			r.advance(0, 1)
		}
	},
	"the second overtakes, and the first dies after one more request": func(r *overlap) {
		r.advance(1, -1)
		r.advance(0, 1)
		// No later request of a killed run reaches the server.
		r.runs[0].killed = !r.runs[0].done
	},
}

// interleave stops the first run at each of its request boundaries in turn, and
// goes on by the next of the given schedules. from is empty for a bare control plane.
func interleave(t *testing.T, plane func() *scheduler, c choiceUnderTest, from string, named [2]string, inTurn ...string) {
	for head, more := 0, true; more; head++ {
		schedule := inTurn[head%len(inTurn)]
		r := &overlap{scheduler: plane(), choiceUnderTest: c, t: t, named: named}
		r.label = fmt.Sprintf("from %q, runs %q, after %d requests %s", from, named, head, schedule)
		if from != "" {
			tu.Must(workflow.Run(t.Context(), r.admin, []workflow.Task{c.task(from)}))(t)
		}
		r.runs = [2]*steppedRun{r.start(t, c.task(named[0])), r.start(t, c.task(named[1]))}
		r.advance(0, head)
		more = !r.runs[0].done
		schedules[schedule](r)
		if r.finish(from); t.Failed() {
			t.Fatal(r.label)
		}
	}
}

// A search interleaves two runs for pairs of a choice's values.
type search func(t *testing.T, c choiceUnderTest, values ...string)

// everyPair tries each schedule, from each value and from a bare control plane.
func everyPair(t *testing.T, c choiceUnderTest, values ...string) {
	values = append(values, "")
	for _, from := range values {
		t.Run("from "+from, func(t *testing.T) {
			t.Parallel()
			for _, first := range values {
				for _, second := range values {
					for schedule := range schedules {
						interleave(t, inMemory, c, from, [2]string{first, second}, schedule)
					}
				}
			}
		})
	}
}

// somePairs changes each value to the next, against a run that names the old value and against a plain run.
func somePairs(t *testing.T, c choiceUnderTest, values ...string) {
	for i, from := range values {
		next := values[(i+1)%len(values)]
		for _, named := range [][2]string{{next, from}, {"", next}} {
			interleave(t, inMemory, c, from, named, slices.Sorted(maps.Keys(schedules))...)
		}
	}
}

const (
	generatorName = "system:karmada:agent-rbac-generator"
	confinePolicy = "karmada-bootstrap-confine-generator"
)

func exists[T any](t *testing.T, get func(context.Context, string, metav1.GetOptions) (T, error), name string) (T, bool) {
	obj, err := get(t.Context(), name, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		tu.Check(t, err)
	}
	return obj, err == nil
}

func policyObjectCount(t *testing.T, client kubernetes.Interface) int {
	api := client.AdmissionregistrationV1()
	return len(tu.Must(api.ValidatingAdmissionPolicies().List(t.Context(), metav1.ListOptions{}))(t).Items) +
		len(tu.Must(api.ValidatingAdmissionPolicyBindings().List(t.Context(), metav1.ListOptions{}))(t).Items)
}

// enforced reports whether a policy is stored, bound, and answers its probe.
func enforced(t *testing.T, client kubernetes.Interface, name string) bool {
	_, stored := exists(t, client.AdmissionregistrationV1().ValidatingAdmissionPolicies().Get, name)
	_, bound := exists(t, client.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().Get, name)
	probe := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name + "-probe"}}
	_, err := client.RbacV1().ClusterRoles().Create(t.Context(), probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return stored && bound && apierrors.IsForbidden(err)
}

var generatorMode = choiceUnderTest{
	task: func(mode string) workflow.Task { return rbac.Generator(rbac.GeneratorOptions{Mode: rbac.Mode(mode)}) },
	recorded: func(t *testing.T, client kubernetes.Interface) string {
		return string(tu.Must(bootstrap.ReadChoices(t.Context(), client))(t).Generator)
	},
	effective: func(t *testing.T, client kubernetes.Interface) string {
		role, hasRole := exists(t, client.RbacV1().ClusterRoles().Get, generatorName)
		_, bound := exists(t, client.RbacV1().ClusterRoleBindings().Get, generatorName)
		switch {
		case !hasRole || !bound || len(role.Rules[0].Resources) == 0:
			return "none"
		case role.Rules[0].Verbs[0] == "*":
			return "wildcard"
		case !enforced(t, client, confinePolicy):
			t.Error("escalate is bound without its policy")
		}
		return "confined"
	},
	tidy: func(t *testing.T, client kubernetes.Interface, mode string) {
		_, bound := exists(t, client.RbacV1().ClusterRoleBindings().Get, generatorName)
		if got := policyObjectCount(t, client); got != 2 && (got != 0 || mode != "wildcard") || !bound {
			t.Errorf("under %s there are %d objects of policies, and bound is %t", mode, got, bound)
		}
	},
}

func TestTwoRunsInterleavedAtEveryRequest(t *testing.T) {
	tu.Slow(t)
	t.Parallel()
	somePairs(t, generatorMode, "wildcard", "confined", "none")
}

func TestLongTwoRunsInterleavedAtEveryRequest(t *testing.T) {
	tu.Long(t)
	t.Parallel()
	everyPair(t, generatorMode, "wildcard", "confined", "none")
}

var removal = workflow.Func("removal", func(ctx context.Context, step *workflow.Step) error {
	_, err := step.Remove(ctx, []workflow.Task{generatorMode.task("")}, workflow.All())
	return err
})

func TestARemovalInterleavedAtEveryRequest(t *testing.T) {
	tu.Slow(t)
	interleaveRemoval(t, "confined")
}

func TestLongARemovalInterleavedAtEveryRequest(t *testing.T) {
	tu.Long(t)
	interleaveRemoval(t, "wildcard", "none", "", "confined, with its record lost")
}

func interleaveRemoval(t *testing.T, starts ...string) {
	t.Parallel()
	confine, plain := generatorMode.task("confined"), generatorMode.task("")
	for _, from := range starts {
		for _, tasks := range [][2]workflow.Task{{removal, confine}, {confine, removal}, {removal, plain}, {plain, removal}} {
			for head, more := 0, true; more; head++ {
				r := &overlap{scheduler: inMemory(), choiceUnderTest: generatorMode, t: t}
				mode, lost := strings.CutSuffix(from, ", with its record lost")
				tu.Must(workflow.Run(t.Context(), r.admin, []workflow.Task{r.task(mode)}))(t)
				if lost {
					tu.Check(t, r.admin.CoreV1().ConfigMaps("kube-system").Delete(t.Context(), "karmada-bootstrap-generator", metav1.DeleteOptions{}))
				}
				r.runs = [2]*steppedRun{r.start(t, tasks[0]), r.start(t, tasks[1])}
				r.advance(0, head)
				more = !r.runs[0].done
				r.advance(1, -1)
				r.advance(0, -1)
				for _, run := range r.runs {
					if run.err != nil && !errors.Is(run.err, bootstrap.ErrSuperseded) && (!lost || !errors.Is(run.err, rbac.ErrModeUnknown)) {
						t.Error(run.err)
					}
				}
				// Whichever came last, naming the mode again leaves it whole.
				if _, err := workflow.Run(t.Context(), r.admin, []workflow.Task{confine}); err != nil || r.effective(t, r.admin) != "confined" || t.Failed() {
					t.Fatalf("from %s, %s first, after %d requests: %v", from, tasks[0].Name(), head, err)
				}
			}
		}
	}
}

// A real server's caches lag, and each change of a policy takes it a second.
func TestLongTwoRunsInterleavedOnARealServer(t *testing.T) {
	tu.Long(t)
	t.Parallel()
	run := func(from string, named [2]string, inTurn ...string) {
		t.Run(fmt.Sprintf("from %q, runs %q", from, named), func(t *testing.T) {
			t.Parallel()
			interleave(t, func() *scheduler { return onServer(t) }, generatorMode, from, named, inTurn...)
		})
	}
	run("confined", [2]string{"", "none"}, "the second overtakes")
	run("wildcard", [2]string{"", "none"}, "they take turns")
	// In these two, the first run is granting escalate.
	run("", [2]string{"", "none"}, slices.Sorted(maps.Keys(schedules))...)
	run("none", [2]string{"confined", "none"}, slices.Sorted(maps.Keys(schedules))...)
	run("none", [2]string{"wildcard", "none"}, "the second overtakes, and the first dies after one more request")
}

// A removal can run from start to end between any two requests of a first install.
func TestARemovalDuringAFirstInstall(t *testing.T) {
	for head, more := 0, true; more; head++ {
		r := &overlap{scheduler: inMemory(), choiceUnderTest: generatorMode, t: t}
		r.runs = [2]*steppedRun{r.start(t, r.task("")), r.start(t, removal)}
		r.advance(0, head)
		more = !r.runs[0].done
		r.advance(1, -1)
		r.advance(0, -1)
		if err := errors.Join(r.runs[0].err, r.runs[1].err); err != nil || t.Failed() {
			t.Fatalf("after %d requests: %v", head, err)
		}
	}
}

func TestTheOtherChoicesInterleavedAtEveryRequest(t *testing.T) {
	tu.Slow(t)
	interleaveOtherChoices(t, somePairs)
}

func TestLongTheOtherChoicesInterleavedAtEveryRequest(t *testing.T) {
	tu.Long(t)
	interleaveOtherChoices(t, everyPair)
}

func interleaveOtherChoices(t *testing.T, interleaveAll search) {
	t.Parallel()
	chosen := func(t *testing.T, client kubernetes.Interface) bootstrap.Choices {
		return tu.Must(bootstrap.ReadChoices(t.Context(), client))(t)
	}
	nothingLeft := func(*testing.T, kubernetes.Interface, string) {}
	t.Run("no anonymous read", func(t *testing.T) {
		interleaveAll(t, choiceUnderTest{
			task: func(on string) workflow.Task {
				if on == "" {
					return rbac.AnonymousRead()
				}
				return rbac.NoAnonymousRead(on == "true")
			},
			recorded: func(t *testing.T, client kubernetes.Interface) string {
				return fmt.Sprint(chosen(t, client).NoAnonymousRead)
			},
			effective: func(t *testing.T, client kubernetes.Interface) string {
				binding, bound := exists(t, client.RbacV1().RoleBindings("kube-public").Get, "system:karmada:bootstrap-signer-clusterinfo")
				return fmt.Sprint(!bound || binding.Subjects[0].Name != "system:anonymous")
			},
			tidy: nothingLeft,
		}, "true", "false")
	})
	t.Run("token approver", func(t *testing.T) {
		interleaveAll(t, choiceUnderTest{
			task: func(approver string) workflow.Task {
				return workflow.Func("approver", func(ctx context.Context, step *workflow.Step) error {
					_, err := step.Run(ctx, []workflow.Task{rbac.Generator(rbac.GeneratorOptions{Mode: rbac.Wildcard, TokenApprover: rbac.TokenApprover(approver)}), rbac.AutoApprove(rbac.GeneratorOptions{})})
					return err
				})
			},
			recorded: func(t *testing.T, client kubernetes.Interface) string {
				return string(cmp.Or(chosen(t, client).TokenApprover, rbac.KarmadaApprover))
			},
			effective: func(t *testing.T, client kubernetes.Interface) string {
				role, found := exists(t, client.RbacV1().ClusterRoles().Get, "system:karmada:certificatesigningrequest:autoapprover")
				return map[bool]string{true: "karmada", false: "controller"}[found && len(role.Rules[0].Resources) > 0]
			},
			tidy: nothingLeft,
		}, "karmada", "controller")
	})
	t.Run("restrict agents", func(t *testing.T) {
		interleaveAll(t, choiceUnderTest{
			task: func(value string) workflow.Task {
				if on := value == "true"; value != "" {
					return rbac.RestrictAgents(rbac.RestrictOptions{On: &on})
				}
				return rbac.RestrictAgents(rbac.RestrictOptions{})
			},
			recorded: func(t *testing.T, client kubernetes.Interface) string {
				return fmt.Sprint(chosen(t, client).RestrictAgents)
			},
			effective: func(t *testing.T, client kubernetes.Interface) string {
				return fmt.Sprint(enforced(t, client, "karmada-bootstrap-restrict-agents"))
			},
			tidy: func(t *testing.T, client kubernetes.Interface, on string) {
				tu.Equal(t, policyObjectCount(t, client), map[string]int{"true": 2}[on])
			},
		}, "true", "false")
	})
	t.Run("endpoint", func(t *testing.T) {
		own := clusterinfo.Info{Server: "https://default.example", CA: tu.NewCA(t).Cert}
		interleaveAll(t, choiceUnderTest{
			task: func(endpoint string) workflow.Task {
				return clusterinfo.Publish(clusterinfo.Info{Server: endpoint}, &clusterinfo.Options{Default: own})
			},
			recorded: func(t *testing.T, client kubernetes.Interface) string {
				return cmp.Or(chosen(t, client).Endpoint, own.Server)
			},
			effective: func(t *testing.T, client kubernetes.Interface) string {
				// Nothing may be published yet.
				info, _ := clusterinfo.Read(t.Context(), client)
				return info.Server
			},
			tidy: nothingLeft,
		}, "https://a.example", "https://b.example")
	})
}
