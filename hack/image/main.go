// Command image packs static programs into an OCI image archive, with no container
// engine. The same programs always give the same bytes.
//
//	image ARCHIVE NAME:TAG ARCH=PROGRAM...
package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
)

const (
	mediaType  = "application/vnd.oci.image."
	entrypoint = "karmada-bootstrap"
	user       = "65532:65532"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

type platform struct {
	Architecture string `json:"architecture"`
	OS           string `json:"os"`
}

type descriptor struct {
	MediaType   string            `json:"mediaType"`
	Digest      string            `json:"digest"`
	Size        int               `json:"size"`
	Platform    *platform         `json:"platform,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// manifest is an image's manifest, or an index of them.
type manifest struct {
	SchemaVersion int          `json:"schemaVersion"`
	MediaType     string       `json:"mediaType"`
	Config        *descriptor  `json:"config,omitempty"`
	Layers        []descriptor `json:"layers,omitempty"`
	Manifests     []descriptor `json:"manifests,omitempty"`
}

type imageConfig struct {
	platform
	Config struct {
		User       string
		Entrypoint []string
		Labels     map[string]string
	} `json:"config"`
	RootFS struct {
		Type    string   `json:"type"`
		DiffIDs []string `json:"diff_ids"`
	} `json:"rootfs"`
}

func run(args []string) error {
	if len(args) < 3 || !strings.Contains(args[1], ":") {
		return errors.New("usage: image ARCHIVE NAME:TAG ARCH=PROGRAM, for each architecture")
	}
	reference, tag := args[1], args[1][strings.LastIndex(args[1], ":")+1:]
	layout := files{{"blobs/", 0o755, nil}, {"blobs/sha256/", 0o755, nil}}
	index := manifest{SchemaVersion: 2, MediaType: mediaType + "index.v1+json"}
	for _, arg := range args[2:] {
		arch, path, _ := strings.Cut(arg, "=")
		program, err := os.ReadFile(path)
		if err != nil {
			return fmt.Errorf("%s: %w", arg, err)
		}
		index.Manifests = append(index.Manifests, layout.addImage(platform{arch, "linux"}, tag, program))
	}
	image := layout.addBlob(index.MediaType, encode(index))
	image.Annotations = map[string]string{"org.opencontainers.image.ref.name": tag, "io.containerd.image.name": reference}
	index.Manifests = []descriptor{image}
	layout = append(layout, file{"index.json", 0o644, encode(index)}, file{"oci-layout", 0o644, []byte(`{"imageLayoutVersion":"1.0.0"}`)})
	if err := os.WriteFile(args[0], layout.tar(), 0o644); err != nil { //nolint:gosec // An image holds no secret.
		return err
	}
	_, err := fmt.Printf("%s: %s@%s\n", args[0], reference, image.Digest)
	return err
}

type file struct {
	name    string
	mode    int64
	content []byte
}

type files []file

func (fs *files) addImage(on platform, version string, program []byte) descriptor {
	// join saves credentials in /tmp when it cannot write them where it was told to.
	root := files{{entrypoint, 0o755, program}, {"tmp/", 0o1777, nil}}.tar()
	var compressed bytes.Buffer
	zipper := gzip.NewWriter(&compressed)
	_, err := zipper.Write(root)
	check(err, zipper.Close())

	config := imageConfig{platform: on}
	config.Config.User, config.Config.Entrypoint = user, []string{"/" + entrypoint}
	config.Config.Labels = map[string]string{"org.opencontainers.image.version": version}
	config.RootFS.Type, config.RootFS.DiffIDs = "layers", []string{digest(root)}
	configBlob := fs.addBlob(mediaType+"config.v1+json", encode(config))
	m := manifest{
		SchemaVersion: 2, MediaType: mediaType + "manifest.v1+json", Config: &configBlob,
		Layers: []descriptor{fs.addBlob(mediaType+"layer.v1.tar+gzip", compressed.Bytes())},
	}
	image := fs.addBlob(m.MediaType, encode(m))
	image.Platform = &on
	return image
}

func (fs *files) addBlob(mediaType string, content []byte) descriptor {
	d := descriptor{MediaType: mediaType, Digest: digest(content), Size: len(content)}
	*fs = append(*fs, file{"blobs/" + strings.Replace(d.Digest, ":", "/", 1), 0o644, content})
	return d
}

func (fs files) tar() []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, f := range fs {
		check(w.WriteHeader(&tar.Header{Name: f.name, Mode: f.mode, Size: int64(len(f.content)), ModTime: time.Unix(0, 0)}))
		_, err := w.Write(f.content)
		check(err)
	}
	check(w.Close())
	return archive.Bytes()
}

func digest(content []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(content)) }

func encode[T manifest | imageConfig](document T) []byte {
	content, err := json.Marshal(document)
	check(err)
	return content
}

// check is for writes to memory, which only a fault in this program can fail.
func check(errs ...error) {
	if err := errors.Join(errs...); err != nil {
		panic(err)
	}
}
