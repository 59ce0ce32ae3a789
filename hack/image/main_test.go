package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

func untar(t *testing.T, archive []byte) map[string][]byte {
	all := map[string][]byte{}
	for r := tar.NewReader(bytes.NewReader(archive)); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return all
		}
		tu.Check(t, err)
		all[header.Name] = tu.Must(io.ReadAll(r))(t)
	}
}

func TestEachArchitectureGetsItsProgram(t *testing.T) {
	path := filepath.Join(t.TempDir(), "image.tar")
	args := []string{path, "name:v1", "amd64=" + tu.File(t, "a", "for amd64"), "arm64=" + tu.File(t, "b", "for arm64")}
	tu.Check(t, run(args))
	archive := tu.Must(os.ReadFile(path))(t)
	layout := untar(t, archive)
	blob := func(d descriptor) []byte {
		content := layout["blobs/"+strings.Replace(d.Digest, ":", "/", 1)]
		tu.Equal(t, digest(content), d.Digest)
		tu.Equal(t, len(content), d.Size)
		return content
	}
	parse := func(content []byte) (m manifest) {
		tu.Check(t, json.Unmarshal(content, &m))
		return m
	}
	programs := map[string]string{}
	for _, d := range parse(blob(parse(layout["index.json"]).Manifests[0])).Manifests {
		var config imageConfig
		image := parse(blob(d))
		tu.Check(t, json.Unmarshal(blob(*image.Config), &config))
		root := tu.Must(io.ReadAll(tu.Must(gzip.NewReader(bytes.NewReader(blob(image.Layers[0]))))(t)))(t)
		tu.Equal(t, config.RootFS.DiffIDs, []string{digest(root)})
		tu.Equal(t, config.platform, *d.Platform)
		programs[config.Architecture] = string(untar(t, root)[entrypoint])
	}
	tu.Equal(t, programs, map[string]string{"amd64": "for amd64", "arm64": "for arm64"})

	tu.Check(t, run(args))
	tu.Equal(t, digest(tu.Must(os.ReadFile(path))(t)), digest(archive))
	tu.Fails(t, run([]string{path, "name:v1", "amd64=absent"}), "absent")
	tu.Fails(t, run(args[:2]), "usage")
}
