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

	"github.com/karmadabootstrap/karmada-bootstrap/internal/bulk"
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

// rowsFlag declares --from-file, and returns the function that adds its rows to the arguments.
// Only a command that has a use for a fleet's columns reads them.
func rowsFlag(cmd *cobra.Command, check func(string) error, readsColumns bool) func(args []string) ([]row, error) {
	cmd.ValidArgsFunction = completeClusters
	file := cmd.Flags().String("from-file", "", "read the clusters from this `file`: one name a line, or a table with a name column; - for standard input")
	return func(names []string) (rows []row, err error) {
		if *file != "" {
			data, err := readFile(cmd, *file, maxNamesMiB)
			if err != nil {
				return nil, usage(err)
			}
			rows, err = parseRows(cmd, *file, data, check, readsColumns)
			if err != nil {
				return nil, usagef("%s: %w", *file, err)
			}
		}
		names = bulk.Distinct(names)
		all := rowsOf(names)
		for _, r := range rows {
			if i := slices.Index(names, r.name); i < 0 {
				all = append(all, r)
			} else {
				all[i] = r
			}
		}
		if len(all) == 0 {
			return nil, usagef("no cluster is named, in the arguments or in --from-file")
		}
		return all, nil
	}
}

func rowsOf(names []string) []row {
	rows := make([]row, len(names))
	for i, name := range names {
		rows[i].name = name
	}
	return rows
}

func namesOf(rows []row) (names []string) {
	for _, r := range rows {
		names = append(names, r.name)
	}
	return names
}

// parseRows reads one name a line, or a table. It skips blank rows, repeats and
// comments, warns of what else it leaves, and refuses what can be read in two ways.
func parseRows(cmd *cobra.Command, path string, data []byte, check func(string) error, readsColumns bool) ([]row, error) {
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
		rows     []row
		problems []error
		// flags has the flag of each column that is read, and "" for the others.
		unread, flags []string
	)
	seen, header, column := map[string][]setting{}, []string{""}, 0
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
			if separator != aligned {
				column, err = nameColumn(header)
			}
			// kubectl's other headings mean nothing to us, though karmadactl prints CLUSTER and PROXY_URL.
			flags = make([]string, len(header))
			if err == nil && (separator != aligned || !slices.Contains(header, "MODE") && !slices.Contains(header, "PROXY_URL")) {
				flags, err = columnFlags(cmd, header, readsColumns)
			}
			for i, flag := range flags {
				if flag == "" && i != column {
					unread = append(unread, header[i])
				}
			}
		case separator == aligned && len(cells) != len(header) && cmp.Or(flags...) != "":
			err = errors.New("where spaces align a table, each row needs one word in every column; save it as CSV")
		default:
			r := row{settings: settingsIn(cells, flags)}
			r.name, err = nameIn(cells, header, column)
			if earlier, repeat := seen[r.name]; err == nil && !repeat {
				err = check(r.name)
				seen[r.name], rows = r.settings, append(rows, r)
			} else if err == nil && !slices.Equal(earlier, r.settings) {
				err = errors.New("an earlier row has this name, with other values")
			}
		}
		if len(rows) > maxNames {
			err = fmt.Errorf("more than the limit of %d names; split the file", maxNames)
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("line %d: %w", line, err))
		}
		// The rows mean nothing under a header that was refused.
		if err != nil && (line <= top || len(problems) == maxProblems || len(rows) > maxNames) {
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
		cmd.PrintErrf("warning: these titles or columns of --from-file were not read: %.500s\n", redact.Tokens(fmt.Sprintf("%q", unread)))
	}
	return rows, nil
}

func nameColumn(header []string) (int, error) {
	column := slices.IndexFunc(header, isNameHeading)
	if column < 0 || slices.ContainsFunc(header[column+1:], isNameHeading) {
		return 0, errors.New(`exactly one column must be headed "name", "cluster" or "cluster name"; rename the others`)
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
