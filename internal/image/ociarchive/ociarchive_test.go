package ociarchive

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeOneFile(w io.Writer, name string) error {
	out := tar.NewWriter(w)
	if err := out.WriteHeader(&tar.Header{Name: name}); err != nil {
		return err
	}
	return out.Close()
}

func TestAnArchiveIsDockersAndALayout(t *testing.T) {
	image := Image{WriteLayer: func(w io.Writer) error { return writeOneFile(w, "a") }}
	image.Config.Cmd = []string{"serve"}
	image.Tag, _ = ParseTag("web")
	var packed bytes.Buffer
	must(t, Write(&packed, image))
	dir := t.TempDir()
	file := filepath.Join(dir, "image.tar")
	must(t, os.WriteFile(file, packed.Bytes(), 0o600))

	tag, err := name.NewTag("web:latest")
	must(t, err)
	dockers, err := tarball.ImageFromPath(file, &tag)
	must(t, err)
	must(t, validate.Image(dockers))

	must(t, exec.CommandContext(t.Context(), "tar", "-xf", file, "-C", dir).Run())
	index, err := layout.ImageIndexFromPath(dir)
	must(t, err)
	must(t, validate.Index(index, validate.Fast))
	listed, err := index.IndexManifest()
	must(t, err)
	if got := listed.Manifests[0].Annotations[containerdName]; got != "docker.io/library/web:latest" {
		t.Errorf("its name is %q", got)
	}
	inLayout, err := index.Image(listed.Manifests[0].Digest)
	must(t, err)
	config, err := inLayout.ConfigFile()
	must(t, err)
	if got := strings.Join(config.Config.Cmd, " "); got != "serve" {
		t.Errorf("its command is %q", got)
	}
}

func TestALayerThatChangesFailsTheArchive(t *testing.T) {
	names := []string{"a", "b"}
	write := func(w io.Writer) error {
		name := names[0]
		names = names[1:]
		return writeOneFile(w, name)
	}
	if err := Write(io.Discard, Image{WriteLayer: write}); err == nil {
		t.Error("the archive has a blob under the digest of another")
	}
}

func TestTagsAreDockers(t *testing.T) {
	for text, want := range map[string]bool{
		"web": true, "ghcr.io/a/b:V1": true, "": false, "Web": false, "a..b": false, "a@sha256:" + strings.Repeat("0", 64): false,
	} {
		if _, isValid := ParseTag(text); isValid != want {
			t.Errorf("%q: got %v", text, isValid)
		}
	}
}
