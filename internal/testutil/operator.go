package testutil

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Karmadas is karmada-operator's resource, on a host cluster.
var Karmadas = schema.GroupVersionResource{Group: "operator.karmada.io", Version: "v1alpha1", Resource: "karmadas"}

// Host does on a host cluster what karmada-operator would, in the namespace "default".
type Host struct {
	kubernetes.Interface
	Karmadas dynamic.ResourceInterface
}

// NewHost installs the CRD of Karmadas, with no schema, unless one is there.
func NewHost(t testing.TB, admin *rest.Config) Host {
	t.Helper()
	cp := &ControlPlane{Client: Client(t, admin), Dynamic: Must(dynamic.NewForConfig(admin))(t)}
	cp.InstallCRD(t, Karmadas, "Karmada", "Namespaced")
	return Host{cp.Client, cp.Dynamic.Resource(Karmadas).Namespace(metav1.NamespaceDefault)}
}

// Create makes a Karmada that is not Ready, and its admin's Secret <name>-admin-config.
func (h Host) Create(t testing.TB, name string, admin *rest.Config, annotations map[string]string) {
	t.Helper()
	h.SetKubeconfig(t, name, Kubeconfig(t, admin))
	karmada := Unstructured(t, `{apiVersion: operator.karmada.io/v1alpha1, kind: Karmada, metadata: {name: `+name+`}, spec: {}}`)
	karmada.SetAnnotations(annotations)
	Must(h.Karmadas.Create(t.Context(), karmada, metav1.CreateOptions{}))(t)
}

// SetKubeconfig creates or replaces the admin's Secret.
func (h Host) SetKubeconfig(t testing.TB, name string, kubeconfig []byte) {
	t.Helper()
	secrets := h.CoreV1().Secrets(metav1.NamespaceDefault)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name + "-admin-config"}, Data: map[string][]byte{"karmada.config": kubeconfig}}
	_, err := secrets.Update(t.Context(), secret, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = secrets.Create(t.Context(), secret, metav1.CreateOptions{})
	}
	Check(t, err)
}

// SetReady writes the status that the end of the operator's init job does, or with False its start.
func (h Host) SetReady(t testing.TB, name string, ready metav1.ConditionStatus) {
	t.Helper()
	h.Patch(t, name, fmt.Sprintf(`{"status": {"secretRef": {"namespace": "default", "name": "%s-admin-config"},
		"conditions": [{"type": "Ready", "status": %q, "reason": "Completed", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"}]}}`, name, ready), "status")
}

// Patch sends a JSON merge patch.
func (h Host) Patch(t testing.TB, name, patch string, subresource ...string) {
	t.Helper()
	Must(h.Karmadas.Patch(t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...))(t)
}

// Annotate sets the annotation karmada-bootstrap/<key>, or with no value removes it.
func (h Host) Annotate(t testing.TB, name, key, value string) {
	t.Helper()
	text := "null"
	if value != "" {
		text = string(Must(json.Marshal(value))(t))
	}
	h.Patch(t, name, fmt.Sprintf(`{"metadata": {"annotations": {"karmada-bootstrap/%s": %s}}}`, key, text))
}

// AwaitCommand returns a Karmada's register command, once it holds the phrase.
func (h Host) AwaitCommand(t testing.TB, name, phrase string) string {
	t.Helper()
	return AwaitText(t, func() (string, error) {
		secret, err := h.CoreV1().Secrets(metav1.NamespaceDefault).Get(t.Context(), name+"-register-command", metav1.GetOptions{})
		return string(secret.Data["command"]), err
	}, phrase)
}

// AwaitEvent waits for an Event whose "name type reason: message" holds all the phrases, and returns that line.
func AwaitEvent(t testing.TB, client kubernetes.Interface, phrases ...string) (line string) {
	t.Helper()
	Eventually(t, func() error {
		events, err := client.CoreV1().Events("").List(t.Context(), metav1.ListOptions{})
		var seen []string
		for _, e := range events.Items {
			line = fmt.Sprintf("%s %s %s: %s", e.InvolvedObject.Name, e.Type, e.Reason, e.Message)
			if holdsAll(line, phrases) {
				return nil
			}
			seen = append(seen, line)
		}
		return fmt.Errorf("no Event has %q (%w):\n%s", phrases, err, strings.Join(seen, "\n"))
	})
	return line
}

// AwaitPage waits until the status code and the body of an HTTP page hold all the phrases.
func AwaitPage(t testing.TB, url string, phrases ...string) string {
	t.Helper()
	return AwaitText(t, func() (string, error) {
		// A page of metrics is costly to make.
		time.Sleep(50 * time.Millisecond)
		response, err := http.DefaultClient.Do(Must(http.NewRequestWithContext(t.Context(), http.MethodGet, url, http.NoBody))(t))
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		return response.Status + "\n" + string(body), err
	}, phrases...)
}

// AwaitText calls read until its text holds all the phrases.
func AwaitText(t testing.TB, read func() (string, error), phrases ...string) (text string) {
	t.Helper()
	Eventually(t, func() (err error) {
		text, err = read()
		if err == nil && !holdsAll(text, phrases) {
			return fmt.Errorf("want %q in:\n%s", phrases, text)
		}
		return err
	})
	return text
}

func holdsAll(text string, phrases []string) bool {
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			return false
		}
	}
	return true
}
