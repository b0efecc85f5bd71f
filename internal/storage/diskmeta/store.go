// Package diskmeta is the metadata of a gVisor sandbox's disk: its inodes and
// their names, in one copy-on-write B+tree that lies in the disk's own layers.
//
// A sentry writes it, and the server reads it with no sentry's help. A reader trusts none of it.
package diskmeta

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/diskmeta/btree"
)

const (
	// PageSize is that of nodes and extents.
	PageSize = btree.PageSize
	// RootIno is the disk's root directory.
	RootIno = 1
	// UpperDir is the name in the root of the overlay's upper directory. Other names are free for other mounts.
	UpperDir = "upper"
	// DockerDir is the name in the root of Docker's storage, which a disk need not have.
	DockerDir = "docker"
)

// Store is one version of a disk's metadata, with the changes that are being made to it. It is not safe for concurrent use.
type Store struct {
	tree *btree.Tree
	// stamp marks all that is written until the next commit. Two forks can give the
	// same address to different data, so only stamps show that their records are the same.
	stamp  uint64
	limits limits
}

// limits bound the memory that reading takes.
type limits struct{ recordBytes, extents, ranges int }

var (
	// A sentry must be able to read whatever it has written, and its cgroup bounds it.
	unlimited    = limits{recordBytes: math.MaxInt, extents: math.MaxInt, ranges: math.MaxInt}
	serverLimits = limits{recordBytes: 64 << 20, extents: 4 << 20, ranges: 4 << 20}
)

// Open returns the store whose tree has a root. It reads pages only as they are needed.
func Open(pages btree.Reader, root btree.Pointer) *Store {
	return &Store{tree: btree.Open(pages, root), stamp: rand.Uint64(), limits: unlimited}
}

// Commit writes the changes. After an error they are still there.
func (s *Store) Commit(to btree.Writer) (btree.Pointer, error) {
	root, err := s.tree.Commit(to, s.stamp)
	s.stamp = rand.Uint64()
	return root, err
}

// Scrub gives put new content for each node of a committed store that still has a part of a deleted name.
func (s *Store) Scrub(put func(address uint64, page []byte) error) error { return s.tree.Scrub(put) }

// A record is a stamp and an encoded inode, cut into parts. Only the last may be short.
const (
	stampSize = 8
	partSize  = btree.MaxValue
)

// record returns an inode's record, or nil if it has none.
func (s *Store) record(ino uint64) (record []byte, err error) {
	for part := 0; len(record) <= s.limits.recordBytes; part++ {
		value, _, err := s.tree.Get(recordKey(ino, part))
		if err != nil {
			return nil, err
		}
		if part == 0 {
			record = slices.Clip(value)
		} else {
			record = append(record, value...)
		}
		if len(value) < partSize {
			return record, nil
		}
	}
	return nil, inodeError(ino, errRecordTooLarge)
}

var errRecordTooLarge = fmt.Errorf("its record takes more than %d MiB", serverLimits.recordBytes>>20)

func inodeError(ino uint64, err error) error { return fmt.Errorf("inode %d: %w", ino, err) }

func (s *Store) decodeRecord(ino uint64, record []byte) (Inode, error) {
	if len(record) < stampSize {
		return Inode{}, inodeError(ino, errors.New("it has no record"))
	}
	inode, err := decodeInode(record[stampSize:], s.limits.extents)
	if err != nil {
		return Inode{}, inodeError(ino, err)
	}
	return inode, nil
}

// Inode returns an inode, which must exist.
func (s *Store) Inode(ino uint64) (Inode, error) {
	record, err := s.record(ino)
	if err != nil {
		return Inode{}, err
	}
	return s.decodeRecord(ino, record)
}

// PutInode changes nothing if the inode is stored as it is.
func (s *Store) PutInode(ino uint64, inode *Inode) error {
	old, err := s.record(ino)
	if err != nil {
		return err
	}
	record := inode.appendTo(binary.LittleEndian.AppendUint64(make([]byte, 0, 64), s.stamp))
	if len(old) >= stampSize && bytes.Equal(old[stampSize:], record[stampSize:]) {
		return nil
	}
	parts := 0
	for part := range slices.Chunk(record, partSize) {
		if err := s.tree.Put(recordKey(ino, parts), part); err != nil {
			return err
		}
		parts++
	}
	if len(old) <= parts*partSize {
		return nil
	}
	return s.deleteParts(ino, parts)
}

// DeleteInode follows the removal of its last name. It may never have been put.
func (s *Store) DeleteInode(ino uint64) error { return s.deleteParts(ino, 0) }

func (s *Store) deleteParts(ino uint64, first int) error {
	for part := first; ; part++ {
		found, err := s.tree.Delete(recordKey(ino, part))
		if !found {
			return err
		}
	}
}

// Lookup finds a name in a directory.
func (s *Store) Lookup(dir uint64, name string) (entry Entry, found bool, err error) {
	value, found, err := s.tree.Get(entryKey(dir, name))
	if !found {
		return Entry{}, false, err
	}
	entry, err = decodeEntry(dir, name, value)
	return entry, err == nil, err
}

