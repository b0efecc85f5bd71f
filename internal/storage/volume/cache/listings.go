package cache

import (
	"slices"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
)

type directoryKey struct {
	epoch uint64
	path  string
}

// directory is what is known of one.
type directory struct {
	// self has the stamp as of which the names are known. Its attributes may be older.
	self File
	// hasAllNames is set if each name is either in entries or in edited.
	hasAllNames bool
	// edited has the names that the guest has added or removed since the listing.
	edited map[string]editKind
	// entries never change. They are nil if the directory has not been listed, and otherwise have at least . and ..
	entries  []calls.Entry
	listedAt Stamp
	// byName is nil for a small directory.
	byName map[string]int32
	// isTooLarge is set if the listing does not fit in the cache.
	isTooLarge bool
	// misses counts the look-ups in it that have gone to the server since self's stamp.
	misses int64
	// isAhead is set while it has been fetched ahead, and not used.
	isAhead bool
}

// smallDirectory is the size up to which a listing's attributes are fetched before anybody has shown a need for them.
const smallDirectory = 16 << 10

func isDirectory(a *calls.Attributes) bool { return a.Mode&unix.S_IFMT == unix.S_IFDIR }

func join(dir, name string) string {
	if dir == "" {
		return name
	}
	return dir + "/" + name
}

// split returns the directory and the last part of a path that is not the root.
func split(path string) (dir, name string) {
	slash := strings.LastIndexByte(path, '/')
	return path[:max(slash, 0)], path[slash+1:]
}

// indexOf returns -1 for a name that is not there.
func (d *directory) indexOf(name string) int {
	if d.byName == nil {
		return slices.IndexFunc(d.entries, func(entry calls.Entry) bool { return entry.Name == name })
	}
	if i, found := d.byName[name]; found {
		return int(i)
	}
	return -1
}

func (d *directory) fileAt(i int) File {
	return File{Attributes: d.entries[i].Attributes, Stamp: d.listedAt}
}

// directoryLocked returns nil unless what is known of a directory is current.
func (m *Mount) directoryLocked(path string) *directory {
	d, found := m.cache.directories.get(directoryKey{epoch: m.epoch, path: path})
	if !found || !m.isCurrentLocked(&d.self) {
		return nil
	}
	return d
}

// listingLocked is directoryLocked for a directory that has been listed, and not edited since.
func (m *Mount) listingLocked(path string) *directory {
	if d := m.directoryLocked(path); d != nil && d.entries != nil && d.edited == nil {
		return d
	}
	return nil
}

func (m *Mount) putLocked(path string, d *directory) {
	key := directoryKey{epoch: d.self.Stamp.epoch, path: path}
	m.cache.directories.put(key, d, d.size()+len(path))
}

func (m *Mount) useLocked(d *directory) {
	if d.isAhead {
		d.isAhead = false
		m.listingCredit.hit()
	}
}

// Lookup does what a call to Stat would, for a name in a directory. parent is the directory as the caller last saw it.
func (m *Mount) Lookup(task Task, dir string, parent *calls.Attributes, name string) (File, unix.Errno) {
	path := join(dir, name)
	if len(path) > calls.MaxPath {
		return File{}, unix.ENAMETOOLONG
	}
	file, errno, isKnown := m.recall(task, dir, name)
	if !isKnown && m.isWorthListing(task, dir, parent) {
		m.fetchListings(task, dir)
		file, errno, isKnown = m.recall(task, dir, name)
	}
	if isKnown {
		return file, errno
	}
	stamp := m.Now(task)
	reply := m.call(task, calls.Stat, path, nil, nil)
	if reply.Errno != 0 {
		return File{}, unix.Errno(reply.Errno)
	}
	return File{Attributes: reply.Attributes, Stamp: stamp}, 0
}

func (m *Mount) recall(task Task, dir, name string) (file File, errno unix.Errno, isKnown bool) {
	if !m.lock(task) {
		return File{}, 0, false
	}
	defer m.unlock()
	d := m.directoryLocked(dir)
	if d == nil || !d.hasAllNames || d.edited[name] == wasCreated {
		return File{}, 0, false
	}
	m.useLocked(d)
	i := d.indexOf(name)
	if i < 0 || d.edited[name] == wasRemoved {
		return File{}, unix.ENOENT, true
	}
	file = d.fileAt(i)
	return file, 0, file.Mode != 0 && m.isCurrentLocked(&file)
}

// isWorthListing counts a miss, and reports whether the misses have now cost about as much as a listing would.
// A change of the directory starts the count anew, so a program that fills a directory never has it listed.
func (m *Mount) isWorthListing(task Task, dir string, parent *calls.Attributes) bool {
	const (
		leastMisses  = 2
		bytesPerMiss = 2048
	)
	if !m.lock(task) {
		return false
	}
	defer m.unlock()
	key := directoryKey{epoch: m.epoch, path: dir}
	if _, wasSeen := m.cache.directories.get(key); !wasSeen && parent.Size <= smallDirectory && m.isInListingLocked(dir) {
		return true // This looks like a walk.
	}
	d := m.directoryLocked(dir)
	if d == nil {
		d = &directory{self: File{Attributes: *parent, Stamp: m.nowLocked()}}
		m.putLocked(dir, d)
	}
	d.misses++
	return !d.isTooLarge && d.misses >= leastMisses+parent.Size/bytesPerMiss
}

