package test

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
)

// reach returns nil if the credentials can read neither the Works of m2 nor its stored admin token, nor ask for a renewal.
func reach(t *testing.T, creds join.Credentials) error {
	config := tu.Must(creds.RESTConfig())(t)
	client := tu.Client(t, config)
	_, works := tu.Must(dynamic.NewForConfig(config))(t).Resource(tu.Works).Namespace("karmada-es-m2").List(t.Context(), metav1.ListOptions{})
	_, secret := client.CoreV1().Secrets("karmada-cluster").Get(t.Context(), "m2", metav1.GetOptions{})
	_, csr := client.CertificatesV1().CertificateSigningRequests().Get(t.Context(), "any", metav1.GetOptions{})
	for _, err := range []error{works, secret, csr} {
		if !apierrors.IsForbidden(err) {
			return fmt.Errorf("%s was not refused: %v", creds.User, err) //nolint:errorlint // It may be nil.
		}
	}
	return nil
}

// staysOut waits until the credentials are refused, and then tries them until the end of the test.
func staysOut(t *testing.T, creds join.Credentials) {
	tu.Eventually(t, func() error { return reach(t, creds) })
	done := make(chan struct{})
	go func() {
		defer close(done)
		for {
			err := reach(t, creds)
			if t.Context().Err() != nil {
				return
			}
			if err != nil {
				t.Error(err)
				return
			}
			time.Sleep(100 * time.Millisecond)
		}
	}()
	t.Cleanup(func() { <-done })
}

func TestWithKarmadaARemovedMemberStaysOut(t *testing.T) {
	s := newSite(t)
	s.admin("init")
	s.approve()
	register := s.admin("token create --print-register-command"+agentImage) + " --cluster-name m2 --karmada-agent-replicas 0"
	tu.Contains(t, s.onMember(0, register), "joined successfully")
	s.onMember(0, "karmada-bootstrap member deploy")
	s.works("m2")

	t.Log("The member is removed, and nothing gives its certificate its rights back.")
	s.admin("agent remove m2")
	staysOut(t, s.read().Credentials)
	tu.Contains(t, s.admin("agent list"), "removed")
	report := s.onMember(1, "karmada-bootstrap doctor --member")
	tu.Contains(t, report, "was removed")
	tu.Omits(t, report, "agent add")
	s.sh(s.karmada.Kubeconfig, 1, "karmada-bootstrap agent add m2")
	s.karmada.Kubectl(t, "", "wait", "cluster/m2", "--for=condition=Ready=Unknown", "--timeout=3m")
	s.admin("agent remove m2 --delete-cluster --delete-workloads")
	s.buildMember()
	tu.Contains(t, s.onMember(1, register), "this cluster's agent was removed")

	t.Log("The name is admitted again, and its agent renews under its own user name.")
	tu.Contains(t, s.onMember(0, s.admin("invite m2 --deploy"+agentImage)), "cluster m2 is Ready")
	s.works("m2")
	second := s.read().Credentials
	s.onMember(0, "karmada-bootstrap member deploy --agent-arg --cert-rotation-remaining-time-threshold=1")
	tu.Eventually(t, func() error {
		if bytes.Equal(s.read().Credentials.Certificate, second.Certificate) {
			return errors.New("the Secret has the first certificate")
		}
		return nil
	})
	s.onMember(0, "karmada-bootstrap member deploy --agent-arg ''")
	s.onMember(0, "karmada-bootstrap member renew")
	tu.Equal(t, s.read().Credentials.User, second.User)
	s.works("m2")
	s.wasNeverRefused()

	t.Log("Another cluster rejoins in its place.")
	s.buildMember()
	s.onMember(0, s.admin("invite m2 --rejoin --deploy"+agentImage))
	staysOut(t, second)
	s.works("m2")
	s.wasNeverRefused()

	t.Log("The control plane loses the agent's rights, as when etcd is restored, and doctor's fix brings them back.")
	s.karmada.Kubectl(t, "", "delete", "clusterrolebinding", "system:karmada:m2:agent")
	s.karmada.Kubectl(t, "", "delete", "rolebindings", "-n", "karmada-es-m2", "--all")
	fix := regexp.MustCompile(`karmada-bootstrap (agent add \S+ --cluster-namespace [a-z-]+)`).FindStringSubmatch(s.onMember(1, "karmada-bootstrap doctor --member"))
	s.admin(fix[1])
	s.works("m2")
}
