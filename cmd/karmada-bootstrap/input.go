package main

import (
	"github.com/spf13/cobra"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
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
	return textfile.Await(cmd.Context(), func() ([]byte, error) { return textfile.Read(path, limit) })
}

// readCA is readFile for a bundle of CAs, which has no standard input.
func readCA(cmd *cobra.Command, path string) ([]byte, error) {
	return textfile.Await(cmd.Context(), func() ([]byte, error) { return clusterinfo.ReadCAFile(path) })
}
