package main

import (
	"encoding/csv"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// nameTable is what a header says about the rows below it.
type nameTable struct {
	// separator is 0 for columns that are aligned with spaces.
	separator rune
	column    int
	// hasMode is true for kubectl's table, in which a cluster's sync mode is shown.
	hasMode bool
}

// nameHeadings are in order of preference, in lower case and without separators.
var nameHeadings = []string{"clustername", "cluster", "name", "clusternames", "clusters", "names"}

// readHeader returns nil if the first line is no header.
func readHeader(path, line string) (*nameTable, error) {
	table := &nameTable{}
	if at := strings.IndexAny(line, ",;\t"); at >= 0 {
		table.separator = rune(line[at])
	} else if strings.HasPrefix(line, `"`) || strings.EqualFold(filepath.Ext(path), ".csv") {
		table.separator = ','
	} else if strings.EqualFold(line, "cluster name") {
		return table, nil
	}
	cells, _ := table.cells(line)
	headings := make([]string, len(cells))
	for i, cell := range cells {
		headings[i] = strings.NewReplacer("-", "", "_", "", " ", "").Replace(strings.ToLower(cell))
	}
	for _, heading := range nameHeadings {
		if table.column = slices.Index(headings, heading); table.column < 0 {
			continue
		}
		switch {
		case table.separator == 0 && table.column > 0:
			// An empty cell further left would shift the name.
			return nil, errors.New("in a table that is aligned with spaces, the names must be the first column")
		case table.separator == 0 && len(cells) == 1 && line == strings.ToLower(line) && !strings.Contains(line, "_"):
			return nil, fmt.Errorf("%q may be a header or a cluster's name; delete the line, or if it is a cluster's, give it as an argument", line)
		}
		table.hasMode = slices.Contains(headings, "mode")
		return table, nil
	}
	return nil, nil
}

func (t *nameTable) cells(line string) ([]string, error) {
	if t.separator == 0 {
		return strings.Fields(uncomment(line)), nil
	}
	reader := csv.NewReader(strings.NewReader(line))
	// Trimming would swallow an empty cell between tabs.
	reader.Comma, reader.TrimLeadingSpace = t.separator, t.separator != '\t'
	cells, err := reader.Read()
	if parsing := (*csv.ParseError)(nil); errors.As(err, &parsing) {
		return nil, fmt.Errorf("not a row of CSV: %w", parsing.Err)
	}
	return cells, err
}

// name returns "" for an empty row, as a spreadsheet leaves at the end.
func (t *nameTable) name(line string) (string, error) {
	cells, err := t.cells(line)
	switch {
	case err != nil || strings.TrimSpace(strings.Join(cells, "")) == "":
		return "", err
	case t.column >= len(cells) || uncomment(cells[t.column]) == "":
		return "", errors.New("the name column is empty")
	case t.hasMode && slices.Contains(cells, "Push"):
		return "", errors.New("this cluster is in Push mode, and has no agent; leave it out")
	}
	return uncomment(cells[t.column]), nil
}
