package main

import (
	"strings"
	"testing"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

const leaseRules = "clusterRole:\n- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [delete], resourceNames: [$(CLUSTER)]}\n" +
	"workRole: [{apiGroups: [''], resources: [services, endpoints], verbs: [list, get]}]\n"

func TestEveryCommandHonoursTheRecordedAgentRules(t *testing.T) {
	cp, rules := plane(t), tu.File(t, "rules.yaml", leaseRules)
	cp.StartApprover(t)
	t.Chdir(t.TempDir())
	line := call(t, 0, "init --print-register-command").stdout
	call(t, 0, "agent add early")
	call(t, 0, "init --agent-rules", rules)
	tu.Omits(t, call(t, 0, "init").stdout, "created", "updated")
	tu.Contains(t, call(t, 0, "choices").stdout, `"resourceNames":["$(CLUSTER)"]`)

	const lacks = "delete on leases.coordination.k8s.io named early"
	join := asJoin(line) + " --cluster-name early --output-file config --overwrite"
	tu.Contains(t, call(t, 0, "agent list").stdout, lacks)
	tu.Contains(t, call(t, 1, "doctor --cluster-name early").stdout, lacks, "agent add early")
	tu.Contains(t, call(t, 1, join).stderr, lacks)
	tu.Contains(t, call(t, 0, "agent add early --cluster-namespace karmada-cluster").stdout, "+ allow "+lacks)
	call(t, 0, join)

	call(t, 0, "invite invited")
	tu.Omits(t, call(t, 0, "agent add early invited").stdout, "created", "updated")
	tu.Equal(t, strings.Count(call(t, 0, "agent list").stdout, "complete"), 2)
	call(t, 0, "doctor --cluster-name early")

	cp.Delete(t, tu.Named("ConfigMap", "kube-system", "karmada-bootstrap-generator"))
	tu.Contains(t, call(t, 1, "init").stderr, "has lost", "init --generator MODE")
	tu.Contains(t, call(t, 1, "doctor").stdout, "has lost", "init --generator MODE")
	call(t, 0, "init --generator confined --agent-rules", rules)
	tu.Contains(t, call(t, 0, "choices").stdout, "$(CLUSTER)")

	cp.Patch(t, tu.Named("ConfigMap", "kube-system", "karmada-bootstrap-generator"), `data: {agentRules: "{"}`)
	for _, command := range []string{"init --generator none", "agent add early", "agent list", "choices"} {
		tu.Contains(t, call(t, 1, command).stderr, "name the agent rules again")
	}
	tu.Contains(t, call(t, 1, "doctor").stdout, "--reset agent-rules")
	tu.Equal(t, cp.Kubectl(t, "", "get", "clusterrole", "system:karmada:agent-rbac-generator", "-o=jsonpath={.rules[*].resources}"), "")
	tu.Contains(t, call(t, 2, "init --agent-rules", tu.File(t, "empty", "")).stderr, "--reset agent-rules")
	call(t, 0, "init --reset agent-rules")
	tu.Contains(t, call(t, 1, "doctor").stdout, "too wide", "--agent-rules FILE")
	tu.Contains(t, call(t, 0, "agent add early").stdout, "- allow "+lacks)

	call(t, 0, "init --agent-rules", rules)
	call(t, 0, "remove")
	tu.Omits(t, call(t, 0, "choices").stdout, "chosen")
}

func TestWhatIsRenderedWithRulesAndUserRolesNeedsNoRepair(t *testing.T) {
	tu.Versioned(t)
	for _, mode := range []string{"wildcard", "none", "confined"} {
		t.Run(mode, func(t *testing.T) {
			cp := plane(t)
			rendered := call(t, 0, "render --user-roles --generator "+mode+" --endpoint "+cp.Server, "--ca-file", tu.File(t, "ca.crt", cp.CA.Cert), "--agent-rules", tu.File(t, "rules.yaml", leaseRules))
			cp.Kubectl(t, rendered.stdout, "apply", "-f", "-")
			tu.Contains(t, call(t, 0, "choices").stdout, "$(CLUSTER)")
			tu.Omits(t, call(t, 0, "init --user-roles").stdout, "created", "updated")
		})
	}
}

func TestUserRolesAreMadeOnRequestAndOnlyOurOwnAreRemoved(t *testing.T) {
	cp := plane(t)
	tu.Omits(t, call(t, 0, "init --generator none").stdout, "karmada-view")
	tu.Contains(t, call(t, 0, "init --user-roles").stdout, "karmada-view created", "karmada-edit created", "ClusterRoleBinding cluster-proxy-admin created")
	tu.Omits(t, call(t, 0, "init").stdout, "deleted")

	cp.Patch(t, tu.Named("ClusterRole", "", "karmada-edit"), "metadata: {labels: {karmada-bootstrap/managed: null}}")
	removed := call(t, 0, "remove --all").stdout
	tu.Contains(t, removed, "karmada-view deleted", "ClusterRole cluster-proxy-admin deleted", "ClusterRoleBinding cluster-proxy-admin deleted")
	tu.Omits(t, removed, "karmada-edit")
}

func TestATokenInNoGroup(t *testing.T) {
	plane(t)
	call(t, 0, "token create --groups none")
	tu.Contains(t, call(t, 0, "token list -o json").stdout, `"groups": []`)
	tu.Contains(t, call(t, 2, "token create --groups none --print-register-command").stderr, "works only for a token in")
}
