package workflow_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestEveryKindIsCreatedOnceAndTheCallersObjectsAreUntouched(t *testing.T) {
	tu.Versioned(t)
	tu.OnEachBackend(t, func(t *testing.T, b tu.Backend) {
		meta := metav1.ObjectMeta{Namespace: "fresh", Name: "x"}
		objs := []workflow.Object{
			&rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "x"}, Subjects: []rbacv1.Subject{{Kind: "Group", Name: "g"}, {Kind: "ServiceAccount", Name: "x"}}},
			&rbacv1.Role{ObjectMeta: meta},
			&corev1.Secret{ObjectMeta: meta, StringData: map[string]string{"k": "v"}},
			&corev1.ServiceAccount{ObjectMeta: meta, ImagePullSecrets: []corev1.LocalObjectReference{{Name: "x"}}},
			&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "fresh"}},
			configMap("x", "k", "v"), binding("x", "x", "u"), role("x", "get"),
		}
		before := string(tu.Must(json.Marshal(objs))(t))

		tu.Equal(t, strings.Count(apply(t, b.Client, objs...).String(), "created"), 8)
		b.Take().Within(t, 9, 8)
		tu.Equal(t, apply(t, b.Client, objs...).Changed(), false)
		b.Take().Within(t, 8, 0)
		tu.Equal(t, string(tu.Must(json.Marshal(objs))(t)), before)
	})
}

func TestOnlyADifferenceInMeaningIsWritten(t *testing.T) {
	split := role("x", "list")
	split.Rules = append(split.Rules, role("x", "get", "get").Rules...)
	aggregated := role("x", "get")
	aggregated.AggregationRule = &rbacv1.AggregationRule{ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: map[string]string{"a": "b"}}}}
	noName := role("x", "get")
	noName.Rules[0].ResourceNames = []string{""}
	secret := func(kind corev1.SecretType, value string) *corev1.Secret {
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "x"}, Type: kind, StringData: map[string]string{"k": value}}
	}
	for name, c := range map[string]struct {
		live, want workflow.Object
		action     workflow.Action
		diff       []string
	}{
		"rules split and repeated": {split, role("x", "get", "list"), workflow.Unchanged, nil},
		"subjects reordered":       {binding("x", "r", "b", "a"), binding("x", "r", "a", "b"), workflow.Unchanged, nil},
		"another's data key":       {configMap("x", "k", "v", "more", "v"), configMap("x", "k", "v"), workflow.Unchanged, nil},
		"verbs":                    {role("x", "get", "delete"), role("x", "get", "list"), workflow.Updated, []string{"- allow delete on pods", "+ allow list on pods"}},
		"the empty name":           {noName, role("x", "get"), workflow.Updated, []string{"+ allow get on pods"}},
		"aggregation":              {aggregated, role("x", "get"), workflow.Updated, nil},
		"an extra subject":         {binding("x", "r", "a", "b"), binding("x", "r", "a"), workflow.Updated, []string{"- subject User b"}},
		"roleRef":                  {binding("x", "old", "a"), binding("x", "new", "a"), workflow.Recreated, []string{"- roleRef ClusterRole old", "+ roleRef ClusterRole new"}},
		"data":                     {configMap("x", "k", "1"), configMap("x", "k", "2"), workflow.Updated, []string{`- data[k] "1"`, `+ data[k] "2"`}},
		"a pasted token":           {configMap("x", "k", "abcdef.0123456789abcdef"), configMap("x", "k", "2"), workflow.Updated, []string{"~ data[k]"}},
		"a secret":                 {secret("", "one"), secret("", "two"), workflow.Updated, []string{"~ data[k]"}},
		"a secret's type":          {secret("a/b", "one"), secret("Opaque", "one"), workflow.Recreated, []string{"- type a/b", "+ type Opaque"}},
	} {
		t.Run(name, func(t *testing.T) {
			tu.OnEachBackend(t, func(t *testing.T, b tu.Backend) {
				apply(t, b.Client, c.live)
				got := apply(t, b.Client, c.want).Entries[0]
				tu.Equal(t, got.Action, c.action)
				if name != "aggregation" { // Its controller is changing the rules meanwhile.
					tu.Equal(t, got.Diff, c.diff)
				}
			})
		})
	}
}

