package manifests

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/textfile"
)

const maxFileMiB = 16

// Read reads YAML or JSON: any number of documents, and Lists of objects. name
// is for errors, which give the document and the line. The limits are 16 MiB,
// and 100 levels of nesting.
func Read(name string, r io.Reader) ([]Manifest, error) {
	data, err := textfile.ReadAll(r, maxFileMiB)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return parse(name, textfile.Clean(data))
}

// ReadFiles is [Read] for files, and for the .yaml, .yml and .json files in and
// below folders, in the order of their names. It passes over hidden ones.
func ReadFiles(paths ...string) ([]Manifest, error) {
	return collect(paths, func(root string) ([]Manifest, error) {
		if info, err := os.Stat(root); err == nil && info.IsDir() {
			return walk(os.DirFS(root), ".", root)
		}
		file, err := os.Open(root)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		return Read(root, file)
	})
}

// ReadFS is [ReadFiles] in a file system, such as an embed.FS. With no paths it reads all of it.
func ReadFS(fsys fs.FS, paths ...string) ([]Manifest, error) {
	if len(paths) == 0 {
		paths = []string{"."}
	}
	return collect(paths, func(root string) ([]Manifest, error) { return walk(fsys, root, "") })
}

func walk(fsys fs.FS, root, shownAs string) ([]Manifest, error) {
	var files []string
	var visit fs.WalkDirFunc
	visit = func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case name != root && strings.HasPrefix(entry.Name(), "."):
			// A mounted ConfigMap keeps a second copy of each file in such a folder.
			if entry.IsDir() {
				return fs.SkipDir
			}
		case entry.IsDir():
		case entry.Type() == fs.ModeSymlink && isFolder(fsys, name):
			// WalkDir follows no link. A loop of them ends when the system refuses the path.
			return fs.WalkDir(fsys, name, visit)
		case name == root || slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))):
			files = append(files, name)
		}
		return nil
	}
	if err := fs.WalkDir(fsys, root, visit); err != nil {
		return nil, err
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s: it holds no .yaml, .yml or .json file", filepath.Join(shownAs, root))
	}
	return collect(files, func(name string) ([]Manifest, error) {
		file, err := fsys.Open(name)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		return Read(filepath.Join(shownAs, name), file)
	})
}

func isFolder(fsys fs.FS, name string) bool {
	info, err := fs.Stat(fsys, name)
	return err == nil && info.IsDir()
}

// collect returns everything or, with every problem, nothing.
func collect[T any](inputs []T, read func(T) ([]Manifest, error)) ([]Manifest, error) {
	var (
		all      []Manifest
		problems []error
	)
	for _, input := range inputs {
		manifests, err := read(input)
		all, problems = append(all, manifests...), append(problems, err)
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}
	return all, nil
}
