package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/textfile"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

// memberInput holds the flags that a member copies from its register command.
type memberInput struct {
	token, caFile string
	pins          []string
	caData        []byte
}

func memberFlags(cmd *cobra.Command) *memberInput {
	m := &memberInput{}
	cmd.Flags().StringVar(&m.token, "token", "", "the bootstrap token; - reads it from standard input")
	listFlag(cmd.Flags(), &m.pins, "discovery-token-ca-cert-hash", "`pins` of the control plane's CA, as sha256:HEX")
	cmd.Flags().StringVar(&m.caFile, "ca-file", "", "PEM `file` of the control plane's CA, in place of pins")
	cmd.Flags().BytesBase64Var(&m.caData, "ca-data", nil, "the content of that file, in `base64`")
	cmd.MarkFlagsMutuallyExclusive("ca-file", "ca-data")
	return m
}

func (m *memberInput) read(cmd *cobra.Command) (token tokens.Token, ca []byte, err error) {
	text := m.token
	if text == standardStream {
		data, err := readFile(cmd, standardStream, 1)
		if err != nil {
			return token, nil, usage(fmt.Errorf("token: %w", err))
		}
		text = string(textfile.Clean(data))
	}
	var tokenErr, caErr error
	if cmd.Flags().Changed("token") {
		token, tokenErr = tokens.Parse(text)
	}
	if ca = m.caData; m.caFile != "" {
		ca, caErr = readCA(cmd, m.caFile)
	}
	return token, ca, usage(errors.Join(tokenErr, caErr))
}