func TestOtherPeoplesMetadataSurvivesARecreation(t *testing.T) {
	tu.OnEachBackend(t, func(t *testing.T, b tu.Backend) {
		ctx, bindings := t.Context(), b.Client.RbacV1().ClusterRoleBindings()
		owner := tu.Must(b.Client.RbacV1().ClusterRoles().Create(ctx, role("owner", "get"), metav1.CreateOptions{}))(t)
		theirs := binding("x", "old", "a")
		theirs.Labels, theirs.Annotations = map[string]string{"team": "a"}, map[string]string{"why": "because"}
		theirs.OwnerReferences = []metav1.OwnerReference{{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "ClusterRole", Name: "owner", UID: owner.UID}}
		tu.Must(bindings.Create(ctx, theirs, metav1.CreateOptions{}))(t)

		tu.Must(workflow.Run(ctx, b.Client, []workflow.Task{tasks(binding("x", "new", "a"))[0].WithLabels(map[string]string{"ours": "1"})}))(t)
		live := tu.Must(bindings.Get(ctx, "x", metav1.GetOptions{}))(t)
		tu.Equal(t, live.RoleRef.Name, "new")
		tu.Equal(t, live.Labels, theirs.Labels)
		tu.Equal(t, live.Annotations, theirs.Annotations)
		tu.Equal(t, live.OwnerReferences, theirs.OwnerReferences)
	})
}

func TestCallersLabelsAreKeptUpOnlyOnWhatWeMade(t *testing.T) {
	client := tu.NewFake()
	tu.Must(client.CoreV1().ConfigMaps("default").Create(t.Context(), configMap("theirs"), metav1.CreateOptions{}))(t)
	apply(t, client, configMap("ours"))
	task := workflow.Objects("test", configMap("theirs"), configMap("ours")).WithLabels(map[string]string{"a": "b"})
	tu.Equal(t, tu.Must(workflow.Run(t.Context(), client, []workflow.Task{task}))(t).String(),
		"ConfigMap default/theirs unchanged\nConfigMap default/ours updated\n    + labels[a] \"b\"\n")
}

func TestWhatAnAdminTookOverIsKept(t *testing.T) {
	tu.OnEachBackend(t, func(t *testing.T, b tu.Backend) {
		takenOver := role("x", "get")
		takenOver.Annotations = map[string]string{rbacv1.AutoUpdateAnnotationKey: "false"}
		apply(t, b.Client, takenOver)
		b.Take()
		tu.Contains(t, apply(t, b.Client, role("x", "list")).String(), "kept (an admin took it over", "+ allow list")
		tu.Contains(t, tu.Must(workflow.Remove(t.Context(), b.Client, tasks(role("x"))))(t).String(), "kept")
		b.Take().Within(t, 2, 0)
	})
}

func TestAFinalizerIsNamedAndNothingIsLost(t *testing.T) {
	cp := tu.Shared(t)
	held := binding("x", "old", "a")
	held.Finalizers = []string{"example.com/hold"}
	apply(t, cp.Client, held)

	_, err := workflow.Run(t.Context(), cp.Client, tasks(binding("x", "new", "a")))
	tu.Fails(t, err, "must be replaced", "example.com/hold")
	tu.Equal(t, tu.Must(cp.Client.RbacV1().ClusterRoleBindings().Get(t.Context(), "x", metav1.GetOptions{}))(t).DeletionTimestamp, nil)

	_, err = workflow.Remove(t.Context(), cp.Client, tasks(held), workflow.RetryFor(100*time.Millisecond))
	tu.Fails(t, err, "stays in effect", "example.com/hold")
}

func TestCreatesComeFirstAfterAMissUntilOneExists(t *testing.T) {
	client := tu.NewFake()
	apply(t, client, configMap("c"), configMap("d"))
	client.Take()
	var each []workflow.Task
	for _, name := range []string{"a", "b", "c", "d"} {
		each = append(each, workflow.Objects(name, configMap(name)))
	}
	tu.Must(workflow.Run(t.Context(), client, each))(t)
	tu.Equal(t, strings.ReplaceAll(strings.Join(client.Take(), " "), " configmaps", ""), "get create create create get get")
}

func manyRoles(n int) []workflow.Object {
	var objs []workflow.Object
	for i := range n {
		objs = append(objs, role(fmt.Sprintf("r%03d", n-i), "get"))
	}
	return objs
}

