package safefile_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/safefile"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

func TestWrite(t *testing.T) {
	path := tu.File(t, "config", "old")
	link := filepath.Join(filepath.Dir(path), "link")
	tu.Check(t, errors.Join(os.Chmod(path, 0o644), os.Symlink(path, link)))
	reader := tu.Must(os.Open(path))(t)
	defer reader.Close()

	tu.Check(t, safefile.Write(link, []byte("new")))
	tu.Equal(t, string(tu.Must(os.ReadFile(path))(t)), "new")
	tu.Equal(t, string(tu.Must(io.ReadAll(reader))(t)), "old")
	tu.Equal(t, tu.Must(os.Stat(path))(t).Mode(), 0o600)
	tu.Fails(t, safefile.Write(filepath.Dir(path), nil), "not a regular file")
	tu.Equal(t, len(tu.Must(os.ReadDir(filepath.Dir(path)))(t)), 2)
}
