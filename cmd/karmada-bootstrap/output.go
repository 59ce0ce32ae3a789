package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
)

// format is the value of -o.
type format string

const (
	textFormat format = "text"
	wideFormat format = "wide"
	jsonFormat format = "json"
	yamlFormat format = "yaml"
)

var formats = []string{string(textFormat), string(wideFormat), string(jsonFormat), string(yamlFormat)}

func formatFlag(cmd *cobra.Command, f *format) {
	*f = textFormat
	cmd.Flags().VarP(f, "output", "o", "output format: text, wide, json or yaml")
}

func (f *format) String() string { return string(*f) }
func (*format) Type() string     { return "format" }

func (f *format) Set(value string) error {
	*f = format(value)
	if !slices.Contains(formats, value) {
		return errors.New("want text, wide, json or yaml")
	}
	return nil
}

// isData reports whether the output is for a program, and so has every detail.
func (f *format) isData() bool { return *f == jsonFormat || *f == yamlFormat }

func printData[T any](w io.Writer, f format, value T) error {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	data := redact.JSON(encoded.Bytes())
	// The YAML encoder leaves some unprintable characters as they are. The JSON, which escapes them, is valid YAML too.
	if f == yamlFormat {
		if converted, err := yaml.JSONToYAML(data); err == nil && redact.Lines(string(converted)) == string(converted) {
			data = converted
		}
	}
	_, err := w.Write(data)
	return err
}

// printList prints items as a list, or as a table with one row each.
func printList[T any](w io.Writer, f format, items []T, header []string, row func(T) []string) error {
	if f.isData() {
		return printData(w, f, items)
	}
	var text bytes.Buffer
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, strings.Join(header, "\t"))
	for _, item := range items {
		cells := row(item)
		for i, cell := range cells {
			cells[i] = printable(cell)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := text.WriteTo(w)
	return err
}

// printable keeps text from the server from breaking a table or steering the terminal.
func printable(text string) string {
	return redact.Line(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text))
}

func warn(cmd *cobra.Command, warnings ...string) {
	for _, warning := range warnings {
		cmd.PrintErrln("warning:", redact.Lines(warning))
	}
}

func progressTo(cmd *cobra.Command) func(string) {
	return func(message string) { cmd.PrintErrln(printable(message)) }
}

// lister completes a command that only reads, and prints as -o says.
func lister(cmd *cobra.Command, list func(*cobra.Command, kubernetes.Interface, format) error) *cobra.Command {
	if cmd.Args == nil {
		cmd.Args = cobra.NoArgs
	}
	conn := connectionFlags(cmd)
	var f format
	formatFlag(cmd, &f)
	cmd.RunE = func(*cobra.Command, []string) error {
		client, err := conn.client()
		if err != nil {
			return err
		}
		return list(cmd, client, f)
	}
	return cmd
}

// humanDuration shows a negative time as none, since another machine's clock can be ahead of ours.
func humanDuration(d time.Duration) string { return duration.HumanDuration(max(d, 0)) }

// timeLeft shows when a certificate ends.
func timeLeft(notAfter time.Time) string {
	date := notAfter.UTC().Format(time.DateOnly)
	if left := time.Until(notAfter); left > 0 {
		return date + " (in " + humanDuration(left) + ")"
	}
	return date + " (expired)"
}
