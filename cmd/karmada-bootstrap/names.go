package main

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/textfile"
)

const (
	maxNamesMiB = 4
	// maxNames bounds memory, since each name becomes seven objects.
	maxNames    = 20000
	maxProblems = 20
	// aligned is the separator of a table as kubectl prints it.
	aligned     = " "
	nameHeading = `[ "]*(?i:cluster[-_ ]?names?|clusters?|names?)[ "]*`
)

var (
	isNameHeading = regexp.MustCompile(`^` + nameHeading + `$`).MatchString
	isModeHeading = regexp.MustCompile(`(?i)^mode$`).MatchString
	// headerLine matches a line that has the heading as one of its cells, or kubectl's header. Its groups are the separator.
	headerLine      = regexp.MustCompile(`^(?:(?:[^#].*)?([,;\t]))?` + nameHeading + `(?:([,;\t])|$)|^NAME( )`)
	indentedComment = regexp.MustCompile(`(?m)^ +#`)
	comment         = regexp.MustCompile(`(?m)(^|[ \t])#.*`)

	errHeaderOrName = errors.New("this may be a header, a title or a cluster's name; keep one header (in a plain list, none) and nothing above it; give a cluster whose name is a heading as an argument")
)

// namesFlag declares --from-file, and returns the function that adds its names to the arguments.
func namesFlag(cmd *cobra.Command, check func(string) error) func(args []string) ([]string, error) {
	file := cmd.Flags().String("from-file", "", "read cluster names from this `file`: one a line, or a table with a name column; - for standard input")
	return func(names []string) ([]string, error) {
		if *file != "" {
			data, err := readFile(cmd, *file, maxNamesMiB)
			if err != nil {
				return nil, usage(err)
			}
			more, err := parseNames(cmd, *file, data, check)
			if err != nil {
				return nil, usagef("%s: %w", *file, err)
			}
			names = slices.Concat(names, more)
		}
		if len(names) == 0 {
			return nil, usagef("no cluster is named, in the arguments or in --from-file")
		}
		return names, nil
	}
}

// parseNames reads one name a line, or the name column of a table. It skips blank rows,
// repeats and comments, warns of what else it leaves, and refuses what can be read in two ways.
func parseNames(cmd *cobra.Command, path string, data []byte, check func(string) error) ([]string, error) {
	// Text that is pasted from a web page has no-break spaces.
	text := indentedComment.ReplaceAllString(strings.ReplaceAll(string(textfile.Clean(data)), "\u00a0", " "), "#")
	lines := strings.Split(text, "\n")
	// top is the header's line number, and 0 in a plain list. A single column has no separator.
	top, separator := slices.IndexFunc(lines, headerLine.MatchString)+1, ""
	if top > 0 {
		separator = cmp.Or(headerLine.FindStringSubmatch(lines[top-1])[1:]...)
	}
	// In CSV of several columns, a # within a line is part of a cell.
	if separator == "" || separator == aligned {
		text = comment.ReplaceAllString(text, "")
	}
	reader := csv.NewReader(strings.NewReader(text))
	// Trimming would swallow an empty cell between tabs.
	reader.Comma, reader.Comment, reader.FieldsPerRecord, reader.TrimLeadingSpace = rune(cmp.Or(separator, ",")[0]), '#', -1, separator != "\t"

	var (
		names, unread []string
		problems      []error
	)
	seen, header, column := map[string]bool{}, []string{""}, 0
	for {
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		for i, cell := range cells {
			cells[i] = strings.TrimSpace(cell)
		}
		line, _ := reader.FieldPos(0)
		switch {
		case cmp.Or(cells...) == "":
		case line < top && !slices.ContainsFunc(cells, func(cell string) bool { return check(cell) == nil }):
			unread = append(unread, cells...)
		case line < top, line == top && check(strings.TrimSpace(lines[top-1])) == nil && !strings.HasSuffix(strings.ToLower(path), ".csv"):
			err = errHeaderOrName
		case line == top:
			header = cells
			// kubectl's other headings mean nothing to us, though karmadactl prints CLUSTER and PROXY_URL.
			if separator != aligned {
				column, err = nameColumn(cmd, header)
			}
			unread = slices.Concat(unread, header[:column], header[column+1:])
		default:
			var name string
			name, err = nameIn(cells, header, column)
			if err == nil && !seen[name] {
				err = check(name)
				seen[name], names = true, append(names, name)
			}
		}
		if len(names) > maxNames {
			err = fmt.Errorf("more than the limit of %d names; split the file", maxNames)
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("line %d: %w", line, err))
		}
		// The rows mean nothing under a header that was refused.
		if err != nil && (line <= top || len(problems) == maxProblems || len(names) > maxNames) {
			break
		}
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	// A spreadsheet does not quote a first cell such as #4711.
	for i, line := range lines {
		if i >= top && column > 0 && strings.HasPrefix(line, "#") && strings.Contains(line, separator) {
			return nil, fmt.Errorf("line %d: this may be a comment or a row; delete it, or put its first cell in quotes", i+1)
		}
	}
	if len(unread) > 0 {
		cmd.PrintErrf("warning: --from-file gives only names; these titles or columns were not read: %.500s\n", redact.Tokens(fmt.Sprintf("%q", unread)))
	}
	return names, nil
}

// nameColumn also refuses a column that is named as a flag, which would seem to set that flag for each row.
func nameColumn(cmd *cobra.Command, header []string) (int, error) {
	column := slices.IndexFunc(header, isNameHeading)
	if column < 0 || slices.ContainsFunc(header[column+1:], isNameHeading) {
		return 0, errors.New(`exactly one column must be headed "name", "cluster" or "cluster name"; rename the others`)
	}
	for _, heading := range header {
		flag := strings.Join(regexp.MustCompile(`[a-z0-9]+`).FindAllString(strings.ToLower(heading), -1), "-")
		if cmd.Flags().Lookup(flag) != nil {
			return 0, fmt.Errorf("a column cannot set --%s; delete or rename it, and pass the flag", flag)
		}
	}
	return column, nil
}

func nameIn(cells, header []string, column int) (string, error) {
	if column >= len(cells) {
		return "", errors.New("the name column is empty")
	}
	for i, cell := range cells {
		switch {
		case isNameHeading(cell) && (i == column || i >= len(header) || header[i] == ""):
			return "", errHeaderOrName
		case i >= len(header) && cell != "", header[column] == "" && strings.ContainsAny(cell, "; \t"):
			return "", errors.New(`this row has more cells than expected; a table needs a header with the column "name", and if spaces align it, NAME must be the first column`)
		case cell == "Push" && slices.ContainsFunc(header, isModeHeading):
			return "", errors.New("this cluster is in Push mode, and has no agent; leave it out")
		}
	}
	// This is how `kubectl get clusters -o name` prints them.
	return strings.TrimPrefix(cells[column], "cluster."+karmada.ClusterGroup+"/"), nil
}
