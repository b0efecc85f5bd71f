package imagecache

import (
	"context"
	"encoding/json"
	"io"
	"runtime"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"ramet/internal/image/imageconfig"
	"ramet/internal/image/layer"
	"ramet/internal/image/registry"
	"ramet/internal/sys/errdefs"
)

const maxConfigBytes = 8 << 20

var platform = v1.Platform{OS: "linux", Architecture: runtime.GOARCH}

// source is an image in a registry, or at a path on the server.
type source struct {
	// digest is that of the manifest, or of the configuration for an image at a path.
	digest string
	// resolvedDigest is as in Record.
	resolvedDigest string
	readConfig     func() ([]byte, error)
	blobs          []blob
}

// blob is a layer's tar, which may be compressed.
type blob struct {
	// size is zero if it is not known.
	size int64
	open func() (io.ReadCloser, error)
}

// remoteSource takes a tag or a digest. The source can be read until ctx ends.
func remoteSource(ctx context.Context, client *registry.Client, identifier string) (source, error) {
	manifest, err := client.Manifest(ctx, identifier, platform)
	if err != nil {
		return source{}, err
	}
	if err := checkConfigSize(manifest.Config); err != nil {
		return source{}, err
	}
	s := source{digest: manifest.Digest, resolvedDigest: manifest.ResolvedDigest}
	s.readConfig = func() ([]byte, error) {
		reader, err := client.OpenBlob(ctx, manifest.Config)
		if err != nil {
			return nil, err
		}
		defer reader.Close()
		return io.ReadAll(reader)
	}
	for _, descriptor := range manifest.Layers {
		open := func() (io.ReadCloser, error) { return client.OpenBlob(ctx, descriptor) }
		s.blobs = append(s.blobs, blob{size: descriptor.Size, open: open})
	}
	return s, nil
}

func checkConfigSize(config v1.Descriptor) error {
	if config.Size <= 0 || config.Size > maxConfigBytes {
		return errdefs.New(errdefs.TooLarge, "an image's configuration may take up to %d MiB", maxConfigBytes>>20)
	}
	return nil
}

// configFile has what a pull needs of an image's configuration.
type configFile struct {
	OS           string           `json:"os"`
	Architecture string           `json:"architecture"`
	Config       imageconfig.Spec `json:"config"`
	RootFS       v1.RootFS        `json:"rootfs"`
}

// config refuses an image that this host cannot run.
func (s source) config() (configFile, error) {
	encoded, err := s.readConfig()
	if err != nil {
		return configFile{}, err
	}
	var file configFile
	if err := json.Unmarshal(encoded, &file); err != nil {
		return configFile{}, errdefs.New(errdefs.Invalid, "its configuration cannot be read: %v", err)
	}
	otherOS := file.OS != "" && file.OS != platform.OS
	otherArchitecture := file.Architecture != "" && file.Architecture != platform.Architecture
	if otherOS || otherArchitecture {
		return configFile{}, errdefs.New(errdefs.Invalid, "it is for %.20s/%.20s, and this host is %s", file.OS, file.Architecture, platform)
	}
	ids := file.RootFS.DiffIDs
	if len(ids) > layer.MaxLayers {
		return configFile{}, errdefs.New(errdefs.TooLarge, "an image may have up to %d layers", layer.MaxLayers)
	}
	if len(s.blobs) != len(ids) {
		return configFile{}, errdefs.New(errdefs.Invalid, "its manifest has %d layers, and its configuration %d", len(s.blobs), len(ids))
	}
	for i, id := range ids {
		if id.Algorithm != "sha256" {
			return configFile{}, errdefs.New(errdefs.Invalid, "layer %d: its digest is by %q, and only sha256 is known", i+1, id.Algorithm)
		}
	}
	return file, nil
}
