package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/textfile"
)

const (
	maxNamesMiB = 4
	// maxNames bounds memory, since each name becomes seven objects.
	maxNames = 20000
)

// namesFlag declares --from-file, and returns the function that adds its names to the arguments.
func namesFlag(cmd *cobra.Command, check func(string) error) func(args []string) ([]string, error) {
	file := cmd.Flags().String("from-file", "", "read cluster names from this `file`: one a line, or a table with a name column; - for standard input")
	return func(names []string) ([]string, error) {
		if *file != "" {
			more, err := readNames(cmd, *file, check)
			if err != nil {
				return nil, usage(err)
			}
			names = slices.Concat(names, more)
		}
		if len(names) == 0 {
			return nil, usage(errors.New("no cluster is named, in the arguments or in --from-file"))
		}
		return names, nil
	}
}

func readNames(cmd *cobra.Command, path string, check func(string) error) ([]string, error) {
	data, err := readFile(cmd, path, maxNamesMiB)
	if err != nil {
		return nil, err
	}
	return parseNames(path, data, check)
}

// parseNames reads one name a line, or the name column of a table that has a
// header, such as a CSV file or the output of `kubectl get clusters`. It skips blank
// lines, repeats and comments, and names each line that check refuses.
func parseNames(path string, data []byte, check func(string) error) ([]string, error) {
	const maxProblems = 20
	var (
		names    []string
		problems []error
		seen     = map[string]bool{}
		table    *nameTable
		number   int
		first    = true
	)
	for line := range strings.Lines(string(textfile.Clean(data))) {
		// Excel names its separator on a line of its own.
		if number++; uncomment(line) == "" || first && strings.HasPrefix(line, "sep=") {
			continue
		}
		name, err := uncomment(line), error(nil)
		switch {
		case first:
			first = false
			if table, err = readHeader(path, name); table != nil {
				continue
			}
		case table != nil:
			if name, err = table.name(line); name == "" && err == nil {
				continue
			}
		}
		// This is how `kubectl get clusters -o name` prints them.
		name = strings.TrimPrefix(name, "cluster."+karmada.ClusterGroup+"/")
		if err == nil && !seen[name] {
			if err = check(name); err != nil && table == nil && strings.ContainsAny(name, ",; \t") {
				err = fmt.Errorf("%w; a table needs a header with the column \"name\", on its first line", err)
			}
		}
		switch {
		case err != nil:
			if problems = append(problems, fmt.Errorf("%s, line %d: %w", path, number, err)); len(problems) == maxProblems {
				return nil, errors.Join(problems...)
			}
		case seen[name]:
		case len(names) == maxNames:
			return nil, fmt.Errorf("%s: more than the limit of %d names; split the file", path, maxNames)
		default:
			seen[name], names = true, append(names, name)
		}
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	return names, nil
}

func uncomment(line string) string {
	text, _, _ := strings.Cut(line, "#")
	return strings.TrimSpace(text)
}
