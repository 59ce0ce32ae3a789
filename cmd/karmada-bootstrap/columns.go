package main

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
)

// The columns of a fleet's table, beside those that are named as the agent's flags.
const (
	kubeconfigColumn = "member-kubeconfig"
	contextColumn    = "member-context"
	endpointColumn   = "endpoint"
)

var (
	headingWords   = regexp.MustCompile(`[a-z0-9]+`)
	headingAliases = map[string]string{"kubeconfig": kubeconfigColumn, "context": contextColumn}
	agentColumns   = sync.OnceValue(func() *pflag.FlagSet { return newDeployInput().flags })
)

// flagOf returns the flag that a heading is named as, in any case and with any punctuation.
func flagOf(heading string) string {
	flag := strings.Join(headingWords.FindAllString(strings.ToLower(heading), -1), "-")
	return cmp.Or(headingAliases[flag], flag)
}

func isFleetColumn(flag string) bool {
	return slices.Contains([]string{kubeconfigColumn, contextColumn, endpointColumn}, flag) || agentColumns().Lookup(flag) != nil
}

// columnFlags returns the flag of each column that is read, and "" for the others. It
// refuses a column that is named as any other flag, which would seem to set that for each row.
func columnFlags(cmd *cobra.Command, header []string, readsColumns bool) ([]string, error) {
	flags := make([]string, len(header))
	for i, heading := range header {
		switch flag := flagOf(heading); {
		case !isFleetColumn(flag) && cmd.Flags().Lookup(flag) != nil:
			return nil, fmt.Errorf("a column cannot set --%s; delete or rename it, and pass the flag", flag)
		case !isFleetColumn(flag) || !readsColumns:
		case slices.Contains(flags, flag) && !isList(flag):
			return nil, fmt.Errorf("two columns set --%s", flag)
		default:
			flags[i] = flag
		}
	}
	return flags, nil
}

func settingsIn(cells, flags []string) (settings []setting) {
	for i, flag := range flags[:min(len(flags), len(cells))] {
		if flag != "" && cells[i] != "" {
			settings = append(settings, setting{flag, cells[i]})
		}
	}
	return settings
}

// row is a cluster in the arguments or in --from-file.
type row struct {
	name string
	// settings are its cells in a fleet's columns, but for the empty ones.
	settings []setting
}

type setting struct{ flag, value string }

// site is what a command's flags, and then a row, say of one cluster.
type site struct {
	name, kubeconfig, context, endpoint string
	agent                               member.Options
	// agentFlags are those of the agent's flags that the row sets.
	agentFlags []string
}

// sites gives each row the values of base and of the agent's flags, where it has no cell. A kubeconfig's path is relative to the table.
func sites(rows []row, table string, base site, agent *deployInput) ([]site, error) {
	var problems []error
	all := make([]site, len(rows))
	for i, r := range rows {
		var err error
		all[i], err = r.site(filepath.Dir(table), base, agent.copy())
		if err != nil {
			problems = append(problems, fmt.Errorf("cluster %s: %w", r.name, err))
		}
		if len(problems) == maxProblems {
			break
		}
	}
	return all, usage(errors.Join(problems...))
}

func (r row) site(folder string, s site, agent *deployInput) (_ site, err error) {
	s.name = r.name
	for _, cell := range r.settings {
		switch {
		case cell.flag == kubeconfigColumn && filepath.IsAbs(cell.value):
			s.kubeconfig = cell.value
		case cell.flag == kubeconfigColumn:
			s.kubeconfig = filepath.Join(folder, cell.value)
		case cell.flag == contextColumn:
			s.context = cell.value
		case cell.flag == endpointColumn:
			s.endpoint, err = clusterinfo.ParseEndpoint(cell.value)
		default:
			s.agentFlags, err = append(s.agentFlags, cell.flag), agent.setCell(cell)
		}
		if err != nil {
			return s, err
		}
	}
	s.agent, err = agent.options()
	return s, err
}

// setCell takes each line of a cell as if the flag were repeated.
func (d *deployInput) setCell(cell setting) error {
	lines := strings.Split(cell.value, "\n")
	if len(lines) > 1 && !isList(cell.flag) {
		return fmt.Errorf("%s: the cell has more than one line", cell.flag)
	}
	for _, line := range lines {
		line = strings.TrimSpace(line)
		if d.flags.Lookup(cell.flag).Value.Type() == "stringSlice" {
			line = spacedCommas.ReplaceAllString(line, ",")
		}
		if err := d.flags.Set(cell.flag, line); err != nil {
			return err
		}
	}
	return nil
}

var spacedCommas = regexp.MustCompile(` *, *`)

// isList reports whether a column's flag can be repeated.
func isList(flag string) bool {
	declared := agentColumns().Lookup(flag)
	return declared != nil && declared.Value.Type() != "string"
}
