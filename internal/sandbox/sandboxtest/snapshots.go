package sandboxtest

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync/atomic"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// savedMachine is the content of a snapshot, which never changes.
type savedMachine struct {
	Serial    uint64
	Resources sandbox.Resources
	State     *state
	HasMemory bool
	// OfTemplate is set if the machine had no identity yet.
	OfTemplate bool
}

func (s savedMachine) filesOnly() savedMachine {
	s.State = s.State.diskOnly()
	s.HasMemory = false
	return s
}

// storedFiles is the disk space that the snapshot takes once it is stored.
func (s savedMachine) storedFiles() sandbox.Usage {
	const recordBytes = 4096
	files := s.State.diskUsage()
	maps.Copy(files, s.State.memoryUsage())
	files[fmt.Sprint("manifest ", s.Serial)] = recordBytes
	if s.HasMemory {
		files[fmt.Sprint("state ", s.Serial)] = recordBytes
	}
	return files
}

// snapshotHandle implements sandbox.Snapshot. The back end knows which handles are open.
type snapshotHandle struct {
	backend *Backend
	saved   savedMachine
	closed  atomic.Bool
}

func (b *Backend) openHandle(saved savedMachine) *snapshotHandle {
	handle := &snapshotHandle{backend: b, saved: saved}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.handles[handle] = true
	return handle
}

// contentOf panics for a closed handle. A real one would fail only by chance, since its descriptors may have been used again.
func contentOf(snapshot sandbox.Snapshot) savedMachine {
	handle := snapshot.(*snapshotHandle)
	if handle.closed.Load() {
		panic("a snapshot is used after it has been closed")
	}
	return handle.saved
}

func (h *snapshotHandle) Resources() sandbox.Resources { return h.saved.Resources }
func (h *snapshotHandle) HasMemory() bool              { return h.saved.HasMemory }
func (h *snapshotHandle) DiskStamp() uint64            { return contentOf(h).State.DiskStamp }

func (h *snapshotHandle) DiskInUse() sandbox.Usage {
	if h.closed.Load() {
		return nil
	}
	return h.saved.State.diskUsage()
}

func (h *snapshotHandle) Clone(filesOnly bool) (sandbox.Snapshot, error) {
	if err := h.backend.faults.enter("Snapshot.Clone"); err != nil {
		return nil, err
	}
	saved := contentOf(h)
	if filesOnly {
		saved = saved.filesOnly()
	}
	return h.backend.openHandle(saved), nil
}

func (h *snapshotHandle) Close() error {
	h.closed.Store(true)
	h.backend.mu.Lock()
	defer h.backend.mu.Unlock()
	delete(h.backend.handles, h)
	return nil
}

// openHandles counts those of templates apart, since a server keeps them open.
func (b *Backend) openHandles() (ofSandboxes, ofTemplates int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for handle := range b.handles {
		if handle.saved.OfTemplate {
			ofTemplates++
		} else {
			ofSandboxes++
		}
	}
	return ofSandboxes, ofTemplates
}

// Put implements sandbox.SnapshotStore.
func (b *Backend) Put(name string, snapshot sandbox.Snapshot, filesOnly bool, room func(bytes int64) error) error {
	saved := contentOf(snapshot)
	if filesOnly {
		saved = saved.filesOnly()
	}
	added := saved.storedFiles()
	for key := range b.filesOf(b.Stored()) {
		delete(added, key)
	}
	for key := range saved.State.diskUsage() { // A real layer of the disk is linked, and not copied.
		delete(added, key)
	}
	if err := room(total(added)); err != nil {
		return err
	}
	if err := b.faults.enter("Snapshots.Put"); err != nil {
		return err
	}
	b.store(name, saved)
	return nil
}

func (b *Backend) store(name string, saved savedMachine) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stored[name] = saved
}

func (b *Backend) findLocal(name string) (savedMachine, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	saved, found := b.stored[name]
	return saved, found
}

// find fetches a snapshot from the fleet's bucket if this host lacks it.
func (b *Backend) find(call, name string) (savedMachine, error) {
	if err := b.faults.enter(call); err != nil {
		return savedMachine{}, err
	}
	if saved, found := b.findLocal(name); found {
		return saved, nil
	}
	saved, found := b.bucket.get(name)
	if !found {
		return savedMachine{}, errdefs.New(errdefs.BadSnapshot, "snapshot %s is not stored", name)
	}
	b.store(name, saved)
	return saved, nil
}

// Load implements sandbox.SnapshotStore.
func (b *Backend) Load(name string, filesOnly bool) (sandbox.Snapshot, error) {
	saved, err := b.find("Snapshots.Load", name)
	if err != nil {
		return nil, err
	}
	if filesOnly {
		saved = saved.filesOnly()
	}
	return b.openHandle(saved), nil
}

// List implements sandbox.SnapshotStore.
func (b *Backend) List() ([]string, error) {
	if err := b.faults.enter("Snapshots.List"); err != nil {
		return nil, err
	}
	return b.Stored(), nil
}

// Stored is List for a test. It cannot be made to fail.
func (b *Backend) Stored() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Sorted(maps.Keys(b.stored))
}

// StoredFile returns the text of a file in a stored snapshot, or nothing if there is none.
func (b *Backend) StoredFile(snapshot, name string) string {
	saved, found := b.findLocal(snapshot)
	if !found {
		return ""
	}
	return string(saved.State.Files[absolute(name)].Data)
}

// Bytes implements sandbox.SnapshotStore.
func (b *Backend) Bytes(names ...string) int64 { return total(b.filesOf(names)) }

// Files implements sandbox.SnapshotStore.
func (b *Backend) Files(name string) sandbox.Usage { return b.filesOf([]string{name}) }

func (b *Backend) filesOf(names []string) sandbox.Usage {
	files := make(sandbox.Usage)
	for _, name := range names {
		if saved, found := b.findLocal(name); found {
			maps.Copy(files, saved.storedFiles())
		}
	}
	return files
}

// Delete implements sandbox.SnapshotStore.
func (b *Backend) Delete(name string) error {
	if err := b.faults.enter("Snapshots.Delete"); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.stored, name)
	return nil
}

// export is the fake's format for a snapshot that travels.
type export struct {
	Saved   savedMachine
	Details []byte
}

// Export implements sandbox.SnapshotStore.
func (b *Backend) Export(_ context.Context, name string, details []byte, options sandbox.ExportOptions) (func(io.Writer) error, error) {
	saved, err := b.find("Snapshots.Export", name)
	if err != nil {
		return nil, err
	}
	if !options.WithMemory {
		saved = saved.filesOnly()
	}
	return func(w io.Writer) error { return json.NewEncoder(w).Encode(export{saved, details}) }, nil
}

// Import implements sandbox.SnapshotStore.
func (b *Backend) Import(_, name string, r io.Reader, withMemory bool, room func(total int64) error) (sandbox.Imported, error) {
	if err := b.faults.enter("Snapshots.Import"); err != nil {
		return sandbox.Imported{}, err
	}
	var received export
	err := json.NewDecoder(r).Decode(&received)
	if err != nil || received.Saved.State == nil {
		return sandbox.Imported{}, errdefs.New(errdefs.Invalid, "this is no export")
	}
	saved := received.Saved
	if !withMemory {
		saved = saved.filesOnly()
	}
	if err := room(total(saved.storedFiles())); err != nil {
		return sandbox.Imported{}, err
	}
	b.store(name, saved)
	return sandbox.Imported{Resources: saved.Resources, HasMemory: saved.HasMemory, Details: received.Details}, nil
}
