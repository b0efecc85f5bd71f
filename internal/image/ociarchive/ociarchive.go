// Package ociarchive writes an image as one tar. The tar is an OCI layout, and also has the manifest that docker load looks for.
package ociarchive

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"io"
	"path"
	"runtime"
	"time"

	"github.com/distribution/reference"
	dockerspec "github.com/moby/docker-image-spec/specs-go/v1"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	_ "crypto/sha256" // Package digest needs it, and does not import it.

	"ramet/internal/image/imageconfig"
)

// Image is an image of one layer, for this host's platform.
type Image struct {
	Config imageconfig.Spec
	// Tag may be zero.
	Tag Tag
	// Created may be zero.
	Created time.Time
	// WriteLayer is called twice, and must write the same tar each time. A blob's name is its digest, and comes before its content.
	WriteLayer func(io.Writer) error
}

// Tag is the name under which Docker loads an image.
type Tag struct{ named reference.NamedTagged }

// ParseTag takes NAME or NAME:TAG, as Docker does.
func ParseTag(text string) (_ Tag, isValid bool) {
	named, err := reference.ParseNormalizedNamed(text)
	if err != nil {
		return Tag{}, false
	}
	if _, hasDigest := named.(reference.Digested); hasDigest {
		return Tag{}, false
	}
	tagged, isTagged := reference.TagNameOnly(named).(reference.NamedTagged)
	return Tag{named: tagged}, isTagged
}

// containerdName is the annotation from which Docker takes an image's whole name.
const containerdName = "io.containerd.image.name"

// dockerManifest is one image in the file manifest.json.
type dockerManifest struct {
	Config   string
	RepoTags []string
	Layers   []string
}

// Write streams the archive. The same image always gives the same bytes. An archive that is cut short lacks its index, so nothing loads it.
func Write(w io.Writer, image Image) error {
	a := archive{tar.NewWriter(w)}
	if err := a.addJSON(oci.ImageLayoutFile, oci.ImageLayout{Version: oci.ImageLayoutVersion}); err != nil {
		return err
	}
	layer, err := a.addLayer(image.WriteLayer)
	if err != nil {
		return err
	}
	config, err := a.addBlob(oci.MediaTypeImageConfig, configOf(image, layer))
	if err != nil {
		return err
	}
	version := specs.Versioned{SchemaVersion: 2}
	content := oci.Manifest{Versioned: version, MediaType: oci.MediaTypeImageManifest, Config: config, Layers: []oci.Descriptor{layer}}
	manifest, err := a.addBlob(oci.MediaTypeImageManifest, content)
	if err != nil {
		return err
	}
	manifest.Platform = &platform
	forDocker := dockerManifest{Config: pathOf(config), Layers: []string{pathOf(layer)}}
	if named := image.Tag.named; named != nil {
		manifest.Annotations = map[string]string{containerdName: named.String(), oci.AnnotationRefName: named.Tag()}
		forDocker.RepoTags = []string{reference.FamiliarString(named)}
	}
	index := oci.Index{Versioned: version, MediaType: oci.MediaTypeImageIndex, Manifests: []oci.Descriptor{manifest}}
	if err := a.addJSON(oci.ImageIndexFile, index); err != nil {
		return err
	}
	if err := a.addJSON("manifest.json", []dockerManifest{forDocker}); err != nil {
		return err
	}
	return a.out.Close()
}

var platform = oci.Platform{OS: "linux", Architecture: runtime.GOARCH}

func configOf(image Image, layer oci.Descriptor) dockerspec.DockerOCIImage {
	config := dockerspec.DockerOCIImage{Config: image.Config}
	config.Platform = platform
	config.RootFS = oci.RootFS{Type: "layers", DiffIDs: []digest.Digest{layer.Digest}}
	if !image.Created.IsZero() {
		config.Created = new(image.Created.UTC())
	}
	config.History = []oci.History{{Created: config.Created, CreatedBy: "ramet image export"}}
	return config
}

func pathOf(blob oci.Descriptor) string {
	return path.Join(oci.ImageBlobsDir, blob.Digest.Algorithm().String(), blob.Digest.Encoded())
}

type archive struct{ out *tar.Writer }

func (a archive) begin(name string, size int64) error {
	return a.out.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: size, ModTime: time.Unix(0, 0)})
}

func (a archive) addFile(name string, content []byte) error {
	if err := a.begin(name, int64(len(content))); err != nil {
		return err
	}
	_, err := a.out.Write(content)
	return err
}

func (a archive) addJSON(name string, value any) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return a.addFile(name, encoded)
}

func (a archive) addBlob(mediaType string, value any) (oci.Descriptor, error) {
	encoded, err := json.Marshal(value)
	if err != nil {
		return oci.Descriptor{}, err
	}
	blob := oci.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(encoded), Size: int64(len(encoded))}
	return blob, a.addFile(pathOf(blob), encoded)
}

func (a archive) addLayer(write func(io.Writer) error) (oci.Descriptor, error) {
	layer, err := describeLayer(io.Discard, write)
	if err != nil {
		return oci.Descriptor{}, err
	}
	if err := a.begin(pathOf(layer), layer.Size); err != nil {
		return oci.Descriptor{}, err
	}
	written, err := describeLayer(a.out, write)
	if err != nil {
		return oci.Descriptor{}, err
	}
	if written.Digest != layer.Digest {
		return oci.Descriptor{}, errors.New("the image's files have changed while they were exported")
	}
	return layer, nil
}

// describeLayer measures a layer on its way to w.
func describeLayer(w io.Writer, write func(io.Writer) error) (oci.Descriptor, error) {
	digester := digest.SHA256.Digester()
	var size byteCount
	if err := write(io.MultiWriter(w, digester.Hash(), &size)); err != nil {
		return oci.Descriptor{}, err
	}
	return oci.Descriptor{MediaType: oci.MediaTypeImageLayer, Digest: digester.Digest(), Size: int64(size)}, nil
}

type byteCount int64

func (c *byteCount) Write(p []byte) (int, error) {
	*c += byteCount(len(p))
	return len(p), nil
}
