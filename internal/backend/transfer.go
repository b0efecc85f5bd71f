package backend

import (
	"cmp"
	"encoding/json"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/microvm/pages"
	"ramet/internal/backend/protocol"
	"ramet/internal/diskmeta"
	"ramet/internal/fault"
	"ramet/internal/image"
	"ramet/internal/sandbox"
	shelf "ramet/internal/snapshot"
)

// exported describes a snapshot that travels. It never holds a runtime's programs.
type exported struct {
	kept
	Details json.RawMessage `json:"details"`
}

// Export implements sandbox.Backend.
func (b *Backend) Export(name string, details []byte, withImage bool) (func(io.Writer) error, error) {
	e := exported{Details: details}
	stored, err := b.shelf.Get(name, &e.kept)
	if err != nil {
		return nil, err
	}
	var opened fileSet
	files := make(map[string]*os.File)
	for _, member := range e.members() {
		files[member] = opened.add(func() (*os.File, error) { return stored.Open(member) })
	}
	if withImage && e.Image != "" {
		files[imageMember] = opened.add(func() (*os.File, error) { return b.wholeImage(e.Image) })
	}
	var only map[string][]shelf.Extent
	if opened.err == nil && e.Runtime == "" {
		only, opened.err = e.liveExtents(files)
	}
	if opened.err != nil {
		opened.close()
		return nil, opened.err
	}
	return func(w io.Writer) error {
		defer opened.close()
		return b.shelf.Export(w, e, files, only)
	}, nil
}

// liveExtents returns what the manifest's files use of each layer. The rest is deleted data.
func (k kept) liveExtents(files map[string]*os.File) (map[string][]shelf.Extent, error) {
	manifest, only := files["manifest"], make(map[string][]shelf.Extent)
	if k.Isolation == sandbox.MicroVM {
		disk, err := diskMap(manifest, k.Layers)
		for _, run := range disk {
			only[layerName(run.Layer)] = append(only[layerName(run.Layer)], shelf.Extent{Source: run.Start * pages.Size, Length: (run.End - run.Start) * pages.Size})
		}
		return only, err
	}
	if diskmeta.IsManifest(manifest) {
		return k.liveExtentsOfDisk(files)
	}
	var all []shelf.Extent
	err := listTar(manifest)(func(entry shelf.Entry) { all = append(all, entry.Extents...) })
	slices.SortFunc(all, func(a, b shelf.Extent) int { return cmp.Compare(a.Source, b.Source) })
	for i, layer := range k.Layers {
		only[layerName(i)] = slices.DeleteFunc(slices.Clone(all), func(x shelf.Extent) bool { return !layer.Has(x.Source) })
	}
	return only, err
}

// liveExtentsOfDisk is for format 2. It checks all the metadata, and counts that as live.
func (k kept) liveExtentsOfDisk(files map[string]*os.File) (map[string][]shelf.Extent, error) {
	only := make(map[string][]shelf.Extent)
	var names []string
	var layers []io.ReaderAt
	for i, layer := range k.Layers {
		if layer.Disk {
			names = append(names, layerName(i))
			layers = append(layers, files[layerName(i)])
			only[layerName(i)] = nil
		}
	}
	disk, err := diskmeta.OpenDisk(files["manifest"], layers)
	if err != nil {
		return nil, shelf.DamagedDisk(err)
	}
	found, err := disk.Check(disk.Manifest, uint64(k.DiskMiB)<<20)
	if err != nil {
		return nil, shelf.DamagedDisk(err)
	}
	for _, used := range found.Used {
		span, _ := disk.SpanOf(used) // Each page has been checked, and spans do not touch.
		only[names[span.Layer]] = append(only[names[span.Layer]], shelf.Extent{Source: used.Start, Length: used.End - used.Start})
	}
	return only, nil
}

// Import implements sandbox.Backend.
func (b *Backend) Import(project, name string, r io.Reader, withMemory bool, room func(int64) error) (sandbox.Imported, error) {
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
		return sandbox.Imported{}, fault.New(fault.Invalid, "a snapshot has at most %d layers", protocol.MaxLayers)
	}
	k, files := e.kept, map[string]*os.File{"manifest": brought["manifest"]}
	here, err := b.openImage(k.Image)
	if err == nil {
		defer here.Close()
	}
	if err != nil || !image.VisibleTo(project, k.Image) {
		if k.Image, files[imageMember] = "", brought[imageMember]; brought[imageMember] == nil { // It stays this snapshot's own.
			return sandbox.Imported{}, fault.New(fault.Invalid, "the snapshot's image is not on this server; export it with its image")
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
			return sandbox.Imported{}, fault.New(fault.Invalid, "the snapshot lacks its %s", member)
		}
	}
	// Reading a hole takes time too.
	var manifest unix.Stat_t
	if unix.Fstat(int(files["manifest"].Fd()), &manifest) != nil || manifest.Size > 2*manifest.Blocks*512+1<<20 {
		return sandbox.Imported{}, fault.New(fault.Invalid, "the snapshot's manifest is mostly a hole")
	}
	if _, err := k.liveExtents(files); err != nil {
		return sandbox.Imported{}, fault.New(fault.Invalid, "%v", err)
	}
	return sandbox.Imported{Shape: k.shape(), HasMemory: withMemory, Details: e.Details}, b.shelf.Put(name, k, files)
}
