package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/input"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/textfile"
)

// standardStream, in place of a path, means standard input or output.
const standardStream = "-"

// readFile reads at most limit MiB from a path or from standard input. An interrupt
// ends it, since any path may be a terminal, or a pipe that nobody writes to.
func readFile(cmd *cobra.Command, path string, limit int) ([]byte, error) {
	if path == standardStream {
		return textfile.ReadAll(cmd.InOrStdin(), limit)
	}
	return input.Await(cmd.Context(), func() ([]byte, error) { return textfile.Read(path, limit) })
}

// readCA is readFile for a bundle of CAs, which has no standard input.
func readCA(cmd *cobra.Command, path string) ([]byte, error) {
	return input.Await(cmd.Context(), func() ([]byte, error) { return clusterinfo.ReadCAFile(path) })
}

// listFlag declares a flag whose values are separated by commas or line breaks. Its default is what list holds.
func listFlag(flags *pflag.FlagSet, list *[]string, name, usage string) {
	flags.StringSliceVar(list, name, *list, usage)
	readEveryLine(flags.Lookup(name))
}

// readEveryLine mends one of pflag's lists, which read the first line of a value and drop the rest.
func readEveryLine(flag *pflag.Flag) {
	flag.Value = everyLine{flag.Value}
	// The help hides this default only for pflag's own types.
	flag.DefValue = strings.TrimSuffix(flag.DefValue, "[]")
}

// everyLine takes each line as if the flag were repeated.
type everyLine struct{ pflag.Value }

func (v everyLine) Set(text string) error {
	for line := range strings.SplitSeq(strings.TrimRight(string(textfile.Clean([]byte(text))), "\n"), "\n") {
		if err := v.Value.Set(line); err != nil {
			return err
		}
	}
	return nil
}

func require(cmd *cobra.Command, flags ...string) {
	for _, name := range flags {
		cobra.CheckErr(cmd.MarkFlagRequired(name))
	}
}

// onlyWith refuses the dependents, which would be ignored, unless the flag is given.
func onlyWith(cmd *cobra.Command, flag string, given bool, dependents ...string) error {
	if i := slices.IndexFunc(dependents, cmd.Flags().Changed); i >= 0 && !given {
		return usagef("--%s needs --%s", dependents[i], flag)
	}
	return nil
}
