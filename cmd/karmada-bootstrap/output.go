package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
)

// format is the value of -o.
type format string

const (
	textFormat format = "text"
	wideFormat format = "wide"
	jsonFormat format = "json"
)

func formatFlag(cmd *cobra.Command, f *format) {
	*f = textFormat
	cmd.Flags().VarP(f, "output", "o", "output format: text, wide or json")
}

func (f *format) String() string { return string(*f) }
func (*format) Type() string     { return "format" }

func (f *format) Set(value string) error {
	*f = format(value)
	if *f != textFormat && *f != wideFormat && *f != jsonFormat {
		return errors.New("want text, wide or json")
	}
	return nil
}

func printJSON[T any](w io.Writer, value T) error {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := w.Write(redact.JSON(encoded.Bytes()))
	return err
}

// printList prints items as a JSON array, or as a table with one row each.
func printList[T any](w io.Writer, f format, items []T, header []string, row func(T) []string) error {
	if f == jsonFormat {
		return printJSON(w, items)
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
	cmd.Args = cobra.NoArgs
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
