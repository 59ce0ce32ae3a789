package api_test

import (
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestMain(m *testing.M) { tu.Main(m) }

func TestOneObjectFromCreateToDelete(t *testing.T) {
	tu.OnEachBackend(t, func(t *testing.T, b tu.Backend) {
		ctx := t.Context()
		_, err := api.Get[*corev1.ConfigMap](ctx, b.Client, "default", "x")
		tu.Fails(t, err, `get configmaps "x" in namespace "default"`, "not found")
		tu.Equal(t, tu.Must(api.Find[*corev1.ConfigMap](ctx, b.Client, "default", "x"))(t), nil)

		first := tu.Must(api.Create(ctx, b.Client, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "x"}}))(t)
		var listed []workflow.Ref
		tu.Check(t, api.List(ctx, b.Client, "default", metav1.ListOptions{}, func(obj *corev1.ConfigMap) { listed = append(listed, api.Ref(obj)) }))
		tu.Equal(t, listed, []workflow.Ref{{Resource: "configmaps", Kind: "ConfigMap", Namespace: "default", Name: "x"}})

		changed := first.DeepCopy()
		changed.Data = map[string]string{"k": "v"}
		changed = tu.Must(b.Client.CoreV1().ConfigMaps("default").Update(ctx, changed, metav1.UpdateOptions{}))(t)
		b.Take()
		tu.Equal(t, apierrors.ReasonForError(api.Delete(ctx, b.Client, first)), metav1.StatusReasonConflict)
		b.Take().Within(t, 1, 1)
		tu.Check(t, api.Delete(ctx, b.Client, changed))
		tu.Equal(t, apierrors.ReasonForError(api.Delete(ctx, b.Client, changed)), metav1.StatusReasonNotFound)
	})
}

func TestOnlyTheAnswerAboutTheObjectMeansAbsent(t *testing.T) {
	client := fake.NewClientset()
	client.PrependReactor("get", "*", func(k8stesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewGenericServerResponse(http.StatusNotFound, "get", schema.GroupResource{Resource: "secrets"}, "x", "", 0, true)
	})
	_, err := api.Find[*corev1.Secret](t.Context(), client, "default", "x")
	tu.Fails(t, err, "does not serve this resource")
}
