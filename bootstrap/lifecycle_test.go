package bootstrap_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestRenderedYAMLLeavesNothingToWrite(t *testing.T) {
	tu.Versioned(t)
	t.Parallel()
	cp := tu.Shared(t)
	cfg, token := configFor(cp), tu.Must(tokens.Generate())(t)
	cfg.Agents, cfg.Labels = []string{"member1"}, map[string]string{"team": "a"}
	withTokens := cfg
	withTokens.Tokens, withTokens.Standing = []tokens.Spec{{Token: token}}, &tokens.Standing{}
	var first, second strings.Builder
	tu.Must(bootstrap.Render(&first, cfg))(t)
	tu.Must(bootstrap.Render(&second, withTokens))(t)
	tu.Equal(t, second.String(), first.String())

	cp.Kubectl(t, first.String(), "apply", "-f", "-")
	tu.Equal(t, ensure(t, cp.Client, cfg).Changed(), false)

	prepare(t, cp.Client, cfg)
	cp.StopControllers()
	defer cp.ResumeControllers(t)
	signed := cp.Kubectl(t, "", "get", "-n", "kube-public", "configmap", "cluster-info", "-o", "jsonpath={.data}")
	tu.Contains(t, signed, "jws-kubeconfig-")
	tu.Omits(t, cp.Kubectl(t, first.String(), "apply", "-f", "-"), "configured")
	cp.Kubectl(t, first.String(), "apply", "--server-side", "-f", "-")
	tu.Equal(t, cp.Kubectl(t, "", "get", "-n", "kube-public", "configmap", "cluster-info", "-o", "jsonpath={.data}"), signed)
}

func TestEachModeIsRenderedAsOneStreamWithItsPolicyFirst(t *testing.T) {
	t.Parallel()
	for _, chosen := range []bootstrap.Config{{}, {Generator: rbac.None}, {TokenApprover: rbac.ControllerApprover}, {Generator: rbac.Wildcard, RestrictAgents: new(bool)}} {
		cp := tu.Shared(t)
		chosen.Info = configFor(cp).Info
		var rendered strings.Builder
		tu.Must(bootstrap.Render(&rendered, chosen))(t)
		objs := tu.ParseObjects(t, rendered.String())
		if chosen.Generator == rbac.Wildcard {
			tu.Equal(t, len(objs), 10+1)
		} else {
			tu.Equal(t, []string{objs[0].GetKind(), objs[1].GetKind()}, []string{"ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"})
		}
		cp.Kubectl(t, rendered.String(), "apply", "-f", "-")
		tu.Omits(t, ensure(t, cp.Client, configFor(cp)).String(), "created", "updated", "deleted")
	}
}

func TestRemoveUndoesInitInEachMode(t *testing.T) {
	t.Parallel()
	for _, mode := range []rbac.Mode{rbac.Wildcard, rbac.Confined, rbac.None} {
		t.Run(string(mode), func(t *testing.T) {
			cp, ctx := tu.Shared(t), t.Context()
			cp.Create(t, tu.Unstructured(t, `{apiVersion: v1, kind: Secret, type: bootstrap.kubernetes.io/token,
metadata: {name: bootstrap-token-theirs, namespace: kube-system}, stringData: {token-id: theirs}}`))
			tu.Must(workflow.Run(ctx, cp.Client, []workflow.Task{tokens.Standing{Name: "other", Groups: []string{"system:bootstrappers:other"}}.Task()}))(t)
			want := cp.Snapshot(t)

			cfg := configFor(cp)
			cfg.Generator, cfg.Standing, cfg.Tokens = mode, &tokens.Standing{}, []tokens.Spec{{Token: tu.Must(tokens.Generate())(t), Groups: []string{tokens.InvitedGroup}}}
			ensure(t, cp.Client, cfg)
			dry := tu.Must(bootstrap.Remove(ctx, cp.Client, bootstrap.Config{}, workflow.DryRun()))(t)
			report := tu.Must(bootstrap.Remove(ctx, cp.Client, bootstrap.Config{}))(t)
			// The diff of the record has a random revision.
			tu.Equal(t, actions(report), actions(dry))
			var order []string
			for _, e := range report.Entries {
				order = append(order, e.Task)
			}
			tu.Equal(t, slices.Compact(order), []string{"tokens", "cluster-info", "restrict-agents", "post-invited-csrs", "certificate-rotation", "auto-approve", "post-csrs", "anonymous-read", "generator"})
			tu.Contains(t, report.String(), "bootstrap-token-theirs kept")
			tu.Equal(t, cp.Snapshot(t), want)
			tu.Equal(t, tu.Must(bootstrap.Remove(ctx, cp.Client, bootstrap.Config{}, workflow.All()))(t).Changed(), false)
		})
	}
}

