package diskmeta

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// Summary is what a whole disk holds.
type Summary struct {
	// Used are the pages of its nodes and its files' data, in order.
	Used []Range
	// DataPages also has one for each long symbolic link, as a tmpfs counts.
	DataPages, NodePages uint64
	Inodes, LastIno      uint64
	Sockets              []uint64
}

// longTarget is the length from which a tmpfs counts a page for a symbolic link.
const longTarget = 128

// Check reads all of a committed store that has the manifest's spans and is of a disk of some size, and names the first fault in it.
func (s *Store) Check(m Manifest, diskBytes uint64) (Summary, error) {
	c := checker{store: s, manifest: m, maxPages: diskBytes / PageSize}
	err := s.tree.Walk(c.addNode, c.addItem)
	if err != nil {
		return Summary{}, err
	}
	if err := c.endInode(); err != nil {
		return Summary{}, err
	}
	if c.unmatchedEntries != 0 {
		return Summary{}, fmt.Errorf("%d entries name no inode that has that name", c.unmatchedEntries)
	}
	if _, _, err := s.Upper(); err != nil {
		return Summary{}, err
	}
	if err := c.mergeUsed(); err != nil {
		return Summary{}, err
	}
	return c.Summary, nil
}

type checker struct {
	Summary
	store    *Store
	manifest Manifest
	maxPages uint64
	// merged is how many of Used were left when they were last merged.
	merged int
	// unmatchedEntries is entries less links. Each link is seen to have its entry.
	unmatchedEntries int64

	// These are of the inode whose keys are being read, which is LastIno.
	record                  []byte
	inode                   *Inode
	links, entries, subdirs uint64
}

func (c *checker) addNode(address uint64) {
	c.NodePages++
	c.use(Range{address, address + PageSize})
}

func (c *checker) use(r Range) {
	if last := len(c.Used) - 1; last >= 0 && c.Used[last].End == r.Start {
		c.Used[last].End = r.End
		return
	}
	c.Used = append(c.Used, r)
}

// mergeUsed sorts the ranges, and joins neighbours.
func (c *checker) mergeUsed() error {
	all := c.Used
	slices.SortFunc(all, func(a, b Range) int { return cmp.Compare(a.Start, b.Start) })
	c.Used = all[:0]
	for _, r := range all {
		if len(c.Used) > 0 && r.Start < c.Used[len(c.Used)-1].End {
			return fmt.Errorf("the page at %d is used twice", r.Start)
		}
		c.use(r)
	}
	c.merged = len(c.Used)
	if c.merged > c.store.limits.ranges {
		return fmt.Errorf("its pages lie in more than %d runs", c.store.limits.ranges)
	}
	return nil
}

func (c *checker) addItem(raw, value []byte) error {
	if len(c.Used) > 2*c.merged+1<<16 {
		if err := c.mergeUsed(); err != nil {
			return err
		}
	}
	k, err := parseKey(raw)
	if err != nil {
		return err
	}
	if k.ino != c.LastIno {
		if err := c.endInode(); err != nil {
			return err
		}
		c.LastIno = k.ino
	}
	if k.kind == recordKind {
		return c.addPart(k, value)
	}
	if err := c.endRecord(); err != nil {
		return err
	}
	if k.kind == linkKind {
		return c.addLink(k)
	}
	return c.addEntry(k, value)
}

func (c *checker) addPart(k key, value []byte) error {
	if len(c.record) != k.part*partSize {
		return inodeError(k.ino, errors.New("its record lacks a part"))
	}
	if len(c.record)+len(value) > c.store.limits.recordBytes {
		return inodeError(k.ino, errRecordTooLarge)
	}
	c.record = append(c.record, value...)
	return nil
}

func (c *checker) endRecord() error {
	if c.inode != nil {
		return nil
	}
	inode, err := c.store.decodeRecord(c.LastIno, c.record)
	if err != nil {
		return err
	}
	c.inode = &inode
	c.Inodes++
	for _, x := range inode.Extents {
		data := Range{x.Source, x.Source + x.Length}
		if _, found := c.manifest.SpanOf(data); !found {
			return inodeError(c.LastIno, errors.New("it has data in no layer"))
		}
		c.use(data)
		c.DataPages += x.Length / PageSize
	}
	if len(inode.Target) >= longTarget {
		c.DataPages++
	}
	if c.DataPages > c.maxPages { // Whoever removed such a file would gain its room.
		return inodeError(c.LastIno, errors.New("the disk is too small for it"))
	}
	if inode.Type() == unix.S_IFSOCK {
		c.Sockets = append(c.Sockets, c.LastIno)
	}
	return nil
}

func (c *checker) addLink(k key) error {
	entry, _, err := c.store.Lookup(k.dir, k.name)
	if err != nil {
		return err
	}
	if entry.Ino != k.ino || entry.Type != c.inode.Type() {
		return inodeError(k.ino, fmt.Errorf("its name %q is not in inode %d", k.name, k.dir))
	}
	c.links++
	c.unmatchedEntries--
	return nil
}

func (c *checker) addEntry(k key, value []byte) error {
	entry, err := decodeEntry(k.ino, k.name, value)
	if err != nil {
		return err
	}
	c.entries++
	if !entry.IsWhiteout() {
		c.unmatchedEntries++
	}
	if entry.Type == unix.S_IFDIR {
		c.subdirs++
	}
	return nil
}

func (c *checker) endInode() error {
	if c.LastIno == 0 {
		return nil
	}
	if err := c.endRecord(); err != nil {
		return err
	}
	if err := c.checkCounts(); err != nil {
		return inodeError(c.LastIno, err)
	}
	c.record = c.record[:0]
	c.inode = nil
	c.links, c.entries, c.subdirs = 0, 0, 0
	return nil
}

func (c *checker) checkCounts() error {
	if !c.inode.IsDir() {
		if c.entries > 0 || c.links == 0 || c.links != uint64(c.inode.Links) {
			return errors.New("it has entries, or not as many names as it says")
		}
		return nil
	}
	if c.LastIno != RootIno && c.links != 1 {
		return errMisplaced
	}
	if c.inode.Size != c.entries || uint64(c.inode.Links) != 2+c.subdirs {
		return errors.New("it has not as many entries as it says")
	}
	return nil
}
