package bootstraptest_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

func TestMain(m *testing.M) { tu.Main(m) }

// target is a control plane under test, with the transcript of what it answered.
type target struct {
	kubernetes.Interface
	dynamic dynamic.Interface
	info    clusterinfo.Info
	admin   *rest.Config
	as      func(user string, groups ...string) *rest.Config
	lines   []string
	// server is nil in memory.
	server *tu.ControlPlane
}

func (c *target) startNamespaceController(t *testing.T) {
	if c.server != nil {
		c.server.StartControllers(t, "namespace")
	}
}

func (c *target) say(label string, values ...any) {
	c.lines = append(c.lines, strings.TrimSpace(label+": "+fmt.Sprintln(values...)))
}

// note records how a request ended.
func (c *target) note(label string) func(runtime.Object, error) {
	return func(_ runtime.Object, err error) { c.say(label, outcome(err)) }
}

func outcome(err error) string {
	if err == nil {
		return "ok"
	}
	return string(apierrors.ReasonForError(err))
}

func inMemory(t *testing.T, contentType string) *target {
	server := bootstraptest.NewServer()
	t.Cleanup(server.Close)
	c := &target{Interface: server, dynamic: server.Dynamic(), info: server.Info, admin: server.Config(), as: server.ConfigFor}
	if contentType != "" {
		c.admin.ContentType = contentType
		c.Interface, c.dynamic = tu.Client(t, c.admin), dynamic.NewForConfigOrDie(c.admin)
	}
	return c
}

// conform requires the same transcript from the real control plane and from each way into ours.
func conform(t *testing.T, script func(*testing.T, *target), want string) {
	check := func(t *testing.T, c *target) {
		script(t, c)
		tu.Equal(t, c.lines, strings.Split(strings.ReplaceAll(strings.TrimSpace(want), "\t", ""), "\n"))
	}
	for name, contentType := range map[string]string{"in process": "", "JSON": runtime.ContentTypeJSON, "protobuf": runtime.ContentTypeProtobuf} {
		t.Run(name, func(t *testing.T) { check(t, inMemory(t, contentType)) })
	}
	t.Run("real", func(t *testing.T) {
		tu.Versioned(t)
		cp := tu.Shared(t)
		cp.StartApprover(t)
		check(t, &target{
			Interface: cp.Client, dynamic: cp.Dynamic, info: clusterinfo.Info{Server: cp.Server, CA: cp.CA.Cert}, admin: cp.Admin(), server: cp,
			as: func(user string, groups ...string) *rest.Config { return cp.As(t, user, groups...) },
		})
	})
}

func TestDiscoveryAgreesWithTheRealServer(t *testing.T) {
	tu.Versioned(t)
	describe := func(client kubernetes.Interface) map[string]string {
		_, lists, err := client.Discovery().ServerGroupsAndResources()
		tu.Check(t, err)
		all := map[string]string{}
		for _, list := range lists {
			for _, r := range list.APIResources {
				// An older server has a beta version or two switched on.
				if !strings.Contains(list.GroupVersion, "beta") && (slices.Contains(r.Verbs, "watch") || strings.HasSuffix(r.Name, "/status")) {
					all[list.GroupVersion+" "+r.Name] = fmt.Sprint(r.Kind, " namespaced=", r.Namespaced)
				}
			}
		}
		return all
	}
	ours, want := describe(bootstraptest.New()), describe(tu.Shared(t).Client)
	got := map[string]string{}
	for name := range want {
		got[name] = ours[name]
	}
	tu.Equal(t, got, want)
}

var (
	creating = metav1.CreateOptions{}
	updating = metav1.UpdateOptions{}
	getting  = metav1.GetOptions{}
	dryRun   = []string{metav1.DryRunAll}
)

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }
