package cache

import (
	"strings"

	"ramet/internal/storage/volume/calls"
)

// Edit is a call by which the guest itself adds one name to a directory, or removes one. Such a call voids the directory's
// listing. But if nobody else has changed the volume meanwhile, the listing still says which other names there are.
// That spares the look-up before each further creation or removal.
type Edit struct {
	mount  *Mount
	before Stamp
	// directory is nil if nothing current was known of it.
	directory *directory
	dir, name string
}

// BeginEdit comes before the call. After a success the caller calls Created or Removed, and otherwise nothing.
func (m *Mount) BeginEdit(task Task, dir, name string) Edit {
	e := Edit{mount: m, dir: dir, name: name}
	if !m.lock(task) {
		return e
	}
	defer m.unlock()
	e.before = m.nowLocked()
	e.directory = m.directoryLocked(dir)
	return e
}

// Created takes the attributes from the reply, and returns them with their stamp.
func (e Edit) Created(task Task, a calls.Attributes) File {
	file := File{Attributes: a}
	m := e.mount
	if !m.lock(task) {
		return file
	}
	defer m.unlock()
	file.Stamp = e.finishLocked(wasCreated)
	if isDirectory(&a) {
		m.putLocked(join(e.dir, e.name), &directory{self: file, hasAllNames: true})
	}
	return file
}

// Removed notes that the name has gone.
func (e Edit) Removed(task Task) {
	if e.mount.lock(task) {
		defer e.mount.unlock()
		e.finishLocked(wasRemoved)
	}
}

// editKind is what the guest has last done to a name. Its zero value is nothing.
type editKind uint8

const (
	wasCreated editKind = iota + 1
	wasRemoved
)

// finishLocked returns the stamp for the call's reply.
func (e Edit) finishLocked(kind editKind) Stamp {
	now := e.mount.nowLocked()
	if wasAlone := now.epoch == e.before.epoch && now.change == e.before.change+1; !wasAlone {
		return e.before
	}
	d := e.directory
	if d == nil || !d.hasAllNames {
		return now
	}
	if d.edited == nil {
		d.edited = make(map[string]editKind)
	}
	d.edited[strings.Clone(e.name)] = kind // The name may be a part of a long path.
	d.self.Stamp = now
	d.misses = 0
	e.mount.cache.directories.charge(len(e.name))
	return now
}
