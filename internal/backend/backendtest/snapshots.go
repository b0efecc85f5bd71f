package backendtest

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"ramet/internal/sandbox"
	"ramet/internal/storage/fsdiff"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// markedSnapshot returns the snapshot of a machine that has had a word in its files and in its memory, and is gone.
func (h *host) markedSnapshot(t *testing.T, word string) sandbox.Snapshot {
	t.Helper()
	m := h.start(t)
	m.mark(t, word)
	saved := m.save(t, sandbox.SaveOptions{Stay: true})
	m.destroy(t)
	return saved
}

func (h *host) isStored(t *testing.T, name string) bool {
	t.Helper()
	names, err := h.snapshots.List()
	must(t, err)
	return slices.Contains(names, name)
}

func storedSnapshotOutlivesItsMachine(t *testing.T, h *host) {
	name := h.store(t, h.markedSnapshot(t, "kept"))
	equal(t, h.isStored(t, name), true)
	atLeast(t, "its size", h.snapshots.Bytes(name), 1)
	equal(t, h.snapshots.Bytes(name, name), h.snapshots.Bytes(name))
	atLeast(t, "the size of its files", total(h.snapshots.Files(name)), 1)

	loaded := h.load(t, name)
	must(t, h.snapshots.Delete(name))

	// What has been loaded stays usable.
	equal(t, h.restore(t, loaded).marks(t), []string{"kept", "kept"})
	equal(t, h.isStored(t, name), false)
	equal(t, h.snapshots.Bytes(name), 0)
	_, err := h.snapshots.Load(name, false)
	refused(t, err, errdefs.BadSnapshot)
}

func snapshotCanLeaveOutTheMemory(t *testing.T, h *host) {
	const filesOnly = true
	whole := h.markedSnapshot(t, "kept")

	cloned, err := whole.Clone(filesOnly)
	closedLater(t, cloned, err)
	loaded, err := h.snapshots.Load(h.store(t, whole), filesOnly)
	closedLater(t, loaded, err)
	name := h.newSnapshotName(t)
	must(t, h.snapshots.Put(name, whole, filesOnly, anyRoom))

	for _, saved := range []sandbox.Snapshot{cloned, loaded, h.load(t, name)} {
		equal(t, saved.HasMemory(), false)
		m := h.restore(t, saved)
		equal(t, m.marks(t), []string{"kept"})
		m.destroy(t)
	}
}

func refusedSnapshotIsNotStored(t *testing.T, h *host) {
	errNoRoom := errors.New("there is no room")
	name := h.newSnapshotName(t)
	var needed int64

	err := h.snapshots.Put(name, h.markedSnapshot(t, "lost"), false, func(bytes int64) error {
		needed = bytes
		return errNoRoom
	})

	equal(t, errors.Is(err, errNoRoom), true)
	atLeast(t, "the room that it asks for", needed, 1)
	equal(t, h.isStored(t, name), false)
}

func snapshotsCanBeCompared(t *testing.T, h *host) {
	m := h.start(t)
	m.run(t, "echo 1 > edited; echo 1 > removed; echo 1 > rewritten")
	before, err := h.snapshots.Tree(bounded(t), m.save(t, sandbox.SaveOptions{}))
	must(t, err)
	m.run(t, "echo 2 > edited; rm removed; echo 1 > rewritten; echo 2 > added; echo 2 > /dev/shm/unseen")
	saved := m.save(t, sandbox.SaveOptions{})
	after, err := h.snapshots.Tree(bounded(t), saved)
	must(t, err)

	changes, err := fsdiff.Diff(bounded(t), before, after, fsdiff.Filter{})

	must(t, err)
	var paths []string
	for _, change := range changes {
		paths = append(paths, change.Path)
	}
	equal(t, paths, []string{"/home/user/added", "/home/user/edited", "/home/user/removed"})
	equal(t, h.changedInHome(t, h.store(t, saved)), []string{"added", "edited", "rewritten"})
}

// changedInHome returns the files of the home directory in which a stored snapshot differs from its image.
func (h *host) changedInHome(t *testing.T, name string) []string {
	t.Helper()
	list, closer, err := h.snapshots.Changes(bounded(t), name)
	must(t, err)
	defer closer.Close()
	var files []string
	must(t, list(func(entry snapshot.Entry) {
		if file, found := strings.CutPrefix(entry.Path, "/home/user/"); found {
			files = append(files, file)
		}
	}))
	slices.Sort(files)
	return files
}

func exportCanBeImported(t *testing.T, h *host) {
	const (
		project    = "default"
		details    = `{"note":"travels along"}`
		withMemory = true
	)
	options := sandbox.ExportOptions{WithMemory: true, WithoutImage: true}
	write, err := h.snapshots.Export(bounded(t), h.store(t, h.markedSnapshot(t, "sent")), []byte(details), options)
	must(t, err)
	var export bytes.Buffer
	must(t, write(&export))

	name := h.newSnapshotName(t)
	imported, err := h.snapshots.Import(project, name, bytes.NewReader(export.Bytes()), withMemory, anyRoom)

	must(t, err)
	equal(t, imported, sandbox.Imported{Resources: h.resources, HasMemory: true, Details: []byte(details)})
	equal(t, h.restore(t, h.load(t, name)).marks(t), []string{"sent", "sent"})

	imported, err = h.snapshots.Import(project, h.newSnapshotName(t), &export, !withMemory, anyRoom)
	must(t, err)
	equal(t, imported.HasMemory, false)
	_, err = h.snapshots.Import(project, h.newSnapshotName(t), strings.NewReader("no export"), withMemory, anyRoom)
	refused(t, err, errdefs.Invalid)
}
