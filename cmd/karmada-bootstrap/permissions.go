package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/controller"
	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// caller holds the flags that say what a caller is to be allowed.
type caller struct {
	cfg                              *bootstrap.Config
	command, leaseNamespace          string
	tokens, probe, operator, members bool
}

var permittedCommands = []string{"init", "enroll", "invite", "approve", "doctor", "remove", "controller"}

func permissionsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "permissions --user NAME", Args: cobra.NoArgs,
		Short: "Print the RBAC that a non-admin needs to run a command",
		Long: `Print, as YAML, the RBAC that a caller outside system:masters needs to run a command.
Each can read tokens or grant rights, so guard that caller's credentials as an admin's.
The objects are named after the command, so for a second user, add a subject to their bindings.`,
		Example: `  karmada-bootstrap permissions --user installer --tokens | kubectl apply -f -
  karmada-bootstrap permissions --user approver --for approve`,
	}
	c, flags := &caller{cfg: recipeFlags(cmd, "")}, cmd.Flags()
	user := flags.String("user", "", "the caller's user `name`, such as system:serviceaccount:NAMESPACE:NAME")
	flags.StringVar(&c.command, "for", "init", "the `command`: "+strings.Join(permittedCommands, ", "))
	flags.BoolVar(&c.tokens, "tokens", false, "add what the token commands and --print-register-command need")
	flags.BoolVar(&c.probe, "probe", false, "for doctor, add what its --probe needs")
	flags.BoolVar(&c.operator, "operator", false, "for controller, print the rights on the host cluster that its --operator needs")
	flags.BoolVar(&c.members, "members", false, "for controller, add what its --members needs on that same server")
	flags.StringVar(&c.leaseNamespace, "leader-elect-namespace", "", "for controller, add leader election in this `namespace`")
	require(cmd, "user")
	cmd.RunE = func(*cobra.Command, []string) error {
		for _, only := range [][2]string{{"probe", "doctor"}, {"operator", "controller"}, {"members", "controller"}, {"leader-elect-namespace", "controller"}} {
			if flags.Changed(only[0]) && c.command != only[1] {
				return usagef("--%s is for %s; add --for %[2]s", only[0], only[1])
			}
		}
		needs, err := c.needs()
		if err == nil && c.tokens {
			var more []workflow.Permission
			more, err = bootstrap.IssuePermissions()
			needs = slices.Concat(needs, more)
		}
		if err != nil {
			return err
		}
		// Each command has roles of its own, so that several can be applied side by side.
		name := strings.TrimSuffix("karmada-bootstrap-"+c.command, "-init")
		grant := rbac.Grant(name, rbacv1.Subject{Kind: rbacv1.UserKind, Name: *user}, needs)
		_, err = workflow.Render(cmd.OutOrStdout(), []workflow.Task{grant.WithLabels(c.cfg.Labels)})
		return err
	}
	return cmd
}

func (c *caller) needs() ([]workflow.Permission, error) {
	switch c.command {
	case "init":
		return bootstrap.Permissions(*c.cfg)
	case "enroll":
		return fleet.EnrollPermissions(), nil
	case "invite":
		return invite.CreatePermissions(c.cfg.ClusterNamespace), nil
	case "approve":
		return invite.ApproverPermissions(c.cfg.ClusterNamespace), nil
	case "doctor":
		return doctor.Permissions(c.probe), nil
	case "remove":
		return bootstrap.RemovePermissions(), nil
	case "controller":
		return controller.Controller{Operator: c.operator, Members: c.members, Recipe: *c.cfg}.Permissions(controller.RunOptions{LeaderElect: c.leaseNamespace != "", LeaseNamespace: c.leaseNamespace})
	}
	return nil, usagef("--for %q: want %s", c.command, strings.Join(permittedCommands, ", "))
}