func (m *Mount) isInListingLocked(path string) bool {
	dir, _ := split(path)
	return path != "" && m.listingLocked(dir) != nil
}

// List returns a directory's entries from a position on, as calls to List would. The caller must not change them.
// self is the directory as the caller last saw it. If isKnown is false, the caller asks the server.
func (m *Mount) List(task Task, dir string, self *calls.Attributes, position int64) (entries []calls.Entry, isKnown bool) {
	entries = m.recallEntries(task, dir)
	if entries == nil && position == 0 && self.Size <= smallDirectory {
		m.fetchListings(task, dir)
		entries = m.recallEntries(task, dir)
	}
	if position == 0 {
		return entries, entries != nil
	}
	// Names whose hashes collide can have one position. The first of them comes next.
	last := slices.IndexFunc(entries, func(entry calls.Entry) bool { return entry.Next == position })
	return entries[last+1:], last >= 0
}

func (m *Mount) recallEntries(task Task, dir string) []calls.Entry {
	if !m.lock(task) {
		return nil
	}
	defer m.unlock()
	d := m.listingLocked(dir)
	if d == nil {
		return nil
	}
	m.useLocked(d)
	return d.entries
}

var replyBuffers = sync.Pool{New: func() any { return new([calls.MaxData]byte) }}

// fetchListings lists a directory, and with it those that a walk would come to next.
func (m *Mount) fetchListings(task Task, dir string) {
	if len(dir) > calls.MaxPath || !m.lock(task) {
		return
	}
	stamp := m.nowLocked()
	wanted := append([]calls.Wanted{{Path: dir}}, m.directoriesAheadLocked(dir)...)
	m.unlock()

	listings := m.listMany(task, wanted)
	if len(listings) == 0 {
		return
	}
	isTooLarge := !m.complete(task, dir, &listings[0])

	m.cache.mu.Lock()
	defer m.unlock()
	for i, listing := range listings {
		d := &directory{self: File{Attributes: listing.Directory, Stamp: stamp}, isAhead: i > 0}
		if listing.IsComplete {
			d.setEntries(listing.Entries)
		}
		d.isTooLarge = i == 0 && isTooLarge
		if isDirectory(&listing.Directory) {
			m.putLocked(wanted[i].Path, d)
		}
	}
	m.listingCredit.spend(len(listings) - 1)
}

// listMany returns nothing after an error.
func (m *Mount) listMany(task Task, wanted []calls.Wanted) []calls.Listing {
	buffer := replyBuffers.Get().(*[calls.MaxData]byte)
	defer replyBuffers.Put(buffer)
	reply := m.call(task, calls.ListMany, "", encodeWanted(wanted), buffer[:])
	listings, err := calls.ParseListings(reply.Data)
	if err != nil || len(listings) > len(wanted) {
		return nil
	}
	return listings
}

func encodeWanted(all []calls.Wanted) (data []byte) {
	for _, wanted := range all {
		data = wanted.Append(data)
	}
	return data
}

// complete fetches the rest of a listing that one reply could not hold, unless that fails or the cache has no room for it.
func (m *Mount) complete(task Task, dir string, listing *calls.Listing) (fits bool) {
	bytes := len(dir) + entriesSize(listing.Entries)
	for m.hasRoomForListing(bytes) {
		if listing.IsComplete || len(listing.Entries) == 0 {
			return true
		}
		position := listing.Entries[len(listing.Entries)-1].Next
		more := m.listMany(task, []calls.Wanted{{Path: dir, Number: position}})
		if len(more) == 0 || !isDirectory(&more[0].Directory) {
			return true
		}
		listing.Entries = append(listing.Entries, more[0].Entries...)
		listing.IsComplete = more[0].IsComplete
		bytes += entriesSize(more[0].Entries)
	}
	listing.IsComplete = false
	return false
}

func (m *Mount) hasRoomForListing(bytes int) bool {
	m.cache.mu.Lock()
	defer m.unlock()
	return m.cache.directories.fits(int(unsafe.Sizeof(directory{})) + bytes)
}

func (d *directory) setEntries(entries []calls.Entry) {
	const mostToSearch = 32
	d.entries = entries
	d.listedAt = d.self.Stamp
	d.hasAllNames = true
	if len(entries) <= mostToSearch {
		return
	}
	d.byName = make(map[string]int32, len(entries))
	for i := range entries {
		d.byName[entries[i].Name] = int32(i)
	}
}

func (d *directory) size() int { return int(unsafe.Sizeof(*d)) + entriesSize(d.entries) }

func entriesSize(entries []calls.Entry) (bytes int) {
	const indexBytes = 40
	for i := range entries {
		bytes += int(unsafe.Sizeof(entries[i])) + indexBytes + len(entries[i].Name)
	}
	return bytes
}
