package cache

import "ramet/internal/storage/volume/calls"

// credit is how many items may be fetched ahead. Each miss earns one, and each item that was fetched ahead and then used
// earns two. So a walk soon gets full batches, and a program that reads here and there wastes one item for each miss.
type credit int

const mostCredit = 2 * calls.MaxBatch

func (c *credit) miss()           { *c = min(*c+1, mostCredit) }
func (c *credit) hit()            { *c = min(*c+2, mostCredit) }
func (c *credit) spend(items int) { *c = max(*c-credit(items), 0) }

// mostDirectoriesAhead keeps the wait for one batch short.
const mostDirectoriesAhead = 63

// mostPathBytes keeps a request within its limit.
const mostPathBytes = calls.MaxData / 2

// directoriesAheadLocked returns small directories that have not been listed, and that a walk comes to after one.
func (m *Mount) directoriesAheadLocked(dir string) (wanted []calls.Wanted) {
	m.listingCredit.miss()
	most := min(int(m.listingCredit), mostDirectoriesAhead)
	pathBytes := 0
	m.walkAfterLocked(dir, most, func(parent string, d *directory, i int) bool {
		entry := &d.entries[i]
		if !isDirectory(&entry.Attributes) || entry.Attributes.Size > smallDirectory {
			return true
		}
		path := join(parent, entry.Name)
		if len(path) <= calls.MaxPath && m.listingLocked(path) == nil {
			wanted = append(wanted, calls.Wanted{Path: path})
			pathBytes += len(path)
		}
		return len(wanted) < most && pathBytes < mostPathBytes
	})
	return wanted
}

// filesAheadLocked returns small files that are not cached, and that a walk comes to after one. They fit in one reply with it.
func (m *Mount) filesAheadLocked(first *located) (files []located) {
	m.contentCredit.miss()
	most := min(int(m.contentCredit), calls.MaxBatch-1)
	room := calls.MaxData - calls.ContentSize - first.Size
	pathBytes := 0
	m.walkAfterLocked(first.path, most, func(parent string, d *directory, i int) bool {
		file := d.fileAt(i)
		if !isSmallFile(&file.Attributes) || file.Size == 0 || m.contentLocked(file.Inode) != nil || !m.isCurrentLocked(&file) {
			return true
		}
		room -= calls.ContentSize + file.Size
		path := join(parent, d.entries[i].Name)
		if room < 0 || len(path) > calls.MaxPath {
			return false
		}
		files = append(files, located{File: file, path: path})
		pathBytes += len(path)
		return len(files) < most && pathBytes < mostPathBytes
	})
	return files
}

// visitor is given a listing with its path, and the index of an entry. It says whether to go on.
type visitor func(dir string, d *directory, i int) bool

// walker goes through the cached listings, depth first.
type walker struct {
	mount *Mount
	visit visitor
	// steps is how many more entries it may look at.
	steps int
}

// walkAfterLocked visits the entries that a walk comes to after a path, as far as listings are cached. Many programs
// sort their listings, so it goes round each directory before it goes up. Its effort is in proportion to the items wanted.
func (m *Mount) walkAfterLocked(path string, items int, visit visitor) {
	const stepsPerItem = 32
	w := walker{mount: m, visit: visit, steps: items * stepsPerItem}
	for path != "" {
		dir, name := split(path)
		d := m.listingLocked(dir)
		if d == nil {
			return
		}
		at := d.indexOf(name)
		if at < 0 || !w.walk(dir, d, at+1, len(d.entries)) || !w.walk(dir, d, 0, at) {
			return
		}
		path = dir
	}
}

// walk visits a range of entries, and what is below them. It returns false once the walk has ended.
func (w *walker) walk(dir string, d *directory, from, to int) (goesOn bool) {
	for i := from; i < to; i++ {
		w.steps--
		if w.steps < 0 || !w.visit(dir, d, i) {
			return false
		}
		if !isDirectory(&d.entries[i].Attributes) {
			continue
		}
		path := join(dir, d.entries[i].Name)
		below := w.mount.listingLocked(path)
		if below != nil && !w.walk(path, below, 0, len(below.entries)) {
			return false
		}
	}
	return true
}
