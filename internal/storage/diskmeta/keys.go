package diskmeta

import (
	"encoding/binary"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// A key is an inode's number, a kind, and what that kind adds. Numbers are
// big-endian, so that all about one inode lies together.
type kind byte

const (
	// recordKind adds the number of a part of the inode's record.
	recordKind kind = iota
	// linkKind adds a directory and a name that the inode has in it. Its value is empty.
	linkKind
	// entryKind adds a name in the inode, which is a directory.
	entryKind

	prefixSize = 8 + 1
)

func prefix(ino uint64, of kind, room int) []byte {
	return append(binary.BigEndian.AppendUint64(make([]byte, 0, prefixSize+room), ino), byte(of))
}

func recordKey(ino uint64, part int) []byte {
	return binary.BigEndian.AppendUint32(prefix(ino, recordKind, 4), uint32(part))
}

func linkKey(ino, dir uint64, name string) []byte {
	return append(binary.BigEndian.AppendUint64(prefix(ino, linkKind, 8+len(name)), dir), name...)
}

func entryKey(dir uint64, name string) []byte {
	return append(prefix(dir, entryKind, len(name)), name...)
}

// key is a decoded key that has been checked.
type key struct {
	ino  uint64
	kind kind
	part int
	dir  uint64
	name string
}

func parseKey(raw []byte) (key, error) {
	if len(raw) > prefixSize {
		k := key{ino: binary.BigEndian.Uint64(raw), kind: kind(raw[8])}
		if isIno(k.ino) && k.parseRest(raw[prefixSize:]) {
			return k, nil
		}
	}
	return key{}, fmt.Errorf("the key %.100q is impossible", raw)
}

func (k *key) parseRest(rest []byte) (possible bool) {
	switch {
	case k.kind == recordKind && len(rest) == 4:
		k.part = int(binary.BigEndian.Uint32(rest))
		return true
	case k.kind == linkKind && len(rest) > 8:
		k.dir = binary.BigEndian.Uint64(rest)
		k.name = string(rest[8:])
		return isIno(k.dir) && IsName(k.name)
	case k.kind == entryKind:
		k.name = string(rest)
		return IsName(k.name)
	}
	return false
}

func isIno(ino uint64) bool { return ino >= RootIno && ino < 1<<40 }

// IsName reports whether a directory can have a name.
func IsName(name string) bool {
	return name != "" && name != "." && name != ".." && len(name) <= unix.NAME_MAX && !strings.ContainsAny(name, "/\x00")
}

// Entry is a name in a directory.
type Entry struct {
	Name string
	// Ino is zero for a whiteout, which hides the image's file of that name.
	Ino uint64
	// Type is the S_IFMT bits of the inode's mode.
	Type uint32
}

// IsWhiteout reports whether the entry has no inode.
func (e Entry) IsWhiteout() bool { return e.Ino == 0 }

func (e Entry) encode() []byte {
	if e.IsWhiteout() {
		return nil
	}
	return binary.AppendUvarint([]byte{byte(e.Type >> 12)}, e.Ino)
}

func decodeEntry(dir uint64, name string, value []byte) (Entry, error) {
	if len(value) == 0 {
		return Entry{Name: name}, nil
	}
	ino, size := binary.Uvarint(value[1:])
	entry := Entry{Name: name, Ino: ino, Type: uint32(value[0]) << 12}
	if size != len(value)-1 || !isIno(ino) || ino == RootIno || !isType(entry.Type) {
		return Entry{}, fmt.Errorf("the entry %q of inode %d is impossible", name, dir)
	}
	return entry, nil
}

func isType(bits uint32) bool {
	switch bits {
	case unix.S_IFREG, unix.S_IFDIR, unix.S_IFLNK, unix.S_IFIFO, unix.S_IFSOCK, unix.S_IFCHR, unix.S_IFBLK:
		return true
	}
	return false
}
