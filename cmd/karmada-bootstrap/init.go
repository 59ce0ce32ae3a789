package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "init", Args: cobra.NoArgs,
		Short: "Create or repair what members need in order to join",
		Long: `Create or repair cluster-info and the bootstrap RBAC. Running it again is safe,
and objects that another installer made correctly are left unwritten.

What a flag names is recorded on the control plane, and a run that leaves the flag
out keeps it. "choices" shows what is recorded, and --reset goes back to a default.`,
		Example: initExample + "\n" + initExample + " --print-register-command",
	}
	conn, addr, r, cfg, issue := karmadaFlags(cmd), overrideFlags(cmd), runnerFlags(cmd), recipeFlags(cmd, "the recorded one, else "), issueFlags(cmd)
	cmd.Flags().DurationVar(&conn.check.Wait, "wait", 0, "how long to wait for a server that is still starting")
	reset := resetFlag(cmd, cfg)

	cmd.RunE = func(*cobra.Command, []string) error {
		if err := checkInitOutput(cfg, issue, r); err != nil {
			return usage(err)
		}
		client, err := addr.connect(conn)
		if err != nil {
			return err
		}
		cfg.Info, cfg.ClusterInfo = addr.named, &addr.defaults
		if err := reset(); err != nil {
			return err
		}
		tasks := conn.guarded(bootstrap.Tasks(*cfg)...)
		r.reportToStderr = issue.Register
		if issue.Register && r.dryRun {
			defer cmd.PrintErrln("a dry run makes no token, and so prints no register command")
		}
		if !issue.Register || r.dryRun {
			return addr.run(r, client, tasks)
		}
		issue.Config, issue.ClusterNamespace = *cfg, cfg.ClusterNamespace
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
	case r.format.isData():
		return fmt.Errorf("--print-register-command and -o %s both want standard output", r.format)
	}
	return issue.check("ttl", "cluster-name", "agent-image")
}

func renderCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "render --endpoint URL --ca-file F", Args: cobra.NoArgs,
		Short: "Print what init would create, as YAML, with no server",
		Long: `Print what init would create, as YAML for kubectl or GitOps. It holds no secret.

The admission policy comes first, but kubectl does not wait for it. At the very first
apply, the generator is unconfined for about a second; init has no such gap.`,
		Example: `  karmada-bootstrap render --endpoint karmada.example:5443 --ca-file ca.crt > bootstrap.yaml`,
	}
	addr, cfg := addressFlags(cmd, "", ""), recipeFlags(cmd, "")
	require(cmd, "endpoint", "ca-file")
	cmd.RunE = func(*cobra.Command, []string) (err error) {
		cfg.Info, err = addr.read()
		if err != nil {
			return err
		}
		_, err = bootstrap.Render(cmd.OutOrStdout(), *cfg)
		return err
	}
	return cmd
}

func removeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "remove", Short: "Undo init", Args: cobra.NoArgs,
		Long: `Delete the tokens, cluster-info and bootstrap RBAC that this program or its library
created, and list what is kept. Agents keep their own rights. While any has them, the
RBAC for renewal and the policy that restricts agents stay too, unless --all is given.
To leave nothing, first stop any controller, have the members leave, and run "agent prune --all".`,
		Example: `  karmada-bootstrap remove --dry-run
  karmada-bootstrap remove`,
	}
	conn, r := karmadaFlags(cmd), runnerFlags(cmd)
	all := cmd.Flags().Bool("all", false, "also delete the bootstrap objects and Karmada tokens that other installers made")
	cmd.RunE = func(*cobra.Command, []string) error {
		client, err := conn.karmadaClient()
		if err != nil {
			return err
		}
		// karmadaClient has made the check, as the flags ask.
		opts := r.options(workflow.Skip(bootstrap.CheckServerTask))
		if *all {
			opts = append(opts, workflow.All())
		}
		return r.finish(bootstrap.Remove(cmd.Context(), client, bootstrap.Config{}, opts...))
	}
	return cmd
}
