package imagecache

import (
	"fmt"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// maxIndexDepth is how deep the indexes of an OCI layout may be nested.
const maxIndexDepth = 3

// localSource takes a reference that is a path.
func localSource(reference string) (source, error) {
	image, err := openLocal(reference)
	if err != nil {
		return source{}, err
	}
	digest, err := image.ConfigName()
	if err != nil {
		return source{}, err
	}
	layers, err := image.Layers()
	if err != nil {
		return source{}, err
	}
	s := source{digest: digest.String(), readConfig: image.RawConfigFile}
	for _, layer := range layers {
		s.blobs = append(s.blobs, blob{open: layer.Uncompressed}) // For an archive, Compressed would have to compress the layer first.
	}
	return s, nil
}

func openLocal(reference string) (v1.Image, error) {
	// An archive has no manifest, and to make one would compress all of its layers.
	if file, isArchive := strings.CutPrefix(reference, archivePrefix); isArchive {
		return tarball.ImageFromPath(file, nil)
	}
	index, err := layout.ImageIndexFromPath(strings.TrimPrefix(reference, layoutPrefix))
	if err != nil {
		return nil, err
	}
	image, err := imageForThisHost(index, maxIndexDepth)
	if err != nil {
		return nil, err
	}
	manifest, err := image.Manifest()
	if err != nil {
		return nil, err
	}
	return image, checkConfigSize(manifest.Config)
}

func imageForThisHost(index v1.ImageIndex, depth int) (v1.Image, error) {
	manifest, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	var fitting []v1.Descriptor
	for _, descriptor := range manifest.Manifests {
		if descriptor.Platform == nil || descriptor.Platform.Satisfies(platform) {
			fitting = append(fitting, descriptor)
		}
	}
	if len(fitting) != 1 || depth == 0 {
		return nil, fmt.Errorf("it holds %d images for %s, and must hold one", len(fitting), platform)
	}
	if !fitting[0].MediaType.IsIndex() {
		return index.Image(fitting[0].Digest)
	}
	nested, err := index.ImageIndex(fitting[0].Digest)
	if err != nil {
		return nil, err
	}
	return imageForThisHost(nested, depth-1)
}
