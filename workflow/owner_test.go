package workflow_test

import (
	"context"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestTwoInstallersLeaveEachOthersLabelsAndTokens(t *testing.T) {
	for _, names := range [][2]string{{"first", "second"}, {"first", ""}, {"", "second"}} {
		cp, ctx := bootstraptest.New(), t.Context()
		configs := map[string]bootstrap.Config{}
		for _, name := range names {
			configs[name] = bootstrap.Config{Info: cp.Info, Labels: map[string]string{"by": name}, Tokens: []tokens.Spec{{Token: tu.Must(tokens.Generate())(t)}}}
			tu.Must(bootstrap.Ensure(ctx, cp, configs[name], workflow.Owner(name)))(t)
		}
		for _, name := range names {
			tu.Omits(t, tu.Must(bootstrap.Ensure(ctx, cp, configs[name], workflow.Owner(name)))(t).String(), "updated")
		}
		report := tu.Must(bootstrap.Remove(ctx, cp, configs[names[1]], workflow.Owner(names[1])))(t)
		tu.Equal(t, actions(report)[workflow.Deleted], 1)
		left := tu.Must(tokens.List(ctx, cp))(t)
		tu.Equal(t, len(left), 1)
		tu.Equal(t, left[0].ID, configs[names[0]].Tokens[0].Token.ID())
	}
}

func TestOwnersDoNotDropEachOthersFields(t *testing.T) {
	client := tu.NewFake()
	for _, want := range []bool{true, false} {
		for owner, field := range map[string]string{"a": "paused: true,", "b": "replicas: 2,"} {
			tu.Equal(t, tu.Must(workflow.Run(t.Context(), client, tasks(deployment(t, field, "", "")), workflow.Owner(owner)))(t).Changed(), want)
		}
	}
}

func TestTheOwnerReachesNestedRunsAndRendering(t *testing.T) {
	client, ctx := tu.NewFake(), t.Context()
	own := workflow.Func("own", func(ctx context.Context, step *workflow.Step) error {
		tu.Must(step.Run(ctx, tasks(configMap("nested"))))(t)
		tu.Must(step.Run(ctx, tasks(configMap("shared")), workflow.Owner("")))(t)
		tu.Must(workflow.Run(ctx, step.Client, []workflow.Task{tasks(configMap("separate"))[0].WithLabels(step.Labels)}))(t)
		for name, want := range map[string]bool{"nested": true, "shared": false, "separate": true} {
			tu.Equal(t, step.Owns(tu.Must(step.Client.CoreV1().ConfigMaps("default").Get(ctx, name, metav1.GetOptions{}))(t)), want)
		}
		return nil
	})
	tu.Must(workflow.Run(ctx, client, []workflow.Task{own}, workflow.Owner("me")))(t)
	tu.Equal(t, tu.Must(workflow.Remove(ctx, client, tasks(configMap("nested"), configMap("shared"))))(t).String(),
		"ConfigMap default/shared deleted\nConfigMap default/nested kept (it belongs to \"me\")\nwarning: objects were kept that belong to \"me\"; to delete them, remove as that owner, or with the option to take all\n")
	tu.Fails(t, workflow.Validate([]workflow.Task{own.WithLabels(map[string]string{workflow.OwnerLabel: "me"})}, workflow.Owner("you")), `its owner is "me", and the run's is "you"`)

	var out strings.Builder
	tu.Must(workflow.Render(&out, tasks(configMap("x")), workflow.Owner("me")))(t)
	tu.Contains(t, out.String(), workflow.OwnerLabel+": me\n")
	tu.Fails(t, workflow.Validate(nil, workflow.Owner("Not a label")), `owner "Not a label"`)
}

func TestDeclaringRenderedObjectsAgainTakesNothingOver(t *testing.T) {
	client, ctx := tu.NewFake(), t.Context()
	tu.Must(client.CoreV1().ConfigMaps("default").Create(ctx, configMap("theirs"), metav1.CreateOptions{}))(t)
	again := tasks(tu.Must(tasks(configMap("theirs"))[0].WithLabels(map[string]string{workflow.OwnerLabel: "me"}).Objects())(t)...)
	tu.Equal(t, tu.Must(workflow.Run(ctx, client, again))(t).String(), "ConfigMap default/theirs unchanged\n")
	tu.Contains(t, tu.Must(workflow.Remove(ctx, client, again))(t).String(), "kept (another installer")
}

func TestDeclaredOwnerReferencesReachAnExistingObject(t *testing.T) {
	tu.OnEachBackend(t, func(t *testing.T, b tu.Backend) {
		configMaps := b.Client.CoreV1().ConfigMaps("default")
		owner := func(name string) metav1.OwnerReference {
			uid := tu.Must(configMaps.Create(t.Context(), configMap(name), metav1.CreateOptions{}))(t).UID
			return metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: name, UID: uid}
		}
		theirs, ours, owned := owner("theirs"), owner("ours"), configMap("owned")
		owned.OwnerReferences = []metav1.OwnerReference{theirs}
		tu.Must(configMaps.Create(t.Context(), owned, metav1.CreateOptions{}))(t)

		owned.OwnerReferences = []metav1.OwnerReference{ours}
		tu.Equal(t, apply(t, b.Client, owned).Entries[0].Diff, []string{"~ ownerReferences"})
		tu.Equal(t, tu.Must(configMaps.Get(t.Context(), "owned", metav1.GetOptions{}))(t).OwnerReferences, []metav1.OwnerReference{theirs, ours})
		tu.Equal(t, apply(t, b.Client, owned).Changed(), false)
	})
}

func TestASecretDeclaredWithNoTypeKeepsItsOwn(t *testing.T) {
	tu.OnEachBackend(t, func(t *testing.T, b tu.Backend) {
		secrets, meta := b.Client.CoreV1().Secrets("default"), metav1.ObjectMeta{Namespace: "default", Name: "tls"}
		theirs := &corev1.Secret{ObjectMeta: meta, Type: corev1.SecretTypeTLS, StringData: map[string]string{"tls.crt": "c", "tls.key": "k"}}
		uid := tu.Must(secrets.Create(t.Context(), theirs, metav1.CreateOptions{}))(t).UID
		tu.Equal(t, apply(t, b.Client, &corev1.Secret{ObjectMeta: meta, StringData: map[string]string{"ca.crt": "ca"}}).String(), "Secret default/tls updated\n    + data[ca.crt]\n")
		live := tu.Must(secrets.Get(t.Context(), "tls", metav1.GetOptions{}))(t)
		tu.Equal(t, live.Type, corev1.SecretTypeTLS)
		tu.Equal(t, live.UID, uid)
	})
}
