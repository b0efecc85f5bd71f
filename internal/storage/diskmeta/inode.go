package diskmeta

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"golang.org/x/sys/unix"
)

// Extent says where a part of a file lies. Source is an address in the layers.
// It has no name of its own, so that gVisor's patch can declare the same type.
type Extent = struct{ Offset, Length, Source uint64 }

// Inode is all about a file but its names.
type Inode struct {
	Mode, UID, GID, Links uint32
	// Size counts a directory's entries.
	Size uint64
	// The times are in nanoseconds.
	Modified, Changed, Accessed, Born int64
	// Major and Minor are a device's, and Target is a symbolic link's.
	Major, Minor uint32
	Target       string
	// Xattrs has the ACLs too, as Linux gives them.
	Xattrs  map[string]string
	Extents []Extent
}

// Type returns the S_IFMT bits.
func (i *Inode) Type() uint32 { return i.Mode & unix.S_IFMT }

// IsDir reports whether it is a directory.
func (i *Inode) IsDir() bool { return i.Type() == unix.S_IFDIR }

// IsOpaque reports whether a directory hides all that the image has below its name.
func (i *Inode) IsOpaque() bool { return i.Xattrs["trusted.overlay.opaque"] == "y" }

// AddressSpace is the size of the space that a disk's layers share.
const AddressSpace = 16 << 40

// appendTo always gives the same bytes for the same inode.
func (i *Inode) appendTo(out []byte) []byte {
	for _, number := range [...]uint32{i.Mode, i.UID, i.GID, i.Links, i.Major, i.Minor} {
		out = binary.AppendUvarint(out, uint64(number))
	}
	out = binary.AppendUvarint(out, i.Size)
	for _, time := range [...]int64{i.Modified, i.Changed - i.Modified, i.Accessed - i.Modified, i.Born - i.Modified} {
		out = binary.AppendVarint(out, time)
	}
	out = appendText(out, i.Target)
	out = binary.AppendUvarint(out, uint64(len(i.Xattrs)))
	if len(i.Xattrs) > 0 {
		for _, name := range slices.Sorted(maps.Keys(i.Xattrs)) {
			out = appendText(out, name)
			out = appendText(out, i.Xattrs[name])
		}
	}
	end := uint64(0)
	for _, x := range i.Extents {
		out = binary.AppendUvarint(out, (x.Offset-end)/PageSize)
		out = binary.AppendUvarint(out, x.Length/PageSize)
		out = binary.AppendUvarint(out, x.Source/PageSize)
		end = x.Offset + x.Length
	}
	return out
}

func appendText(out []byte, text string) []byte {
	return append(binary.AppendUvarint(out, uint64(len(text))), text...)
}

// decoder gives zeros after its first error.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) fail(field string) {
	if d.err == nil {
		d.err = fmt.Errorf("its %s is cut off or impossible", field)
	}
	d.rest = nil
}

func (d *decoder) number(field string, most uint64) uint64 {
	number, size := binary.Uvarint(d.rest)
	if size <= 0 || number > most {
		d.fail(field)
		return 0
	}
	d.rest = d.rest[size:]
	return number
}

func (d *decoder) number32(field string) uint32 { return uint32(d.number(field, math.MaxUint32)) }

func (d *decoder) time() int64 {
	time, size := binary.Varint(d.rest)
	if size <= 0 {
		d.fail("time")
		return 0
	}
	d.rest = d.rest[size:]
	return time
}

func (d *decoder) text(field string, most uint64) string {
	length := d.number(field, most)
	if length > uint64(len(d.rest)) {
		d.fail(field)
		return ""
	}
	text := string(d.rest[:length])
	d.rest = d.rest[length:]
	return text
}

func (d *decoder) xattrs() map[string]string {
	const mostXattrs, longestValue = 1 << 16, 64 << 10
	count := d.number("list of attributes", mostXattrs)
	if count == 0 {
		return nil
	}
	xattrs := make(map[string]string)
	for ; count > 0 && d.err == nil; count-- {
		name := d.text("attribute", unix.NAME_MAX)
		xattrs[name] = d.text("attribute", longestValue)
	}
	return xattrs
}

func (d *decoder) extents(most int) (extents []Extent) {
	const largestFile = 1 << 63
	for end := uint64(0); len(d.rest) > 0; {
		if len(extents) == most {
			d.err = fmt.Errorf("it has more than %d extents", most)
			return nil
		}
		var x Extent
		x.Offset = end + PageSize*d.number("extent", (largestFile-end)/PageSize)
		x.Length = PageSize * d.number("extent", min(largestFile-x.Offset, AddressSpace)/PageSize)
		x.Source = PageSize * d.number("extent", (AddressSpace-x.Length)/PageSize)
		if x.Length == 0 {
			d.fail("extent")
		}
		extents = append(extents, x)
		end = x.Offset + x.Length
	}
	return extents
}

func decodeInode(record []byte, mostExtents int) (Inode, error) {
	d := decoder{rest: record}
	var i Inode
	i.Mode = uint32(d.number("mode", math.MaxUint16))
	i.UID = d.number32("owner")
	i.GID = d.number32("group")
	i.Links = d.number32("count of links")
	i.Major = d.number32("device")
	i.Minor = d.number32("device")
	i.Size = d.number("size", math.MaxInt64)
	i.Modified = d.time()
	i.Changed = i.Modified + d.time()
	i.Accessed = i.Modified + d.time()
	i.Born = i.Modified + d.time()
	i.Target = d.text("target", unix.PathMax)
	i.Xattrs = d.xattrs()
	i.Extents = d.extents(mostExtents)
	switch {
	case d.err != nil:
		return Inode{}, d.err
	case !isType(i.Type()):
		return Inode{}, errors.New("it is of an unknown type")
	case (i.Type() != unix.S_IFREG && len(i.Extents) > 0) || (i.Type() != unix.S_IFLNK && i.Target != ""):
		return Inode{}, errors.New("it has data that its type cannot have")
	}
	return i, nil
}
