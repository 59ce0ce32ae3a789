package rbac_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/audit"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const addedRules = `
clusterRole:
- {apiGroups: [""], resources: [configmaps], verbs: [get, update], resourceNames: [$(CLUSTER)-state, 'a"+"b\']}
- {apiGroups: [""], resources: [configmaps], verbs: [get], resourceNames: [shared]}
workRole:
- {apiGroups: [work.karmada.io], resources: [works], verbs: [patch]}
`

var newEvents = rbacv1.PolicyRule{APIGroups: []string{"events.k8s.io"}, Resources: []string{"events"}, Verbs: []string{"create", "patch", "update"}}

func parseRules(t *testing.T, text string) *rbac.AgentRules {
	t.Helper()
	return tu.Must(rbac.ParseAgentRules([]byte(text)))(t)
}

// asGenerator puts opts in force, and returns the generator's client.
func asGenerator(t *testing.T, cp *tu.ControlPlane, opts rbac.GeneratorOptions) kubernetes.Interface {
	run(t, cp.Client, rbac.Generator(opts), rbac.WaitInForce(time.Minute, rbac.Generator(opts)))
	return tu.Client(t, cp.As(t, tu.Generator, rbac.AgentGroup))
}

func agentRole(t *testing.T, cluster string) *rbacv1.ClusterRole {
	return tu.Must(rbac.AgentObjects(rbac.AgentOptions{}, cluster))(t)[0].(*rbacv1.ClusterRole)
}

func TestParseAgentRules(t *testing.T) {
	t.Parallel()
	want := parseRules(t, addedRules).String()
	for _, text := range []string{want, "\ufeff" + strings.ReplaceAll(addedRules, "\n", "\r\n"), "---\n" + addedRules + "---\n", strings.Replace(addedRules, "[get, update]", "[update, get, get]", 1)} {
		tu.Equal(t, parseRules(t, text).String(), want)
	}
	for _, text := range []string{"", "# Nothing.\n", "{}", "clusterRole: []"} {
		tu.Equal(t, parseRules(t, text), nil)
	}
	rule := func(fields string) string { return "clusterRole: [{" + fields + "}]" }
	for text, reason := range map[string]string{
		strings.Repeat("#", 32<<10+1): "limit of 32 KiB",
		rule(`apiGroups: [a], verbs: [get], resources: [b, c, d], resourceNames: [` + strings.Repeat("x", 15<<10) + `]`):   "limit of 32 KiB",
		rule(`apiGroups: [""], resources: [groups], verbs: [impersonate], resourceNames: ["system:masters"]`):              `allows "impersonate"`,
		`secretRole: [{apiGroups: [""], resources: [secrets], verbs: [list]}]`:                                             "every member's credentials",
		`secretRole: [{apiGroups: [""], resources: [secrets], verbs: [patch]}]`:                                            "every member's credentials",
		`workRole: [{apiGroups: [""], resources: [serviceaccounts], verbs: [impersonate]}]`:                                `allows "impersonate"`,
		rule(`apiGroups: [authentication.k8s.io], resources: [users], verbs: ["impersonate:user-info"]`):                   `allows "impersonate:user-info"`,
		rule(`apiGroups: [""], resources: [secrets], verbs: ["impersonate-on:user-info:get"]`):                             `allows "impersonate-on:user-info:get"`,
		rule(`apiGroups: [authentication.k8s.io], resources: [groups], verbs: ["*"]`):                                      "impersonate:user-info on groups",
		rule(`apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/clusteragent], verbs: [create]`):    "could become an admin",
		rule(`apiGroups: [certificates.k8s.io], resources: [signers], verbs: [approve]`):                                   "approve on signers",
		rule(`apiGroups: [admissionregistration.k8s.io], resources: [validatingadmissionpolicybindings], verbs: [delete]`): "could become an admin",
		rule(`apiGroups: [work.karmada.io], resources: [works], verbs: [create]`):                                          "create on works",
		"rules: []":                       `unknown field "rules"`,
		"workRole: []\nworkRole: []":      "already set",
		addedRules + "---\n" + addedRules: "a second document",
		rule(`apiGroups: [a], resources: [b], verbs: [get], resourceName: [c]`):                      "resourceName",
		rule(`resources: [b], verbs: [get]`):                                                         "rule 1 of clusterRole: it needs apiGroups",
		rule(`nonResourceURLs: [/x], verbs: [get]`):                                                  "not supported",
		rule(`apiGroups: [a], resources: [b], verbs: [get], resourceNames: ["\0"]`):                  "ASCII",
		rule(`apiGroups: [a], resources: [b], verbs: [get list]`):                                    "without a space",
		rule(`apiGroups: ["*"], resources: ["*"], verbs: [list]`):                                    "list on secrets, with which any agent could become an admin",
		rule(`apiGroups: [rbac.authorization.k8s.io], resources: ["*"], verbs: ["*"]`):               "bind, escalate on clusterroles",
		rule(`apiGroups: [a], verbs: [get, list], resources: [b` + strings.Repeat(", b", 100) + `]`): "limit of 200",
	} {
		_, err := rbac.ParseAgentRules([]byte(text))
		tu.Fails(t, err, reason)
	}
}

// What is recorded reads back as the same, and can be run.
func FuzzParseAgentRules(f *testing.F) {
	for _, seed := range []string{addedRules, `{"secretRole": [{"apiGroups": ["", "a"], "resources": ["b"], "verbs": ["get", "*"], "resourceNames": ["<c>"]}]}`, "a: &a [*a]", "---\n...\n---"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		added, err := rbac.ParseAgentRules(data)
		if err != nil {
			return
		}
		tu.Equal(t, added.String() == "", added == nil)
		tu.Equal(t, parseRules(t, added.String()).String(), added.String())
		tu.Must(rbac.AgentObjects(rbac.AgentOptions{Rules: added}, "a"))(t)
	})
}

func TestTheNewEventsRuleMayBePresentOrAbsent(t *testing.T) {
	tu.Versioned(t)
	t.Parallel()
	cp := tu.Shared(t)
	roles := asGenerator(t, cp, rbac.GeneratorOptions{Mode: rbac.Confined}).RbacV1().ClusterRoles()
	apart, merged, stale := agentRole(t, "apart"), agentRole(t, "merged"), agentRole(t, "stale")
	apart.Rules = append(apart.Rules, newEvents)
	events := &merged.Rules[len(merged.Rules)-1]
	events.APIGroups = append(events.APIGroups, "events.k8s.io")
	for _, role := range []*rbacv1.ClusterRole{apart, merged, agentRole(t, "absent")} {
		tu.Must(roles.Create(t.Context(), role, metav1.CreateOptions{}))(t)
	}
	wider := newEvents
	wider.Verbs = []string{"create", "delete"}
	stale.Rules = append(stale.Rules[1:], wider)
	_, err := roles.Create(t.Context(), stale, metav1.CreateOptions{})
	tu.Fails(t, err, "standard rules")
	tu.Must(cp.Client.RbacV1().ClusterRoles().Create(t.Context(), stale, metav1.CreateOptions{}))(t)

	tu.Contains(t, run(t, cp.Client, rbac.Agents(rbac.AgentOptions{}, "absent", "apart", "merged", "stale")).String(),
		"ClusterRole system:karmada:absent:agent unchanged", "ClusterRole system:karmada:apart:agent unchanged", "ClusterRole system:karmada:merged:agent unchanged",
		"ClusterRole system:karmada:stale:agent updated\n    - allow delete on events.events.k8s.io\n    + allow delete, get on clusters")
	for _, agent := range agentsOn(t, cp.Client) {
		tu.Equal(t, append(agent.Lacks, agent.Excess...), nil)
	}
}

func TestTheConfinedGeneratorMayGiveRecordedRulesAndNoOthers(t *testing.T) {
	tu.Versioned(t)
	t.Parallel()
	cp, added := tu.Shared(t), parseRules(t, addedRules)
	register := func(client kubernetes.Interface, cluster string, given *rbac.AgentRules) error {
		_, err := workflow.Run(t.Context(), client, []workflow.Task{rbac.Agents(rbac.AgentOptions{Rules: given}, cluster).CreateOnly()})
		return err
	}
	client := asGenerator(t, cp, rbac.GeneratorOptions{Mode: rbac.Confined})
	tu.Fails(t, register(client, "newer", added), "only the agent rules that are recorded")

	asGenerator(t, cp, rbac.GeneratorOptions{Mode: rbac.Confined, AgentRules: added})
	tu.Equal(t, run(t, cp.Client, generator("")).Changed(), false)
	tu.Check(t, register(client, "newer", added))
	tu.Check(t, register(client, "older", nil))
	// A karmadactl of its own may group the names otherwise than the record does.
	regrouped := agentRole(t, "regrouped")
	regrouped.Rules = append(regrouped.Rules, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"get"}, ResourceNames: []string{"regrouped-state", "shared"}})
	tu.Must(client.RbacV1().ClusterRoles().Create(t.Context(), regrouped, metav1.CreateOptions{}))(t)
	for _, edit := range [][2]string{{"$(CLUSTER)", "newer"}, {", resourceNames: [$(CLUSTER)-state, 'a\"+\"b\\']", ""}, {`a"+"b\`, `ab\`}, {"workRole", "secretRole"}} {
		tu.Fails(t, register(client, "other", parseRules(t, strings.Replace(addedRules, edit[0], edit[1], 1))), "standard rules")
	}
	recorded := tu.Must(audit.Recorded(t.Context(), cp.Client))(t)
	tu.Equal(t, tu.Must(audit.Generator(t.Context(), cp.Client, recorded))(t), nil)

	agents := agentsOn(t, cp.Client)
	tu.Equal(t, agents[0], agentStatus{Name: "newer", User: rbac.AgentUser("newer"), ClusterNamespace: "karmada-cluster"})
	tu.Contains(t, strings.Join(agents[1].Lacks, "\n"), "get, update on configmaps named older-state", "agent-work: patch on works")

	// The most rules that are allowed, each apart, stay within the server's limit on a policy's cost.
	most := &rbac.AgentRules{}
	for i := range 200 {
		most.ClusterRole = append(most.ClusterRole, rbacv1.PolicyRule{APIGroups: []string{fmt.Sprint("g", i)}, Resources: []string{"r"}, Verbs: []string{"get"}, ResourceNames: []string{rbac.OwnCluster}})
	}
	asGenerator(t, cp, rbac.GeneratorOptions{Mode: rbac.Confined, AgentRules: most})
	tu.Check(t, register(client, "most", most))
}

func TestRegisterRunsAsTheGeneratorAndUndoesOnlyItsOwn(t *testing.T) {
	t.Parallel()
	for _, opts := range []rbac.GeneratorOptions{{Mode: rbac.Wildcard}, {Mode: rbac.Confined}, {Mode: rbac.Confined, ClusterNamespace: "members"}} {
		t.Run(string(opts.Mode)+" "+opts.ClusterNamespace, func(t *testing.T) {
			cp, agent := tu.Shared(t), rbac.AgentOptions{ClusterNamespace: opts.ClusterNamespace}
			client := asGenerator(t, cp, opts)
			register := func(cluster string) *workflow.Journal {
				var journal workflow.Journal
				tu.Must(workflow.Run(t.Context(), client, []workflow.Task{rbac.Agents(agent, cluster).CreateOnly()}, workflow.Track(&journal)))(t)
				return &journal
			}
			register("live")
			tu.Equal(t, run(t, cp.Client, rbac.Agents(agent, "live")).Changed(), false)
			before := cp.Snapshot(t)
			tu.Equal(t, len(tu.Must(register("live").Undo(t.Context()))(t).Entries), 0)
			tu.Equal(t, cp.Snapshot(t), before)

			report, err := register("failed").Undo(t.Context())
			if opts.Mode == rbac.Confined {
				tu.Fails(t, err, "cannot delete")
			} else {
				tu.Check(t, err)
				tu.Equal(t, strings.Count(report.String(), " deleted\n"), 6)
			}
		})
	}
}

func TestAgentObjectsAreTheSixThatRemovalTakes(t *testing.T) {
	t.Parallel()
	var listed []string
	for _, obj := range tu.Must(rbac.AgentObjects(rbac.AgentOptions{ClusterNamespace: "members"}, "a"))(t) {
		listed = append(listed, obj.GetObjectKind().GroupVersionKind().Kind+" "+obj.GetNamespace()+"/"+obj.GetName())
	}
	tu.Equal(t, listed, []string{
		"ClusterRole /system:karmada:a:agent", "ClusterRoleBinding /system:karmada:a:agent",
		"Role members/system:karmada:a:agent-secret", "RoleBinding members/system:karmada:a:agent-secret",
		"Role karmada-es-a/system:karmada:a:agent-work", "RoleBinding karmada-es-a/system:karmada:a:agent-work",
	})
	// A reserved name can have been registered by other means.
	tu.Must(rbac.AgentObjects(rbac.AgentOptions{}, "a-impersonator"))(t)
	_, err := rbac.AgentObjects(rbac.AgentOptions{}, "A")
	tu.Fails(t, err, "cluster name")
}
