package testutil_test

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

func TestMain(m *testing.M) { tu.Main(m) }

func TestTheFakesAnswerAsTheRealServerDoes(t *testing.T) {
	tu.OnEachBackend(t, func(t *testing.T, b tu.Backend) {
		ctx, secrets, bindings := t.Context(), b.Client.CoreV1().Secrets("default"), b.Client.RbacV1().ClusterRoleBindings()
		var reasons []metav1.StatusReason
		note := func(_ runtime.Object, err error) { reasons = append(reasons, apierrors.ReasonForError(err)) }
		named := metav1.ObjectMeta{Name: "x"}

		note(b.Client.CoreV1().Secrets("absent").Create(ctx, &corev1.Secret{ObjectMeta: named}, metav1.CreateOptions{}))
		tu.Must(secrets.Create(ctx, &corev1.Secret{ObjectMeta: named}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}))(t)
		secret := tu.Must(secrets.Create(ctx, &corev1.Secret{ObjectMeta: named, StringData: map[string]string{"k": "v"}}, metav1.CreateOptions{}))(t)
		tu.Equal(t, secret.Data, map[string][]byte{"k": []byte("v")})
		secret.Labels = map[string]string{"a": "b"}
		tu.Must(secrets.Update(ctx, secret, metav1.UpdateOptions{}))(t)
		note(secrets.Update(ctx, secret, metav1.UpdateOptions{}))
		note(nil, secrets.Delete(ctx, "x", *metav1.NewRVDeletionPrecondition(secret.ResourceVersion)))

		binding := tu.Must(bindings.Create(ctx, &rbacv1.ClusterRoleBinding{
			ObjectMeta: named, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "view"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "u"}},
		}, metav1.CreateOptions{}))(t)
		tu.Equal(t, binding.Subjects[0].APIGroup, rbacv1.GroupName)
		binding.RoleRef.Name = "edit"
		note(bindings.Update(ctx, binding, metav1.UpdateOptions{}))
		tu.Equal(t, reasons, []metav1.StatusReason{"NotFound", "Conflict", "Conflict", "Invalid"})

		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		_, err := secrets.Get(cancelled, "x", metav1.GetOptions{})
		tu.Fails(t, err, context.Canceled.Error())
	})
}
