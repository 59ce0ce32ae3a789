package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "init", Args: cobra.NoArgs,
		Short: "Create or repair what `karmadactl register` needs on the control plane",
		Long: `Create or repair cluster-info and the bootstrap RBAC. Running it again is safe,
and objects that another installer made correctly are left unwritten.

What a flag names is recorded on the control plane, and a run that leaves the flag
out keeps it. "choices" shows what is recorded, and --reset goes back to a default.`,
		Example: "  karmada-bootstrap init --kubeconfig karmada.config --endpoint karmada.example:5443 --print-register-command",
	}
	conn, addr, r, cfg, issue := karmadaFlags(cmd), overrideFlags(cmd), runnerFlags(cmd), recipeFlags(cmd, "the recorded one, else "), issueFlags(cmd)
	cmd.Flags().DurationVar(&conn.check.Wait, "wait", 0, "how long to wait for a server that is still starting")
	reset := resetFlag(cmd)

	cmd.RunE = func(*cobra.Command, []string) error {
		if err := checkInitOutput(cfg, issue, r); err != nil {
			return usage(err)
		}
		client, published, err := addr.connect(conn)
		if err != nil {
			return err
		}
		cfg.ClusterInfo = published
		if err := reset(cfg); err != nil {
			return usage(err)
		}
		tasks := slices.Insert(conn.guarded(bootstrap.Tasks(*cfg)...), 1, publishable(*cfg))
		if r.reportToStderr = issue.Register; !issue.Register {
			return r.run(client, tasks)
		}
		if r.dryRun {
			defer fmt.Fprintln(cmd.ErrOrStderr(), "a dry run makes no token, and so prints no register command")
			return r.run(client, tasks)
		}
		issue.Spec.Labels, issue.ClusterNamespace = cfg.Labels, cfg.ClusterNamespace
		return issue.run(r, client, tasks)
	}
	return cmd
}

func checkInitOutput(cfg *bootstrap.Config, issue *issuer, r *runner) error {
	switch {
	case !issue.Register:
	case cfg.Generator == rbac.None:
		return bootstrap.ErrNoGenerator
	case cfg.NoAnonymousRead != nil && *cfg.NoAnonymousRead:
		return bootstrap.ErrNoDiscovery
	case *r.format == jsonFormat:
		return errors.New("--print-register-command and -o json both want standard output")
	}
	return issue.check("ttl", "cluster-name", "agent-image")
}

// publishable stops a run before its first write if the kubeconfig, the flags and
// the server together have no address to publish.
func publishable(cfg bootstrap.Config) workflow.Task {
	return workflow.Func("check-address", func(ctx context.Context, step *workflow.Step) error {
		if own := cfg.ClusterInfo.Default; own.Server != "" && len(own.CA) > 0 {
			return nil
		}
		_, err := step.Preview(ctx, []workflow.Task{clusterinfo.PublishWith(*cfg.ClusterInfo)})
		return err
	})
}
