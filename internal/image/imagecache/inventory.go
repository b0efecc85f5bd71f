package imagecache

import (
	"container/list"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"ramet/internal/image/builtin"
	"ramet/internal/project/fairshare"
)

// kind says what the files of a name make up.
type kind uint8

const (
	// kindAbsent is a name without files, and kindIncomplete one that lacks the file which is written last.
	kindAbsent kind = iota
	kindIncomplete
	kindImage
	kindLayer
	kindBaseTable
	kindStep
)

// stored is what the disk has under one name.
type stored struct {
	kind kind
	// bytes leaves out the content that a layer has in its project's store.
	bytes  int64
	usedAt time.Time
	// refersTo has an image's layers and its base table, or a step's layer.
	refersTo []string
	// isUnreadable marks an image whose list of parts cannot be read.
	isUnreadable bool
}

// entry is one name of the directory. It exists while the name has files, pins, users or steps.
type entry struct {
	name         string
	kind         kind
	isUnreadable bool
	// isClaimed is set while a removal checks whether the image is needed. A pin clears it.
	isClaimed bool
	bytes     int64
	usedAt    time.Time
	// place is in the inventory's byUse. It is nil for a name without files.
	place    *list.Element
	refersTo []*entry
	pins     int
	// users counts the images that have this layer or base table, and steps has the cached steps that made this layer.
	users int
	steps []*entry
	// removed is set while the files are being removed, and is closed afterwards.
	removed chan struct{}
}

// inventory is the directory of images in memory, so that no pull, build or create has to list it. It never touches the disk.
// Of a built-in image it has only the pins and the users.
type inventory struct {
	mu      sync.Mutex
	entries map[string]*entry
	// byUse has the entries with files, the least recently used first.
	byUse list.List
	// bytes, unreadable and tempFiles are by scope.
	bytes      fairshare.Holders
	unreadable map[string]int
	tempFiles  map[string][]*os.File
}

func newInventory() *inventory {
	return &inventory{
		entries:    make(map[string]*entry),
		bytes:      make(fairshare.Holders),
		unreadable: make(map[string]int),
		tempFiles:  make(map[string][]*os.File),
	}
}

func (inv *inventory) entryLocked(name string) *entry {
	e := inv.entries[name]
	if e == nil {
		e = &entry{name: name}
		inv.entries[name] = e
	}
	return e
}

func (inv *inventory) dropIfEmptyLocked(e *entry) {
	if e.kind == kindAbsent && e.pins == 0 && e.users == 0 && len(e.steps) == 0 && e.removed == nil {
		delete(inv.entries, e.name)
	}
}

// pin keeps a name from being removed. If its removal has begun, pin waits until the files are gone.
func (inv *inventory) pin(name string) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	e := inv.entryLocked(name)
	e.pins++
	e.isClaimed = false
	if removed := e.removed; removed != nil {
		inv.mu.Unlock()
		<-removed
		inv.mu.Lock()
	}
}

func (inv *inventory) unpin(name string) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	e := inv.entries[name]
	e.pins--
	inv.dropIfEmptyLocked(e)
}

// touch marks a name as just used. It reports false, and does nothing, unless the name is known to be complete.
func (inv *inventory) touch(name string) bool {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	e := inv.entries[name]
	if e == nil || e.kind <= kindIncomplete {
		return false
	}
	e.usedAt = time.Now()
	inv.byUse.MoveToBack(e.place)
	return true
}

// update replaces what is known of a name, which then counts as the most recently used.
// It returns those of the names that it refers to which are not known to be complete.
func (inv *inventory) update(name string, found stored) (unknown []string) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	e := inv.entryLocked(name)
	inv.setLocked(e, found)
	for _, part := range e.refersTo {
		if part.kind <= kindIncomplete {
			unknown = append(unknown, part.name)
		}
	}
	inv.dropIfEmptyLocked(e)
	return unknown
}

// addOldest adds a name as the least recently used, unless it is known already.
func (inv *inventory) addOldest(name string, found stored) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	e := inv.entryLocked(name)
	if e.kind == kindAbsent && found.kind != kindAbsent {
		inv.setLocked(e, found)
		inv.byUse.MoveToFront(e.place)
	}
	inv.dropIfEmptyLocked(e)
}

func (inv *inventory) setLocked(e *entry, found stored) {
	inv.clearLocked(e)
	if found.kind == kindAbsent {
		return
	}
	e.kind = found.kind
	e.bytes = found.bytes
	e.usedAt = found.usedAt
	e.isUnreadable = found.isUnreadable
	e.place = inv.byUse.PushBack(e)
	inv.bytes[scopeOf(e.name)] += e.bytes
	if e.isUnreadable {
		inv.unreadable[scopeOf(e.name)]++
	}
	for _, name := range found.refersTo {
		part := inv.entryLocked(name)
		e.refersTo = append(e.refersTo, part)
		if e.kind == kindStep {
			part.steps = append(part.steps, e)
		} else {
			part.users++
		}
	}
}

func (inv *inventory) clearLocked(e *entry) {
	if e.kind == kindAbsent {
		return
	}
	for _, part := range e.refersTo {
		if e.kind == kindStep {
			part.steps = slices.DeleteFunc(part.steps, func(step *entry) bool { return step == e })
		} else {
			part.users--
		}
		inv.dropIfEmptyLocked(part)
	}
	inv.byUse.Remove(e.place)
	inv.bytes[scopeOf(e.name)] -= e.bytes
	if e.isUnreadable {
		inv.unreadable[scopeOf(e.name)]--
	}
	e.kind = kindAbsent
	e.place = nil
	e.refersTo = nil
}

