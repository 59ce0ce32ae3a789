package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/textfile"
)

const maxNamesMiB = 4

// readNames reads one name a line. It passes over blank lines, repeats, and
// comments from # to the end of a line, and names each line that check refuses.
func readNames(cmd *cobra.Command, path string, check func(string) error) ([]string, error) {
	const maxProblems = 20
	read := func() ([]byte, error) { return textfile.Read(path, maxNamesMiB) }
	if path == standardStream {
		read = func() ([]byte, error) { return textfile.ReadAll(cmd.InOrStdin(), maxNamesMiB) }
	}
	data, err := read()
	if err != nil {
		return nil, err
	}
	var (
		names    []string
		problems []error
		seen     = map[string]bool{"": true}
	)
	for i, line := range strings.Split(string(textfile.Clean(data)), "\n") {
		name, _, _ := strings.Cut(line, "#")
		if name = strings.TrimSpace(name); seen[name] {
			continue
		}
		if err := check(name); err == nil {
			seen[name] = true
			names = append(names, name)
		} else if problems = append(problems, fmt.Errorf("%s, line %d: %w", path, i+1, err)); len(problems) == maxProblems {
			break
		}
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	return names, nil
}
