package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/apply"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/pins"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// applyTimeout bounds the writes that follow a new certificate, which the caller's context no longer stops.
const applyTimeout = 30 * time.Second

// JoinOptions are the input of [Join].
type JoinOptions struct {
	// Join names the cluster, its cluster namespace and its proxy. Its Cluster is found out, and its Progress is used throughout.
	Join join.Options
	// Agent is as in [DeployOptions].
	Agent Options
	// Outputs may name files that get the credentials too. Its Member, Namespace
	// and Labels are set by the task. Without its Overwrite, only an expired
	// certificate of the same name and control plane is replaced.
	Outputs join.Outputs
	// Wait is how long to wait until the Cluster is Ready. Zero does not wait.
	Wait time.Duration
}

// Join returns the task "join", which does nothing until it is run. It
// checks all that it can, uses the token, stores the credentials and deploys the
// agent. Once the credentials are stored, [Deploy] can finish whatever failed.
// On a cluster that has already joined under this name, Join is Deploy, and does not use the token.
// A dry run stops after the checks on the member, and does not use the token.
func Join(opts JoinOptions) workflow.Task {
	j, a := &opts.Join, &opts.Agent
	problems := []error{a.problems(), checkWait(opts.Wait)}
	agree := func(field string, first, second *string) {
		if *first != "" && *second != "" && *first != *second {
			problems = append(problems, fmt.Errorf("%s: Join and Agent disagree", field))
		}
		*first = cmp.Or(*first, *second)
		*second = *first
	}
	agree("cluster name", &j.ClusterName, &a.ClusterName)
	agree("cluster namespace", &j.ClusterNamespace, &a.ClusterNamespace)
	agree("proxy URL", &j.ProxyURL, &a.ProxyURL)
	if err := errors.Join(append(problems, j.Validate())...); err != nil {
		return workflow.Invalid("join", err)
	}
	return workflow.Func("join", opts.run)
}

func (j JoinOptions) run(ctx context.Context, step *workflow.Step) error {
	bounded, cancel := withTimeout(ctx, j.Join.Timeout)
	defer cancel()
	live, err := read(bounded, step.Client, j.Agent.Namespace, j.Join.ClusterName)
	if err != nil {
		return err
	}
	// Validate has seen that it parses.
	j.Join.Endpoint, _ = clusterinfo.ParseEndpoint(j.Join.Endpoint)
	if j.hasJoined(bounded, live) {
		tell(j.Join.Progress, "this cluster has already joined as %s at %s, so the token is not used", j.Join.ClusterName, live.Credentials.Server)
		if err := (DeployOptions{Agent: j.Agent, Wait: j.Wait, Progress: j.Join.Progress}).run(ctx, step); err != nil {
			return fmt.Errorf("%w\n%w", err, ErrJoined)
		}
		return nil
	}
	next, err := j.obtain(bounded, step, live)
	if err != nil || step.DryRun {
		return err
	}
	controlPlane, err := next.Credentials.Client()
	if err != nil {
		return err
	}

	// The Deployment is written whatever the control plane says, so that it holds the options for a later Deploy.
	// An agent that has not passed the check gets no pod: it might crash, or upload what it should not.
	checkErr := next.followCluster(ctx, step, controlPlane, next.Options, false)
	if checkErr == nil {
		checkErr = next.check(ctx)
	}
	if errors.Is(checkErr, join.ErrAlreadyMember) {
		return checkErr
	}
	detached, cancel := context.WithTimeout(context.WithoutCancel(ctx), applyTimeout)
	defer cancel()
	rollout, rolloutErr := beginRollout(detached, controlPlane, next, j.Wait)
	next.keepStopped = checkErr != nil
	_, err = step.Run(detached, []workflow.Task{next.Options.rbacTask(), next.deploymentTask()})
	err = cmp.Or(err, checkErr, rolloutErr)
	if err == nil {
		err = rollout.finish(ctx, step, j.Join.Progress)
	}
	if err != nil && !errors.Is(err, ErrRebuilt) && !errors.Is(err, rbac.ErrRemoved) {
		return fmt.Errorf("%w\n%w", err, ErrUnfinished)
	}
	return err
}

