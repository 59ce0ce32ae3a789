// Package textfile reads text as people save it: with a byte order mark, in
// UTF-16 as PowerShell redirects it, or with any kind of line ending.
package textfile

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MiB is the unit of every size limit.
const MiB = 1 << 20

// Read returns the bytes of the file at path, and refuses more than limit MiB.
func Read(path string, limit int) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := ReadAll(f, limit)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

// ReadAll is Read for a stream, which may be endless.
func ReadAll(r io.Reader, limit int) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)*MiB+1))
	if err != nil {
		return nil, err
	}
	if err := CheckSize(data, limit); err != nil {
		return nil, err
	}
	return data, nil
}

// CheckSize refuses data of more than limit MiB.
func CheckSize(data []byte, limit int) error {
	if len(data) > limit*MiB {
		return fmt.Errorf("larger than the limit of %d MiB", limit)
	}
	return nil
}

// Clean returns a copy of data in UTF-8, with LF line endings and no byte order mark.
func Clean(data []byte) []byte {
	// The decoders replace what they cannot read, and so never fail.
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	// Files joined with cat have a mark at the start of each part.
	data = bytes.ReplaceAll(data, []byte("\n\ufeff"), []byte("\n"))
	return bytes.TrimLeft(data, "\ufeff")
}
