package erofs

import (
	"encoding/binary"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
)

// featureIncompatDeviceTable changes nothing in an image without extra devices. Ramet
// sets it in an image with extended attributes, so that an older sentry refuses that image.
// No table is ever read, so an image that claims extra devices reads only its own bytes.
const featureIncompatDeviceTable = 0x8

// An inode's attributes follow it: a header, and then entries of four bytes, each with the rest of its name and its value.
const (
	xattrHeaderSize = 12
	xattrEntrySize  = 4
	// sharedCountOffset is where the header counts the attributes that lie elsewhere.
	sharedCountOffset = 4
)

// xattrPrefixes has the beginning of a name by the number that stands for it in an entry.
var xattrPrefixes = map[byte]string{
	1: linux.XATTR_USER_PREFIX,
	2: linux.XATTR_NAME_POSIX_ACL_ACCESS,
	3: linux.XATTR_NAME_POSIX_ACL_DEFAULT,
	4: linux.XATTR_TRUSTED_PREFIX,
	6: linux.XATTR_SECURITY_PREFIX,
}

// xattrBytes returns the size of an inode's attributes.
func xattrBytes(count uint16) int {
	if count == 0 {
		return 0
	}
	return xattrHeaderSize + (int(count)-1)*xattrEntrySize
}

// Xattrs returns the inode's extended attributes, or nil if it has none.
// It reads them from the image each time, so a saved Inode has no state for them.
func (i *Inode) Xattrs() (map[string]string, error) {
	offset := i.image.sb.NidToOffset(i.nid)
	// Both forms of an inode begin with their format and this count.
	start, err := i.image.BytesAt(offset, 4)
	if err != nil {
		return nil, err
	}
	size := xattrBytes(binary.LittleEndian.Uint16(start[2:]))
	if size == 0 {
		return nil, nil
	}
	inodeSize := uint64(InodeCompactSize)
	if i.Layout() == InodeLayoutExtended {
		inodeSize = InodeExtendedSize
	}
	data, err := i.image.BytesAt(offset+inodeSize, uint64(size))
	if err != nil {
		return nil, err
	}
	return ParseXattrs(data)
}

// ParseXattrs reads a header and its entries. It supports neither shared attributes nor long prefixes, which Ramet never writes.
func ParseXattrs(data []byte) (map[string]string, error) {
	if len(data) < xattrHeaderSize || data[sharedCountOffset] != 0 {
		return nil, linuxerr.EUCLEAN
	}
	all := make(map[string]string)
	for rest := data[xattrHeaderSize:]; len(rest) > 0; {
		if len(rest) < xattrEntrySize {
			return nil, linuxerr.EUCLEAN
		}
		prefix, isKnown := xattrPrefixes[rest[1]]
		nameEnd := xattrEntrySize + int(rest[0])
		valueEnd := nameEnd + int(binary.LittleEndian.Uint16(rest[2:]))
		end := (valueEnd + xattrEntrySize - 1) &^ (xattrEntrySize - 1)
		if !isKnown || end > len(rest) {
			return nil, linuxerr.EUCLEAN
		}
		all[prefix+string(rest[xattrEntrySize:nameEnd])] = string(rest[nameEnd:valueEnd])
		rest = rest[end:]
	}
	return all, nil
}
