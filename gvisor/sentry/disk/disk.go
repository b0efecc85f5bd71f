// Package disk is the file system that takes a guest's writes: a tmpfs whose
// data and metadata both lie in layers, so that a save and a restore cost only what is in use.
package disk

import (
	"encoding/binary"
	"io"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/overlay"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/tmpfs"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"ramet/internal/storage/diskmeta"
)

// MaxFiles is how many files and directories a disk of some size holds.
func MaxFiles(bytes uint64) uint64 { return bytes / diskmeta.PageSize }

// Disk is ready once Format, Load or Resume has been called.
type Disk struct {
	Pages *pgalloc.MemoryFile
	// Files is the tmpfs. The root's overlay holds it for as long as the kernel runs.
	Files *vfs.Filesystem

	layers int
	store  *store
	// savedStamp is the root's at the last save. It is zero after a boot.
	savedStamp uint64
}

// New takes pages that were made with some number of layers.
func New(pages *pgalloc.MemoryFile, layers int) *Disk { return &Disk{Pages: pages, layers: layers} }

// Format makes an empty disk of a new tmpfs.
func (d *Disk) Format(files *vfs.Filesystem, now int64) error {
	d.Files = files
	d.store = openStore(d.Pages, committed{})
	upper, err := d.store.meta.Format(now)
	if err != nil {
		return err
	}
	return tmpfs.UseStore(files, d.store, tmpfs.StoredUsage{Inodes: 2, LastIno: upper})
}

// Load gives a new tmpfs of some size the files of a manifest. It reads all their metadata, to check it and to find the pages in use.
func (d *Disk) Load(files *vfs.Filesystem, bytes uint64, from io.ReaderAt) error {
	manifest, err := diskmeta.ReadManifest(from, d.layers)
	if err != nil {
		return err
	}
	var layout []pgalloc.LayerSpan
	for _, span := range manifest.Spans {
		layout = append(layout, pgalloc.LayerSpan{FileRange: memmap.FileRange(span.Range), Layer: span.Layer})
	}
	if err := d.Pages.MapLayers(layout); err != nil {
		return err
	}
	d.Files = files
	d.store = openStore(d.Pages, committed{Root: manifest.Root})
	found, err := d.store.meta.Check(manifest, bytes)
	if err != nil {
		return err
	}
	d.store.Nodes = found.NodePages
	for _, used := range found.Used {
		if err := d.Pages.ClaimParked(memmap.FileRange(used)); err != nil {
			return err
		}
	}
	removed, err := d.removeSockets(found.Sockets)
	if err != nil {
		return err
	}
	used := tmpfs.StoredUsage{Pages: found.DataPages, Inodes: found.Inodes - removed, LastIno: found.LastIno}
	return tmpfs.UseStore(files, d.store, used)
}

// removeSockets clears the root of sockets on which nothing listens any more, since they would be in the way of a bind.
// Those in Docker's storage stay, as after a restart of Linux: a whiteout in a container's volume would show as a device.
func (d *Disk) removeSockets(sockets []uint64) (removed uint64, err error) {
	for _, socket := range sockets {
		inRoot, err := d.store.meta.IsInUpper(socket)
		if err != nil {
			return 0, err
		}
		if !inRoot {
			continue
		}
		if err := d.store.meta.WhiteOut(socket); err != nil {
			return 0, err
		}
		removed++
	}
	return removed, nil
}

// PrepareSave does all that it can while tasks still run. Call Pages.EndFreeze afterwards.
func (d *Disk) PrepareSave(next pgalloc.LiveFile) {
	// First, so that compaction does not copy the nodes that this replaces.
	_ = tmpfs.Evict(d.Files) // Save meets the same error.
	d.Pages.PrepareFreeze(next)
}

// Save puts all metadata into the pages, which are to be frozen next, and writes what ReadState needs. The kernel must be paused.
func (d *Disk) Save(ctx context.Context, state io.Writer) error {
	for _, files := range d.Files.VirtualFilesystem().GetFilesystems() {
		overlay.DropCache(ctx, files)
		files.DecRef(ctx)
	}
	if err := tmpfs.WriteBack(d.Files); err != nil {
		return err
	}
	if err := d.Pages.StoreParked(); err != nil {
		return err
	}
	d.savedStamp = d.store.Root.Stamp
	d.store.changed.Store(false)
	return binary.Write(state, binary.LittleEndian, d.store.committed)
}

// SinceSave returns the stamp that the last save's manifest has, and whether data, a name or a file's attributes have been written since.
func (d *Disk) SinceSave() (stamp uint64, written bool) {
	var live unix.Stat_t
	err := unix.Fstat(d.Pages.FD(), &live)
	return d.savedStamp, err != nil || live.Size > 0 || d.savedStamp == 0 || d.store.changed.Load()
}

// WriteManifest follows the freezing of the pages.
func (d *Disk) WriteManifest(w io.Writer) error {
	manifest := diskmeta.Manifest{Root: d.store.Root}
	_, layout := d.Pages.Layout()
	for _, span := range layout {
		manifest.Spans = append(manifest.Spans, diskmeta.Span{Range: diskmeta.Range(span.FileRange), Layer: span.Layer})
	}
	_, err := w.Write(manifest.Encode())
	return err
}

// ReadState reads what Save has written.
func (d *Disk) ReadState(state io.Reader) error {
	var saved committed
	err := binary.Read(state, binary.LittleEndian, &saved)
	d.store = openStore(d.Pages, saved)
	d.savedStamp = saved.Root.Stamp
	return err
}

// Resume follows ReadState and the loading of the kernel.
func (d *Disk) Resume(ctx context.Context, kernel *vfs.VirtualFilesystem) {
	for _, files := range kernel.GetFilesystems() {
		if tmpfs.MemoryFileOf(files) == d.Pages {
			d.Files = files
			tmpfs.ResumeStore(files, d.store)
		}
		files.DecRef(ctx)
	}
}
