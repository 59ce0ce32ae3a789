package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

func initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "init", Args: cobra.NoArgs,
		Short: "Create or repair what `karmadactl register` needs on the control plane",
		Long: `Create or repair cluster-info and the bootstrap RBAC. Running it again is safe,
and objects that another installer made correctly are left unwritten.`,
		Example: "  karmada-bootstrap init --kubeconfig karmada.config --endpoint karmada.example:5443 --print-register-command",
	}
	conn, addr, r, cfg, issue := karmadaFlags(cmd), overrideFlags(cmd), runnerFlags(cmd), recipeFlags(cmd, "the recorded one, else wildcard"), issueFlags(cmd)
	cmd.Flags().DurationVar(&conn.check.Wait, "wait", 0, "how long to wait for a server that is still starting")

	cmd.RunE = func(*cobra.Command, []string) error {
		if issue.printCommand && cfg.Generator == rbac.None {
			return wrongCall(bootstrap.ErrNoGenerator)
		}
		if issue.printCommand && *r.format == jsonFormat {
			return wrongCall(errors.New("--print-register-command and -o json both want standard output"))
		}
		if err := issue.check("ttl", "cluster-name", "agent-image"); err != nil {
			return err
		}
		client, info, err := addr.connect(conn)
		if err != nil {
			return err
		}
		cfg.Info, cfg.KeepEndpoint = info, addr.endpoint == ""
		tasks := conn.guarded(bootstrap.Tasks(*cfg)...)
		if r.reportToStderr = issue.printCommand; !issue.printCommand {
			return r.run(client, tasks)
		}
		if r.dryRun {
			defer fmt.Fprintln(cmd.ErrOrStderr(), "a dry run makes no token, and so prints no register command")
			return r.run(client, tasks)
		}
		issue.spec.Labels, issue.clusterNamespace = cfg.Labels, cfg.ClusterNamespace
		return issue.run(r, client, tasks)
	}
	return cmd
}

// recipeFlags are those that shape the bootstrap objects.
func recipeFlags(cmd *cobra.Command, generatorDefault string) *bootstrap.Config {
	cfg := &bootstrap.Config{}
	cmd.Flags().StringVar((*string)(&cfg.Generator), "generator", "", "the generator's `mode`: wildcard, confined or none (default "+generatorDefault+")")
	cmd.Flags().StringVar(&cfg.ClusterNamespace, "cluster-namespace", "", "`namespace` of the members' credentials, which confined and none record (default "+rbac.DefaultClusterNamespace+")")
	cmd.Flags().StringToStringVar(&cfg.Labels, "label", nil, "`key=value` to put on the objects that are created; may be repeated")
	return cfg
}

func clusterNamespaceFlag(cmd *cobra.Command, value *string) {
	cmd.Flags().StringVar(value, "cluster-namespace", "", "`namespace` of the members' credentials (default the recorded one, else "+rbac.DefaultClusterNamespace+")")
}