func TestRemoveLeavesWhatAgentsDependOnUnlessToldToTakeAll(t *testing.T) {
	onEachServer(t, func(t *testing.T, s server) {
		cfg := s.plain
		cfg.Agents = []string{"member1"}
		ensure(t, s, cfg)
		const kept = " kept (agents still have their rights"
		report := tu.Must(bootstrap.Remove(t.Context(), s, bootstrap.Config{}))(t)
		tu.Contains(t, report.String(), "selfautoapprover"+kept, "certificate-rotation"+kept, "Policy karmada-bootstrap-restrict-agents"+kept)
		tu.Equal(t, report.Warnings, nil)
		tu.Must(workflow.Run(t.Context(), s, []workflow.Task{rbac.WaitInForce(time.Minute, rbac.CertificateRotation())}))(t)

		tu.Contains(t, tu.Must(bootstrap.Remove(t.Context(), s, bootstrap.Config{}, workflow.All()))(t).String(),
			"selfautoapprover deleted", "can no longer renew their certificates", "Policy karmada-bootstrap-restrict-agents deleted", "are no longer restricted")
	})
}

func TestAnOldControlPlaneKeepsItsObjectsWorking(t *testing.T) {
	t.Parallel()
	cp := tu.Shared(t)
	cp.StartApprover(t)
	cp.Create(t, tu.LegacyObjects(t)...)
	old := cp.Snapshot(t)
	cp.Create(t, tu.BootstrapObjects(t, tu.AsKarmadactl, cp.Server, cp.CA.Cert)[0])

	tu.Must(tu.Register(t, prepare(t, cp.Client, configFor(cp)), "new"))(t)
	now := cp.Snapshot(t)
	for key, obj := range old {
		tu.Equal(t, now[key], obj)
	}
	tu.Check(t, listWorks(t, cp.As(t, "system:node:old", "system:nodes"), "old"))
}

func TestCARotation(t *testing.T) {
	t.Parallel()
	cp, next := tu.Start(t, tu.Options{}), tu.NewCA(t)
	old, token := cp.CA, tu.Must(tokens.Generate())(t)
	publish := func(client kubernetes.Interface, ca []byte) (line string) {
		cfg := karmadasOwn(bootstrap.Config{Info: clusterinfo.Info{Server: cp.Server, CA: ca}, Tokens: []tokens.Spec{{Token: token}}})
		tu.Must(workflow.Run(t.Context(), client, append(bootstrap.Tasks(cfg), bootstrap.WaitReady(token, time.Minute)...)))(t)
		return tu.Must(tu.Must(bootstrap.CommandFor(t.Context(), client, token))(t).Register())(t)
	}
	discover := func(line string) error {
		_, err := tu.Discover(t, cp.Server, tu.Flag(line, "--token"), strings.Split(tu.Flag(line, "--discovery-token-ca-cert-hash"), ","))
		return err
	}

	withOld := publish(cp.Client, old.Cert)
	tu.Check(t, discover(withOld))
	withBoth := publish(cp.Client, slices.Concat(old.Cert, next.Cert))
	tu.Equal(t, strings.Count(withBoth, "sha256:"), 2)
	tu.Check(t, errors.Join(discover(withOld), discover(withBoth)))

	cp.ServeWith(t, next)
	tu.Check(t, errors.Join(discover(withOld), discover(withBoth)))
	withNew := publish(cp.Client, next.Cert)
	tu.Check(t, errors.Join(discover(withBoth), discover(withNew)))
	tu.Fails(t, discover(withOld), "no pin matches")
}

