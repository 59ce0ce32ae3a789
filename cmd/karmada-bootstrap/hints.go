package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/route"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

// hint names the flag or command that cures an error. The library's errors name
// none, since its other callers have their own.
type hint struct {
	cause error
	text  string
}

// commonHints are for the errors that several commands can meet.
func commonHints() []hint {
	const invite = "use `karmada-bootstrap invite NAME`"
	return []hint{
		{bootstrap.ErrNotKarmada, "check $KUBECONFIG; only if you do mean this server, pass --any-cluster"},
		{bootstrap.ErrNotPublished, "run `karmada-bootstrap init` first"},
		{bootstrap.ErrNoGenerator, invite},
		{bootstrap.ErrNoDiscovery, invite},
		{bootstrap.ErrSuperseded, "`karmada-bootstrap choices` shows what holds now"},
		{clusterinfo.ErrNoEndpoint, "pass --endpoint"},
		{clusterinfo.ErrNoCA, "pass --ca-file"},
		{rbac.ErrModeUnknown, "run `karmada-bootstrap init --generator MODE`"},
		{rbac.ErrNoPolicies, "to do without them, pass --restrict-agents=false, and --generator none (invitations only) or --generator wildcard (any plain token can then become an admin)"},
		{rbac.ErrNotInForce, "`karmada-bootstrap doctor` says why, and `karmada-bootstrap init` makes the bootstrap RBAC"},
	}
}

// withHints adds to err the text of each hint whose cause it matches, unless that has been said.
func withHints(err error, hints ...hint) error {
	for _, h := range hints {
		if errors.Is(err, h.cause) && !strings.Contains(err.Error(), h.text) {
			err = fmt.Errorf("%w\nhint: %s", err, h.text)
		}
	}
	return err
}

var (
	rejoinHint        = hint{join.ErrRejected, "a certificate that has expired, or whose CA was dropped, needs `karmada-bootstrap invite NAME --rejoin --deploy --agent-image IMAGE` on the control plane"}
	movedHint         = hint{route.ErrUnreachable, "if the control plane has a new address, run `karmada-bootstrap member renew --endpoint URL`"}
	noCredentialsHint = hint{member.ErrNoCredentials, "check -n; `karmada-bootstrap join --deploy` or `karmada-bootstrap member deploy --from-file` stores them"}
	notReadyHint      = hint{member.ErrNotReady, "`karmada-bootstrap doctor --member` says more"}
)

// podHint is for a wait that an agent's pod has outlasted. deploy is the command that takes the agent's flags.
func podHint(err error, deploy string) hint {
	var problem member.Problem
	errors.As(err, &problem)
	return hint{problem, problem.Fix(deploy)}
}

// withMemberHints adds the cures for the errors of join and member. The cluster's name may be unknown, and
// so may its agent's user name.
func withMemberHints(err error, name, user string) error {
	name = cmp.Or(name, "NAME")
	notIssued := hint{join.ErrNotIssued, "`karmada-bootstrap doctor` on the control plane says why"}
	if errors.Is(err, join.ErrNoApprover) {
		notIssued.text = "run `karmada-bootstrap approve --watch` on the control plane"
	}
	// The agent of a join whose pod has a problem is deployed in full, and starts by itself once that is gone.
	finish := hint{member.ErrUnfinished, "once that cause is gone, `karmada-bootstrap member deploy` finishes the join"}
	if errors.As(err, new(member.Problem)) {
		finish = podHint(err, "karmada-bootstrap member deploy")
	}
	const rejoin = "--rejoin --deploy --agent-image IMAGE` on the control plane"
	return withHints(err, notIssued,
		hint{join.ErrForeignSecret, "leave that Secret alone, and give the agent a namespace of its own with -n"},
		hint{member.ErrForeignAgent, "change or remove the agent with the tool that installed it. To hand it over, remove it with that tool, as with `helm uninstall`, " +
			"which leaves the workloads and the Cluster; then run `karmada-bootstrap invite " + name + " " + rejoin + ", and its command here"},
		hint{join.ErrAlreadyMember, "with the name that it has, run `karmada-bootstrap invite NAME " + rejoin + ", and its command here"},
		hint{member.ErrWouldUpload, "`karmada-bootstrap member deploy` adds that flag"},
		hint{join.ErrNoDiscovery, "run `karmada-bootstrap init` on the control plane, or pass its CA with --ca-file"},
		hint{join.ErrMayNotAsk, "on the control plane, run `karmada-bootstrap init`; `karmada-bootstrap doctor --cluster-name " + name + "` says more"},
		hint{join.ErrExists, "pass --overwrite to replace it"},
		hint{join.ErrNotMember, "name the member with --kubeconfig or --context"},
		hint{member.ErrNoImage, "pass --agent-image"},
		hint{member.ErrOtherNamespace, "pass that namespace with -n"},
		hint{member.ErrOtherAgent, "check --kubeconfig; `karmada-bootstrap member leave` removes that agent, and --overwrite moves it to another control plane or address"},
		hint{rbac.ErrRemoved, "if the cluster is to be a member again, run `karmada-bootstrap invite " + name + " " + rejoin + ", and its command here with --overwrite"},
		hint{member.ErrNotPrepared, "on the control plane, run `karmada-bootstrap agent add " + cmp.Or(user, name) + "`; if it has its own cluster namespace, pass that here with --cluster-namespace"},
		hint{member.ErrRebuilt, "if it was rebuilt, run `karmada-bootstrap invite " + name + " " + rejoin + ", and its command here with --overwrite"},
		hint{member.ErrClusterChanged, "on the control plane, run `karmada-bootstrap agent add " + name + " --update-cluster`"},
		hint{member.ErrWorkloads, "pass --delete-workloads to go on"},
		finish,
	)
}