func TestManyObjectsAreListedAndReportedInOrder(t *testing.T) {
	tu.Concurrent(t)
	tu.OnEachBackend(t, func(t *testing.T, b tu.Backend) {
		objs := manyRoles(60)
		for i, e := range apply(t, b.Client, objs...).Entries {
			tu.Equal(t, e.Name, objs[i].GetName())
		}
		b.Take().Within(t, 61, 60)
		objs[7] = role(objs[7].GetName(), "list")
		apply(t, b.Client, objs...)
		b.Take().Within(t, 2, 1)
	})
}

func TestConcurrencyIsBounded(t *testing.T) {
	tu.Concurrent(t)
	cp := tu.Shared(t)
	const limit = 3
	var inFlight, most atomic.Int32
	full := make(chan struct{})
	open := sync.OnceFunc(func() { close(full) })
	traffic := tu.Traffic{Fault: func(_ int, r *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		if r.Method == http.MethodPost {
			n := inFlight.Add(1)
			defer inFlight.Add(-1)
			if n >= limit {
				most.CompareAndSwap(0, limit)
				most.CompareAndSwap(limit, n)
				open()
			}
			<-full
		}
		return send()
	}}
	tu.Must(workflow.Run(t.Context(), traffic.Client(t, cp.Admin()), tasks(manyRoles(60)...), workflow.Concurrency(limit)))(t)
	tu.Equal(t, most.Load(), limit)
}

func TestARefusedListFallsBackToGets(t *testing.T) {
	client := tu.NewFake()
	apply(t, client, manyRoles(5)...)
	client.Take()
	client.PrependReactor("list", "*", fail(-1, apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no"))))
	tu.Equal(t, apply(t, client, manyRoles(5)...).Changed(), false)
	tu.Equal(t, client.Take().Count("get"), 5)
}

func TestCreateOnlySendsNothingButCreates(t *testing.T) {
	tu.OnEachBackend(t, func(t *testing.T, b tu.Backend) {
		apply(t, b.Client, configMap("old", "k", "theirs"))
		task := workflow.Objects("test", configMap("old", "k", "ours"), configMap("a"), configMap("b")).WithLabels(map[string]string{"team": "a"}).CreateOnly()
		dry := tu.Must(workflow.Run(t.Context(), b.Client, []workflow.Task{task}, workflow.DryRun()))(t)
		b.Take()
		report := tu.Must(workflow.Run(t.Context(), b.Client, []workflow.Task{task}, workflow.Owner("me")))(t)
		b.Take().Within(t, 3, 3)
		tu.Equal(t, report.Entries, dry.Entries)
		tu.Contains(t, report.String(), "ConfigMap default/old unchanged (already there", "ConfigMap default/a created")

		configMaps := b.Client.CoreV1().ConfigMaps("default")
		tu.Equal(t, tu.Must(configMaps.Get(t.Context(), "old", metav1.GetOptions{}))(t).Data["k"], "theirs")
		tu.Equal(t, tu.Must(configMaps.Get(t.Context(), "a", metav1.GetOptions{}))(t).Labels, map[string]string{"team": "a"})
		tu.Equal(t, tu.Must(workflow.Permissions([]workflow.Task{task}))(t), []workflow.Permission{{Verb: "create", Resource: "configmaps", Namespace: "default"}})
	})
	tu.Fails(t, workflow.Validate([]workflow.Task{ownRead.CreateOnly()}), "CreateOnly is for a task of Objects")
}

func TestBeforeUpdateCanKeepWhatOthersChanged(t *testing.T) {
	tu.OnEachBackend(t, func(t *testing.T, b tu.Backend) {
		apply(t, b.Client, configMap("a", "k", "theirs"), configMap("b", "k", "wrong"), configMap("c", "k", "ours"))
		task := workflow.Objects("test", configMap("a", "k", "ours"), configMap("b", "k", "ours"), configMap("c", "k", "ours"), configMap("d", "k", "ours"))
		report := tu.Must(workflow.Run(t.Context(), b.Client, []workflow.Task{task.BeforeUpdate(func(live, next workflow.Object) {
			if name := live.GetName(); name == "c" || name == "d" {
				t.Errorf("called for %s, which needs no update", name)
			}
			if live.(*corev1.ConfigMap).Data["k"] == "theirs" {
				next.(*corev1.ConfigMap).Data["k"] = "theirs"
			}
		})}))(t)
		tu.Contains(t, report.String(), "default/a unchanged", "default/b updated", "default/d created")
	})
}