func TestTheDerivedPermissionsAreEnough(t *testing.T) {
	t.Parallel()
	cp, ctx := tu.Shared(t), t.Context()
	cfg := configFor(cp)
	cfg.Agents, cfg.Standing = []string{"a", "b", "c"}, &tokens.Standing{}
	traffic := tu.Traffic{Fault: func(_ int, r *http.Request, send func() (*http.Response, error)) (*http.Response, error) {
		response, err := send()
		if err == nil && response.StatusCode == http.StatusForbidden && !r.URL.Query().Has("dryRun") {
			t.Errorf("%s %s was refused", r.Method, r.URL)
		}
		return response, err
	}}
	caller := traffic.Client(t, cp.As(t, "installer"))

	for _, cfg.Generator = range []rbac.Mode{"", rbac.Confined, rbac.None, rbac.Wildcard} {
		var rendered strings.Builder
		grant := rbac.Grant("installer", rbacv1.Subject{Kind: "User", Name: "installer"}, tu.Must(bootstrap.Permissions(cfg))(t))
		tu.Must(workflow.Render(&rendered, []workflow.Task{grant}))(t)
		tu.Omits(t, rendered.String(), "'*'")
		cp.Kubectl(t, rendered.String(), "apply", "-f", "-")
		tu.Must(workflow.Run(ctx, cp.Client, []workflow.Task{rbac.WaitInForce(time.Minute, grant)}))(t)

		ensure(t, caller, cfg)
		cp.Patch(t, tu.Named("Role", "karmada-es-a", "system:karmada:a:agent-work"), "rules: []")
		cp.Patch(t, tu.Named("ClusterRoleBinding", "", "system:karmada:agent-bootstrap"), "subjects: []")
		tu.Equal(t, strings.Count(ensure(t, caller, cfg).String(), "updated"), 2)
	}
	grant := rbac.Grant("uninstaller", rbacv1.Subject{Kind: "User", Name: "uninstaller"}, tu.Must(workflow.Permissions(bootstrap.Tasks(cfg)))(t))
	tu.Must(workflow.Run(ctx, cp.Client, []workflow.Task{grant, rbac.WaitInForce(time.Minute, grant)}))(t)
	tu.Must(workflow.Remove(ctx, traffic.Client(t, cp.As(t, "uninstaller")), bootstrap.Tasks(cfg)))(t)
	_, err := tu.Client(t, cp.As(t, "installer")).RbacV1().ClusterRoles().Get(ctx, "cluster-admin", metav1.GetOptions{})
	tu.Equal(t, apierrors.ReasonForError(err), metav1.StatusReasonForbidden)
}

func TestNoDerivedPermissionIsSpare(t *testing.T) {
	t.Parallel()
	cp, ctx := tu.Shared(t), t.Context()
	tasks := []workflow.Task{workflow.Objects("auto-approve", tu.Must(rbac.AutoApprove().Objects())(t)...)}
	all := tu.Must(workflow.Permissions(tasks))(t)
	life := func(caller kubernetes.Interface) error {
		if _, err := workflow.Run(ctx, caller, tasks); err != nil {
			return err
		}
		cp.Patch(t, tu.Named("ClusterRole", "", "system:karmada:certificatesigningrequest:autoapprover"), "rules: []")
		cp.Patch(t, tu.Named("ClusterRoleBinding", "", "system:karmada:agent-autoapprove-bootstrap"), "subjects: []")
		if _, err := workflow.Run(ctx, caller, tasks); err != nil {
			return err
		}
		_, err := workflow.Remove(ctx, caller, tasks)
		return err
	}
	tu.Equal(t, len(all), 10)
	for i := range len(all) + 1 {
		user := fmt.Sprint("installer-", i)
		grant := rbac.Grant(user, rbacv1.Subject{Kind: "User", Name: user}, slices.Concat(all[:i], all[min(i+1, len(all)):]))
		tu.Must(workflow.Remove(ctx, cp.Client, tasks))(t)
		tu.Must(workflow.Run(ctx, cp.Client, []workflow.Task{grant, rbac.WaitInForce(time.Minute, grant)}))(t)
		if err := life(tu.Client(t, cp.As(t, user))); i == len(all) {
			tu.Check(t, err)
		} else if !apierrors.IsForbidden(err) {
			t.Errorf("without %s: %v", all[i], err)
		}
	}
}
