package diskmeta

import (
	"errors"

	"ramet/internal/storage/diskmeta/btree"
)

// ErrTooManyChanges is returned when two disks differ in more than the caller allows.
var ErrTooManyChanges = errors.New("too many changes")

// Changes has, for some directories, the names at or below which two disks may differ.
// If both have a directory with one number, then under its other names they have the same.
type Changes map[uint64]map[string]bool

// Compare reads only what two committed stores do not share. It gives up after a number of names or inodes.
func Compare(a, b *Store, most int) (Changes, error) {
	c := comparison{stores: [2]*Store{a, b}, changes: Changes{}, changed: map[uint64]bool{}, limit: most}
	err := btree.Diff(a.tree, b.tree, c.addKey)
	for err == nil && len(c.unnamed) > 0 {
		last := len(c.unnamed) - 1
		ino := c.unnamed[last]
		c.unnamed = c.unnamed[:last]
		err = c.addNamesOf(ino)
	}
	return c.changes, err
}

type comparison struct {
	stores  [2]*Store
	changes Changes
	// changed are the inodes that differ, or have something below them that does.
	changed map[uint64]bool
	// unnamed are those of them whose names have yet to be added.
	unnamed []uint64
	// names counts those in changes.
	names, limit int
}

func (c *comparison) addKey(raw []byte) error {
	k, err := parseKey(raw)
	if err != nil {
		return err
	}
	switch k.kind {
	case recordKind:
		return c.addInode(k.ino)
	case entryKind:
		return c.addName(k.ino, k.name)
	}
	return nil // A link changes only with its entry.
}

func (c *comparison) addInode(ino uint64) error {
	if !c.changed[ino] {
		c.changed[ino] = true
		c.unnamed = append(c.unnamed, ino)
	}
	if len(c.changed) > c.limit || c.names > c.limit {
		return ErrTooManyChanges
	}
	return nil
}

func (c *comparison) addNamesOf(ino uint64) error {
	for _, store := range c.stores {
		if err := store.Names(ino, c.addName); err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) addName(dir uint64, name string) error {
	if c.changes[dir][name] {
		return nil
	}
	if c.changes[dir] == nil {
		c.changes[dir] = map[string]bool{}
	}
	c.changes[dir][name] = true
	c.names++
	return c.addInode(dir)
}
