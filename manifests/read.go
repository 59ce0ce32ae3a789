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

// The limits of one call. The textfile package has those on what the YAML holds.
const (
	maxFileMiB   = 16
	maxTotalMiB  = 64
	maxDocuments = 50_000
	maxEntries   = 100_000
)

// Read reads YAML or JSON: any number of documents, and Lists of objects. name
// is for errors, which give the document and the line. The limits are 16 MiB,
// 100 levels of nesting, 250,000 fields and list items in a document, a million
// keys and values in all, and 4 MiB from aliases.
func Read(name string, r io.Reader) ([]Manifest, error) {
	var in input
	in.read(name, r)
	return in.result()
}

// ReadFiles is [Read] for files, and for the .yaml, .yml and .json files in and
// below folders, in the order of their names. It skips hidden ones. Together they
// may have 64 MiB.
func ReadFiles(paths ...string) ([]Manifest, error) {
	var in input
	for _, root := range paths {
		if info, err := os.Stat(root); err == nil && info.IsDir() {
			in.readFolder(os.DirFS(root), ".", root)
		} else {
			in.readFile(root, func() (fs.File, error) { return os.Open(root) })
		}
	}
	return in.result()
}

// ReadFS is [ReadFiles] in a file system, such as an embed.FS. With no paths it reads all of it.
func ReadFS(fsys fs.FS, paths ...string) ([]Manifest, error) {
	if len(paths) == 0 {
		paths = []string{"."}
	}
	var in input
	for _, root := range paths {
		in.readFolder(fsys, root, "")
	}
	return in.result()
}

// input is what one call has read so far.
type input struct {
	manifests []Manifest
	problems

	budget                    textfile.Budget
	bytes, documents, entries int
}

// result returns everything or, with the problems, nothing.
func (in *input) result() ([]Manifest, error) {
	if err := in.err(); err != nil {
		return nil, err
	}
	return in.manifests, nil
}

func (in *input) readFile(name string, open func() (fs.File, error)) {
	if in.stopped {
		return
	}
	file, err := open()
	if err != nil {
		in.add(err)
		return
	}
	defer file.Close()
	in.read(name, file)
}

func (in *input) read(name string, r io.Reader) {
	data, err := textfile.ReadAll(r, maxFileMiB)
	in.bytes += len(data)
	if in.bytes > maxTotalMiB*textfile.MiB {
		err = fmt.Errorf("the files together are larger than %w of %d MiB", textfile.ErrLimit, maxTotalMiB)
	}
	if err != nil {
		in.add(fmt.Errorf("%s: %w", name, err))
		return
	}
	in.parse(name, textfile.Clean(data))
}

func (in *input) readFolder(fsys fs.FS, root, shownAs string) {
	files, err := in.find(fsys, root, nil)
	if err == nil && len(files) == 0 {
		err = errors.New("it holds no .yaml, .yml or .json file")
	}
	if err != nil {
		in.add(fmt.Errorf("%s: %w", filepath.Join(shownAs, root), err))
		return
	}
	for _, name := range files {
		in.readFile(filepath.Join(shownAs, name), func() (fs.File, error) { return fsys.Open(name) })
	}
}

// find returns name if it is a file, or else the manifests below it. It follows links.
func (in *input) find(fsys fs.FS, name string, parents []fs.FileInfo) ([]string, error) {
	wanted := len(parents) == 0 || slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
	info, err := fs.Stat(fsys, name)
	switch {
	case slices.Contains([]string{"kustomization.yaml", "kustomization.yml", "Kustomization"}, filepath.Base(name)):
		return nil, fmt.Errorf("%s: %w", name, errKustomization)
	case !wanted && (info == nil || !info.IsDir()):
		return nil, nil
	case err != nil:
		return nil, err
	case info.Mode().IsRegular():
		return []string{name}, nil
	case !info.IsDir():
		return nil, fmt.Errorf("%s is not a regular file", name)
	case slices.ContainsFunc(parents, func(parent fs.FileInfo) bool { return os.SameFile(parent, info) }):
		return nil, fmt.Errorf("%s is a link to a folder that contains it", name)
	}
	entries, err := fs.ReadDir(fsys, name)
	if err != nil {
		return nil, err
	}
	in.entries += len(entries)
	if in.entries > maxEntries || len(parents) > maxDepth {
		return nil, fmt.Errorf("more than %w of %d files and folders, %d deep", textfile.ErrLimit, maxEntries, maxDepth)
	}
	var files []string
	for _, entry := range entries {
		// A mounted ConfigMap keeps a second copy of each file in a hidden folder.
		if strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		more, err := in.find(fsys, strings.TrimPrefix(name+"/"+entry.Name(), "./"), append(parents, info))
		if err != nil {
			return nil, err
		}
		files = append(files, more...)
	}
	return files, nil
}