// isHeldLocked reports whether a pin or an image keeps a name. An unreadable image may have any layer of its project, or any built-in image.
func (inv *inventory) isHeldLocked(e *entry) bool {
	if e.pins > 0 || e.users > 0 || e.removed != nil {
		return true
	}
	if builtin.IsBuiltIn(e.name) {
		return slices.ContainsFunc(slices.Collect(maps.Values(inv.unreadable)), func(count int) bool { return count > 0 })
	}
	return e.kind != kindImage && inv.unreadable[scopeOf(e.name)] > 0
}

// isImage reports whether a name is that of a project's image or of a built-in one.
func (inv *inventory) isImage(name string) bool {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	e := inv.entries[name]
	return builtin.IsBuiltIn(name) || (e != nil && e.kind == kindImage)
}

// claim reports whether nothing holds an image. If so, beginRemoval can tell whether the image has been pinned since.
func (inv *inventory) claim(image string) bool {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	e := inv.entryLocked(image)
	e.isClaimed = !inv.isHeldLocked(e)
	return e.isClaimed
}

func (inv *inventory) unclaim(images []string) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for _, image := range images {
		e := inv.entryLocked(image)
		e.isClaimed = false
		inv.dropIfEmptyLocked(e)
	}
}

// beginRemoval reports whether the caller may remove a name's files. If so, the caller must call endRemoval. An image must have been claimed.
func (inv *inventory) beginRemoval(name string) bool {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	e := inv.entries[name]
	if e == nil || inv.isHeldLocked(e) {
		return false
	}
	isImage := e.kind == kindImage || builtin.IsBuiltIn(name)
	if isImage && !e.isClaimed {
		return false
	}
	e.removed = make(chan struct{})
	return true
}

// endRemoval records what is left of a name. It returns an image's parts, or a layer's steps.
func (inv *inventory) endRemoval(name string, left stored) (dependents []string) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	e := inv.entries[name]
	dependents = namesOf(e.steps)
	if e.kind == kindImage {
		dependents = namesOf(e.refersTo)
	}
	inv.setLocked(e, left)
	close(e.removed)
	e.removed = nil
	inv.dropIfEmptyLocked(e)
	return dependents
}

func namesOf(entries []*entry) []string {
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.name
	}
	return names
}

// coldest returns up to limit of the wanted names that nothing holds, the least recently used first. A step goes with its layer, so it is left out.
func (inv *inventory) coldest(limit int, isWanted func(name string) bool) (names []string) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for place := inv.byUse.Front(); place != nil && len(names) < limit; place = place.Next() {
		e := place.Value.(*entry)
		if e.kind != kindStep && !inv.isHeldLocked(e) && isWanted(e.name) {
			names = append(names, e.name)
		}
	}
	return names
}

// recentImages returns up to limit images, the most recently used first.
func (inv *inventory) recentImages(limit int) (images []string) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for place := inv.byUse.Back(); place != nil && len(images) < limit; place = place.Prev() {
		if e := place.Value.(*entry); e.kind == kindImage {
			images = append(images, e.name+builtin.Extension)
		}
	}
	return images
}

// listedName is a copy of an entry.
type listedName struct {
	name string
	stored
	isPinned bool
}

// list returns the names with files that begin with a prefix.
func (inv *inventory) list(prefix string) (names []listedName) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for place := inv.byUse.Front(); place != nil; place = place.Next() {
		e := place.Value.(*entry)
		if strings.HasPrefix(e.name, prefix) {
			found := stored{kind: e.kind, bytes: e.bytes, usedAt: e.usedAt, refersTo: namesOf(e.refersTo), isUnreadable: e.isUnreadable}
			names = append(names, listedName{name: e.name, stored: found, isPinned: e.pins > 0})
		}
	}
	return names
}

// leftovers returns the names that are incomplete, and the steps whose layers are gone.
func (inv *inventory) leftovers() (names []string) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for name, e := range inv.entries {
		isDangling := e.kind == kindStep && e.refersTo[0].kind != kindLayer && !builtin.IsBuiltIn(e.refersTo[0].name)
		if e.kind == kindIncomplete || isDangling {
			names = append(names, name)
		}
	}
	return names
}

func (inv *inventory) isPinned(name string) bool {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	e := inv.entries[name]
	return e != nil && e.pins > 0
}

// withoutUsedSince leaves out the names that have been used after a time.
func (inv *inventory) withoutUsedSince(names []string, since time.Time) []string {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		e := inv.entries[name]
		return e != nil && e.usedAt.After(since)
	})
}

// scopes returns every scope that has had a file.
func (inv *inventory) scopes() []string {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return slices.Collect(maps.Keys(inv.bytes))
}

// filesOf returns the disk space of a scope's complete files, and its files that are still being written.
func (inv *inventory) filesOf(scope string) (bytes int64, tempFiles []*os.File) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return inv.bytes[scope], slices.Clone(inv.tempFiles[scope])
}

// addTempFile counts a file while it grows, until forget is called.
func (inv *inventory) addTempFile(scope string, file *os.File) (forget func()) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.bytes[scope] += 0 // This makes the scope known.
	inv.tempFiles[scope] = append(inv.tempFiles[scope], file)
	return func() {
		inv.mu.Lock()
		defer inv.mu.Unlock()
		inv.tempFiles[scope] = slices.DeleteFunc(inv.tempFiles[scope], func(other *os.File) bool { return other == file })
	}
}

// imagesWith returns the images that have any of some layers.
func (inv *inventory) imagesWith(layers []string) (images []string) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	isAmongLayers := func(part *entry) bool { return slices.Contains(layers, part.name) }
	for name, e := range inv.entries {
		if e.kind == kindImage && slices.ContainsFunc(e.refersTo, isAmongLayers) {
			images = append(images, name)
		}
	}
	return images
}
