// Package safefile writes files that hold credentials.
package safefile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Write puts content at path with mode 0600. A reader
// sees the old file or the whole new one, also after a crash.
func Write(path string, content []byte) error { return stage(path, content, os.Rename) }

// Try fails if writing size bytes to path would, as on a full disk. It leaves path as it is.
func Try(path string, size int) error {
	// A file system that compresses would find room for zeros.
	filler := make([]byte, size)
	_, _ = rand.Read(filler)
	return stage(path, filler, func(temp, _ string) error { return os.Remove(temp) })
}

// stage writes content to a new file beside path, and hands both names to finish.
func stage(path string, content []byte, finish func(temp, path string) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	}
	temp, err := os.CreateTemp(filepath.Dir(path), ".karmada-bootstrap-*")
	if err != nil {
		return about(path, err)
	}
	_, err = temp.Write(content)
	err = errors.Join(err, temp.Sync(), temp.Close())
	if err == nil {
		err = finish(temp.Name(), path)
	}
	if err != nil {
		return errors.Join(about(path, err), os.Remove(temp.Name()))
	}
	return nil
}

// about names path in place of the temporary file, which means nothing to the reader.
func about(path string, err error) error {
	if cause := (*fs.PathError)(nil); errors.As(err, &cause) {
		return &fs.PathError{Op: cause.Op, Path: path, Err: cause.Err}
	}
	return err
}