// hasJoined reports whether the member has the credentials that the join would bring, and the caller wants no others.
// A command that is kept in a sync hook outlives a move of the control plane, or a rotation of its CA.
func (j JoinOptions) hasJoined(ctx context.Context, live Agent) bool {
	out, creds := j.Outputs, live.Credentials
	if out.Overwrite || out.KubeconfigFile != "" || out.ValuesFile != "" ||
		live.CredentialsErr != nil || time.Now().After(creds.Expires) || live.checkName(j.Join.ClusterName) != nil {
		return false
	}
	// Validate has seen that there are pins or a CA, and that they parse.
	trusted, _ := pins.Parse(j.Join.Pins...)
	if len(trusted) == 0 {
		trusted, _ = clusterinfo.Info{CA: j.Join.CA}.Pins()
	}
	_, otherCA := pins.Match(creds.CA, trusted)
	return otherCA == nil || agentcsr.SameEndpoint(creds.Server, j.Join.Endpoint) && creds.Prove(ctx) == nil
}

// obtain makes the checks, and then gets and stores the credentials.
func (j JoinOptions) obtain(ctx context.Context, step *workflow.Step, live Agent) (next Agent, err error) {
	if err := cmp.Or(live.checkOurs(ctx), live.foreignSecret); err != nil {
		return next, err
	}
	server := j.Join.Endpoint
	expired := live.CredentialsErr == nil && time.Now().After(live.Credentials.Expires)
	switch other := live.checkSame(j.Join.ClusterName, server); {
	case other != nil && (!j.Outputs.Overwrite || live.Deployment != nil && agentcsr.SameEndpoint(live.Credentials.Server, server)):
		// Karmada gives a cluster one name, so a second name on the same control plane could never work.
		return next, other
	case live.hasSecret && !expired && !j.Outputs.Overwrite:
		return next, fmt.Errorf("cannot write the %s: %w", api.Ref(agentSecret(live.Options.Namespace)), join.ErrExists)
	}
	next, err = live.with(j.Agent)
	if err != nil {
		return next, err
	}
	if err := cmp.Or(next.warn(ctx, step, server), next.tryObjects(ctx, step)); err != nil {
		return next, err
	}
	if step.DryRun {
		_, err = step.Run(ctx, []workflow.Task{next.Options.rbacTask(), next.deploymentTask()})
		return next, err
	}

	opts, out := j.Join, j.Outputs
	opts.ClusterNamespace, opts.ProxyURL, opts.Cluster = next.Options.ClusterNamespace, next.Options.ProxyURL, join.Cluster(next.Options.cluster(live.ID))
	opts.Cluster.Deploys, opts.AgentImage = true, next.Options.Image
	out.Member, out.Namespace, out.Labels = step.Client, next.Options.Namespace, step.Labels
	// Overwrite covers files too, so it is implied only where there are none.
	out.Overwrite = out.Overwrite || expired && out.KubeconfigFile == "" && out.ValuesFile == ""
	var report workflow.Report
	next.Credentials, report, err = join.RunTo(ctx, opts, out)
	for _, entry := range report.Entries {
		step.Record(entry)
	}
	return next, err
}

// tryObjects has the member's API server judge the agent's objects in a dry run, which
// brings out missing rights, admission policies and quotas. It creates the namespace,
// since the server judges nothing in a namespace that does not exist.
func (a Agent) tryObjects(ctx context.Context, step *workflow.Step) error {
	try := func(tasks ...workflow.Task) error {
		if _, err := step.Preview(apply.WithTrial(ctx), tasks); err != nil {
			return fmt.Errorf("the member refuses the agent, so the token was not used: %w", err)
		}
		return nil
	}
	roleAndBinding := clusterAdmin(karmada.AgentName, a.Options.Namespace, karmada.AgentServiceAccount)[1:]
	if err := try(workflow.Objects(RBACTask, roleAndBinding...).WithLabels(systemLabels())); err != nil {
		return err
	}
	report, err := step.Run(ctx, []workflow.Task{a.Options.namespaceTask()})
	if err != nil || step.DryRun && report.Changed() {
		return err
	}
	// The new certificate will change a Deployment that is otherwise right, so that update must be tried too.
	a.Credentials.Certificate = []byte("trial")
	return try(a.Options.rbacTask(), a.deploymentTask())
}
