package main

import (
	"errors"
	"io"
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/karmadabootstrap/karmada-bootstrap/controller"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
)

func controllerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "controller", Args: cobra.NoArgs,
		Short: "Keep control planes ready for members, until interrupted",
		Long: `Repair what init makes as soon as it changes, approve invitations, record agents'
certificates, and delete expired tokens. A choice that a flag names is enforced; for
the others, the controller follows what the control plane has recorded.

Unless an admin has chosen a token approver, the controller also approves plain tokens in
Karmada's place, and denies a name that is taken. Registration then waits while it is down.

With --members it keeps each cluster that a Member resource declares enrolled, as "enroll" does.
Without --operator, that needs --watch-namespace: whoever can write a Member there is an admin of the fleet.

With --operator the kubeconfig is the host cluster's, and every Karmada resource on it
is served. These annotations of a Karmada configure it:

  ` + controller.EndpointAnnotation + `          the address at which members reach it
  ` + controller.GeneratorAnnotation + `         confined, none or wildcard
  ` + controller.RegisterCommandAnnotation + `  "true" keeps a command in the Secret NAME-register-command
  ` + controller.IgnoreAnnotation + `            "true" leaves it alone`,
		Example: "  karmada-bootstrap controller --kubeconfig karmada.config --endpoint karmada.example:5443\n  karmada-bootstrap controller --operator --leader-elect",
	}
	conn, addr, recipe := karmadaFlags(cmd), overrideFlags(cmd), recipeFlags(cmd, "the recorded one, else ")
	c, opts, flags := controller.Controller{}, controller.RunOptions{Config: conn.config}, cmd.Flags()
	flags.BoolVar(&c.Operator, "operator", false, "serve every Karmada resource on the host cluster")
	listFlag(flags, &opts.Namespaces, "watch-namespace", "a `namespace` of the host cluster to serve; may be repeated (default: with --operator, all)")
	flags.BoolVar(&c.Members, "members", false, "enroll the clusters that Member resources on the host cluster declare")
	host := &connection{cmd: cmd, inPod: true}
	flags.StringVar(&host.kubeconfig, "host-kubeconfig", "", "with --members and no --operator, the host cluster's kubeconfig `file` (default: the pod's service account)")
	flags.DurationVar(&c.MaxValidity, "max-cert-validity", 0, "deny a token's CSR that asks for a longer life (default: no limit)")
	flags.DurationVar(&c.Resync, "resync", 0, "time between passes while nothing changes (default 10m)")
	flags.BoolVar(&opts.LeaderElect, "leader-elect", false, "take turns with other replicas, through a Lease on the kubeconfig's server")
	flags.StringVar(&opts.LeaseNamespace, "leader-elect-namespace", "kube-system", "`namespace` of that Lease")
	flags.StringVar(&opts.MetricsAddress, "metrics-bind-address", "0", "`address` for /metrics, such as :8080; 0 serves nothing")
	flags.StringVar(&opts.ProbeAddress, "health-probe-bind-address", "0", "`address` for /healthz and /readyz, such as :8081; 0 serves nothing")
	logFormat := flags.String("log-format", "text", "text or json")

	cmd.RunE = func(*cobra.Command, []string) (err error) {
		c.Recipe, c.AnyCluster = *recipe, conn.check.AnyCluster
		c.Recipe.Info, err = addr.read()
		err = errors.Join(err, logTo(cmd.ErrOrStderr(), *logFormat))
		if err != nil {
			return err
		}
		if c.Members && !c.Operator {
			c.Host.Namespaces, opts.Namespaces = opts.Namespaces, nil
			c.Host.Config, err = host.config()
		} else if host.named() {
			err = usagef("--host-kubeconfig needs --members, and no --operator")
		}
		if err != nil {
			return err
		}
		// A controller is idle but for bursts, such as its start, and those set its memory limit.
		if os.Getenv("GOGC") == "" {
			defer debug.SetGCPercent(debug.SetGCPercent(20))
		}
		return c.Run(cmd.Context(), opts)
	}
	return cmd
}

// logTo takes in the logs of client-go and controller-runtime too, which quote servers.
func logTo(out io.Writer, format string) error {
	opts := &slog.HandlerOptions{ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
		if err, ok := attr.Value.Any().(error); ok {
			attr.Value = slog.StringValue(err.Error())
		}
		// JSON leaves some control characters as they are.
		if attr.Value.Kind() == slog.KindString {
			attr.Value = slog.StringValue(redact.Line(redact.Tokens(attr.Value.String())))
		}
		return attr
	}}
	switch format {
	case "text":
		klog.SetSlogLogger(slog.New(slog.NewTextHandler(out, opts)))
	case "json":
		klog.SetSlogLogger(slog.New(slog.NewJSONHandler(out, opts)))
	default:
		return usagef("--log-format: %q is neither text nor json", format)
	}
	ctrllog.SetLogger(klog.Background())
	return nil
}
