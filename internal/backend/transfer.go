package backend

import (
	"encoding/json"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/protocol"
	"ramet/internal/image/builtin"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// exported describes a snapshot that travels. It never holds a runtime's programs.
type exported struct {
	kept
	Details json.RawMessage `json:"details"`
}

// Import implements sandbox.SnapshotStore.
func (b *SnapshotStore) Import(project, name string, r io.Reader, withMemory bool, room func(int64) error) (sandbox.Imported, error) {
	var e exported
	brought, err := b.shelf.Import(r, &e, room)
	if err != nil {
		return sandbox.Imported{}, err
	}
	defer func() {
		for _, file := range brought {
			_ = file.Close() // Put has synced those that matter.
		}
	}()
	if len(e.Layers) > protocol.MaxLayers {
		return sandbox.Imported{}, errdefs.New(errdefs.Invalid, "a snapshot has at most %d layers", protocol.MaxLayers)
	}
	k, files := e.kept, map[string]*os.File{"manifest": brought["manifest"]}
	here, err := b.runtime.openImage(k.Image)
	if err == nil {
		defer here.Close()
	}
	if err != nil || !builtin.VisibleTo(project, k.Image) {
		if k.Image, files[imageMember] = "", brought[imageMember]; brought[imageMember] == nil { // It stays this snapshot's own.
			return sandbox.Imported{}, errdefs.New(errdefs.Invalid, "the snapshot's image is not on this server; export it with its image")
		}
	}
	if withMemory = withMemory && k.Runtime != ""; withMemory {
		files["state"] = brought["state"]
	} else {
		k.Runtime, k.CPUFeatures = "", nil
	}
	k.Layers = nil
	for i, layer := range e.Layers {
		if layer.Disk || withMemory {
			files[layerName(len(k.Layers))] = brought[layerName(i)]
			k.Layers = append(k.Layers, layer)
		}
	}
	for member, file := range files {
		if file == nil {
			return sandbox.Imported{}, errdefs.New(errdefs.Invalid, "the snapshot lacks its %s", member)
		}
	}
	// Reading a hole takes time too.
	var manifest unix.Stat_t
	if unix.Fstat(int(files["manifest"].Fd()), &manifest) != nil || manifest.Size > 2*manifest.Blocks*512+1<<20 {
		return sandbox.Imported{}, errdefs.New(errdefs.Invalid, "the snapshot's manifest is mostly a hole")
	}
	if err := k.checkFiles(files); err != nil {
		return sandbox.Imported{}, errdefs.New(errdefs.Invalid, "%v", err)
	}
	return sandbox.Imported{Resources: k.shape(), HasMemory: withMemory, Details: e.Details}, b.shelf.Put(name, k, files)
}

// checkFiles reads all the metadata of a snapshot's disk.
func (k kept) checkFiles(files map[string]*os.File) error {
	s := &snapshot{shape: k.shape(), manifest: files["manifest"], layout: k.Layers}
	for i := range k.Layers {
		s.layers = append(s.layers, files[layerName(i)])
	}
	_, err := s.usedByFiles()
	return err
}
