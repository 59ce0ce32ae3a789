package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

func joinCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "join HOST:PORT", Args: cobra.ExactArgs(1),
		Short: "On a member, turn a token into the agent's kubeconfig",
		Long: `Verify the control plane, obtain the agent's certificate, and write its kubeconfig.
The agent's rights come from "agent add" or "invite" on the control plane; if they
are missing, the output is still written and the exit code is 1.`,
		Example: "  karmada-bootstrap join karmada.example:5443 --token TOKEN --discovery-token-ca-cert-hash PINS \\\n    --cluster-name member1 --output-file karmada-agent.kubeconfig",
	}
	var opts join.Options
	input, out := memberFlags(cmd), destinationFlags(cmd)
	cmd.Flags().StringVar(&opts.ClusterName, "cluster-name", "", "`name` of this member")
	cmd.Flags().StringVar(&opts.ClusterNamespace, "cluster-namespace", rbac.DefaultClusterNamespace, "`namespace` of the members' credentials, in which the agent's rights are checked")
	cmd.Flags().DurationVar(&opts.Validity, "cert-validity", 0, "how long the certificate should last (default 365 days)")
	cmd.Flags().DurationVar(&opts.Timeout, "timeout", 2*time.Minute, "how long to wait for the certificate")
	require(cmd, "token", "cluster-name")

	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		stderr := cmd.ErrOrStderr()
		opts.Endpoint, opts.Pins = args[0], input.pins
		opts.Progress = func(message string) { fmt.Fprintln(stderr, message) }
		if opts.Token, opts.CA, err = input.read(cmd); err != nil {
			return err
		}
		if err := opts.Validate(); err != nil {
			return err
		}
		// An invitation is good once, so the output is tried before the token is.
		if err := out.prepare(cmd.Context()); err != nil {
			return err
		}
		creds, err := join.Run(cmd.Context(), opts)
		if err != nil {
			return err
		}
		if err := out.write(cmd, creds); err != nil {
			return err
		}

		fmt.Fprintf(stderr, "the certificate of %s expires on %s, %s\n", rbac.AgentUser(creds.ClusterName), creds.Expires.UTC().Format(time.RFC3339), renewal(creds, out))
		if creds.Unreviewed != "" {
			fmt.Fprintln(stderr, "warning: could not check the agent's rights:", creds.Unreviewed)
		}
		if len(creds.Lacks) > 0 {
			return fmt.Errorf("the credentials are written and good, but the agent lacks rights, such as %s; on the control plane, run `karmada-bootstrap agent add %s --cluster-namespace %s`",
				creds.Lacks[0], creds.ClusterName, opts.ClusterNamespace)
		}
		return nil
	}
	return cmd
}

func renewal(creds join.Credentials, out *destination) string {
	switch {
	case !creds.MayRenew && creds.Unreviewed == "":
		return "and will not renew: the control plane does not approve renewals until `karmada-bootstrap init` runs there"
	case out.secret:
		return "and will renew if karmada-agent runs with --controllers=*,certRotation --karmada-kubeconfig-namespace=" + out.namespace
	}
	return "and will not renew from a file or from Karmada's chart: karmada-agent renews only the Secret that --output-secret writes"
}
