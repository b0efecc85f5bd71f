package backend

import (
	"os"
	"path/filepath"
)

// readsMapsFile is an empty file in the directory of each runtime that can read a layer through its map.
// A runtime of version 0.1 cannot. Its saved memory resumes on plain files of data, which have the same bytes.
const readsMapsFile = "reads-maps"

func markReadsMaps(runtimeDir string) error {
	return os.WriteFile(filepath.Join(runtimeDir, readsMapsFile), nil, 0o600)
}

// PlainDataWriter makes the plain files of data that a pinned image lacks.
type PlainDataWriter func(image string) error

// WritePlainDataWith must come before any use of the runtime.
func (r *Runtime) WritePlainDataWith(write PlainDataWriter) { r.writePlainData = write }

// prepareImageFor returns the form in which a launcher's runtime takes an image's layers, and makes sure that the disk has that form.
func (r *Runtime) prepareImageFor(launcher *launcherClient, image *os.File) (layerForm, error) {
	if launcher == r.current {
		return asStored, nil
	}
	if _, err := os.Stat(filepath.Join(launcher.dir, readsMapsFile)); err == nil {
		return asStored, nil
	}
	name := r.images.nameOf(image)
	if name == "" {
		return asPlainFiles, nil // An image that came with an import is one file.
	}
	return asPlainFiles, r.writePlainData(name)
}