// Link adds a name to a directory. It changes neither's record.
func (s *Store) Link(dir uint64, entry Entry) error {
	err := s.tree.Put(entryKey(dir, entry.Name), entry.encode())
	if err != nil || entry.IsWhiteout() {
		return err
	}
	return s.tree.Put(linkKey(entry.Ino, dir, entry.Name), nil)
}

// Unlink undoes Link.
func (s *Store) Unlink(dir uint64, entry Entry) error {
	_, err := s.tree.Delete(entryKey(dir, entry.Name))
	if err != nil || entry.IsWhiteout() {
		return err
	}
	_, err = s.tree.Delete(linkKey(entry.Ino, dir, entry.Name))
	return err
}

// scan visits the keys from start on that have its inode and its kind, until visit fails.
func (s *Store) scan(start []byte, visit func(k key, value []byte) error) error {
	var failure error
	err := s.tree.Scan(start, func(raw, value []byte) bool {
		if !bytes.HasPrefix(raw, start[:prefixSize]) {
			return false
		}
		var k key
		k, failure = parseKey(raw)
		if failure == nil {
			failure = visit(k, value)
		}
		return failure == nil
	})
	if err != nil {
		return err
	}
	return failure
}

// List visits a directory's entries in the order of their names, and returns the first error of visit as it is. That must not change the store.
func (s *Store) List(dir uint64, visit func(Entry) error) error {
	return s.ListAfter(dir, "", visit)
}

// ListAfter is List for the names that sort after one, which need not exist.
func (s *Store) ListAfter(dir uint64, after string, visit func(Entry) error) error {
	return s.scan(entryKey(dir, after), func(k key, value []byte) error {
		if k.name == after {
			return nil
		}
		entry, err := decodeEntry(dir, k.name, value)
		if err != nil {
			return err
		}
		return visit(entry)
	})
}

// Names visits each name of an inode.
func (s *Store) Names(ino uint64, visit func(dir uint64, name string) error) error {
	return s.scan(prefix(ino, linkKind, 0), func(k key, _ []byte) error { return visit(k.dir, k.name) })
}

// Child returns the inode of an entry that is no whiteout. It gives a directory only
// under its one name, so a walk down from the root meets none twice, and ends.
func (s *Store) Child(dir uint64, entry Entry) (Inode, error) {
	inode, err := s.Inode(entry.Ino)
	if err != nil {
		return Inode{}, err
	}
	if inode.Type() != entry.Type {
		return Inode{}, inodeError(entry.Ino, errors.New("it is not of the type that its entry gives"))
	}
	if !inode.IsDir() {
		return inode, nil
	}
	misplaced := true
	err = s.Names(entry.Ino, func(parent uint64, name string) error {
		if parent != dir || name != entry.Name {
			return inodeError(entry.Ino, errMisplaced)
		}
		misplaced = false
		return nil
	})
	if err == nil && misplaced {
		err = inodeError(entry.Ino, errMisplaced)
	}
	return inode, err
}

var errMisplaced = errors.New("it is a directory, and has not exactly one name")

// Upper returns the root of what the sandbox has changed over its image.
func (s *Store) Upper() (ino uint64, inode Inode, err error) {
	entry, _, err := s.Lookup(RootIno, UpperDir)
	if err != nil {
		return 0, Inode{}, err
	}
	if entry.Type != unix.S_IFDIR {
		return 0, Inode{}, fmt.Errorf("the root has no directory %q", UpperDir)
	}
	inode, err = s.Child(RootIno, entry)
	return entry.Ino, inode, err
}

// Format gives an empty store its root and its upper directory, and returns the number of that.
func (s *Store) Format(now int64) (upper uint64, err error) {
	upper = RootIno + 1
	dir := Inode{Mode: unix.S_IFDIR | 0o755, Links: 2, Modified: now, Changed: now, Accessed: now, Born: now}
	if err := s.PutInode(upper, &dir); err != nil {
		return 0, err
	}
	dir.Links = 3
	dir.Size = 1
	if err := s.PutInode(RootIno, &dir); err != nil {
		return 0, err
	}
	return upper, s.Link(RootIno, Entry{Name: UpperDir, Ino: upper, Type: unix.S_IFDIR})
}

// IsInUpper reports whether an inode of a checked store lies below the upper directory. No inode has names both there and elsewhere.
func (s *Store) IsInUpper(ino uint64) (bool, error) {
	seen := map[uint64]bool{}
	for !seen[ino] {
		seen[ino] = true
		var link key
		err := s.Names(ino, func(dir uint64, name string) error {
			link = key{dir: dir, name: name}
			return nil
		})
		if err != nil {
			return false, err
		}
		if link.dir == RootIno {
			return link.name == UpperDir, nil
		}
		ino = link.dir
	}
	return false, inodeError(ino, errors.New("no path leads to it"))
}

// WhiteOut deletes an inode that has no pages, and leaves a whiteout under each of its names.
func (s *Store) WhiteOut(ino uint64) error {
	var names []key
	err := s.Names(ino, func(dir uint64, name string) error {
		names = append(names, key{dir: dir, name: name})
		return nil
	})
	if err != nil {
		return err
	}
	for _, each := range names {
		if err := s.Unlink(each.dir, Entry{Name: each.name, Ino: ino}); err != nil {
			return err
		}
		if err := s.Link(each.dir, Entry{Name: each.name}); err != nil {
			return err
		}
	}
	return s.DeleteInode(ino)
}
