// Command karmada-bootstrap prepares a Karmada control plane for pull-mode
// members, joins them, and says why a registration would fail.
//
// It exits with 0 on success, 1 on a failure or a failing check, and 2 on a usage error.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/input"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A write to a closed pipe then fails like any other, and what nobody saw can be taken back.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	// The first signal lets a command clean up. A second ends it.
	context.AfterFunc(ctx, stop)
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := rootCommand()
	completeFlags(root)
	if strings.HasPrefix(filepath.Base(os.Args[0]), completionPrefix) {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetArgs(args)
	root.SetIn(input.Interruptible(ctx, stdin))
	root.SetOut(stdout)
	root.SetErr(stderr)
	asPlugin(root, os.Args[0])

	// Any error before this hook is cobra's, about flags or arguments.
	parsed := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups(), checkDurations(cmd))
		parsed = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	// cobra and others quote their input, which may be a token in the wrong place.
	root.PrintErrln("error:", redact.Lines(redact.Tokens(withHints(err, commonHints()...).Error())))
	// An interrupted read is no fault of the input.
	if ctx.Err() != nil {
		return exitFailure
	}
	if !parsed {
		root.PrintErrf("See `%s --help`.\n", cmd.CommandPath())
	}
	if !parsed || errors.As(err, new(usageError)) || errors.Is(err, workflow.ErrInvalid) {
		return exitUsage
	}
	return exitFailure
}

// checkDurations holds for every command: no time is negative, and no time limit is zero.
func checkDurations(cmd *cobra.Command) error {
	for _, name := range []string{"ttl", "wait", "timeout"} {
		if d, err := cmd.Flags().GetDuration(name); err == nil && (d < 0 || d == 0 && name == "timeout") {
			return fmt.Errorf("--%s: %s is too short", name, d)
		}
	}
	return nil
}

// group returns a command that only holds others. Left to itself, cobra exits
// with 0 when the subcommand is missing or mistyped.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				cmd.PrintErrln(cmd.UsageString())
				return usagef("name a command")
			}
			if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
				return usagef("unknown command %q; did you mean %q?", args[0], similar[0])
			}
			return usagef("unknown command %q; see `%s --help`", args[0], cmd.CommandPath())
		},
	}
	cmd.AddCommand(commands...)
	var examples []string
	for _, sub := range commands {
		first, _, _ := strings.Cut(sub.Example, "\n")
		examples = append(examples, first)
	}
	cmd.Example = strings.Join(examples, "\n")
	return cmd
}

// usageError is bad input, found before anything was sent.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usage(err error) error {
	if err == nil {
		return nil
	}
	return usageError{err}
}

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// version is set by `make dist`. `go install` records the module's instead.
var version string

func currentVersion() string {
	if version != "" {
		return version
	}
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" && build.Main.Version != "(devel)" {
		return build.Main.Version
	}
	return "devel"
}

func versionLine() string {
	return fmt.Sprintf("%s %s (%s %s/%s)", program, currentVersion(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs, Example: "  karmada-bootstrap version"}
	var f format
	formatFlag(cmd, &f)
	cmd.RunE = func(*cobra.Command, []string) error {
		if f.isData() {
			return printData(cmd.OutOrStdout(), f, map[string]string{"version": currentVersion(), "goVersion": runtime.Version(), "platform": runtime.GOOS + "/" + runtime.GOARCH})
		}
		_, err := fmt.Fprintln(cmd.OutOrStdout(), versionLine())
		return err
	}
	return cmd
}
