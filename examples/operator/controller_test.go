package main

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

func TestTheControllerKeepsAControlPlaneRight(t *testing.T) {
	// One server is both the host cluster and the control plane.
	cp := tu.Start(t, tu.Options{})
	cp.StartApprover(t)
	ctx, secrets := t.Context(), cp.Client.CoreV1().Secrets("default")
	admin := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "admin"}, Data: map[string][]byte{kubeconfigKey: tu.Kubeconfig(t, cp.Admin())}}
	tu.Must(secrets.Create(ctx, admin, metav1.CreateOptions{}))(t)

	stopped := make(chan error)
	go func() {
		stopped <- start(ctx, controller{namespace: "default", adminSecret: "admin", resync: 100 * time.Millisecond}, cp.Kubeconfig, false)
	}()
	t.Cleanup(func() { tu.Check(t, <-stopped) })
	commandWith := func(phrase string) (line string) {
		tu.Eventually(t, func() error {
			secret, err := secrets.Get(ctx, commandSecret, metav1.GetOptions{})
			if line = string(secret.Data[commandKey]); err == nil && !strings.Contains(line, phrase) {
				return errors.New("the command lacks " + phrase)
			}
			return err
		})
		return line
	}

	first := commandWith("karmadactl register 127.0.0.1:")
	tu.Must(tu.Register(t, first, "member1"))(t)

	cp.Delete(t, tu.Named("ConfigMap", "kube-public", "cluster-info"))
	tu.Eventually(t, func() error {
		_, err := tu.Register(t, first, "member2")
		return err
	})

	next, rotated := tu.NewCA(t), cp.Admin()
	rotated.CAData = slices.Concat(cp.CA.Cert, next.Cert)
	admin.Data[kubeconfigKey], admin.Annotations = tu.Kubeconfig(t, rotated), map[string]string{endpointAnnotation: "karmada.example:5443"}
	tu.Must(secrets.Update(ctx, admin, metav1.UpdateOptions{}))(t)
	second := commandWith("register karmada.example:5443")
	tu.Contains(t, second, tu.Must(clusterinfo.Info{CA: next.Cert}.Pins())(t)[0], tu.Flag(first, "--token"))
	tu.Equal(t, len(tu.Must(tokens.List(ctx, cp.Client))(t)), 1)
}
