package snapshot

import (
	"archive/tar"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/diskmeta"
)

// A manifest of format 1, which microVMs and older runtimes write, lists what a sandbox has changed
// over its image. It is a tar in which a regular file's content is little-endian 64-bit numbers: its size, and
// then an Extent's three for each run of data. As in overlayfs, a character
// device 0:0 marks a deleted name, and an attribute an opaque directory.

// Extent says where a part of a file lies in the layers.
type Extent = diskmeta.Extent

// Listing visits what a sandbox has changed over its image, each directory before what is in it.
type Listing func(visit func(Entry)) error

// Entry is one name in a manifest. Size is the file's own.
type Entry struct {
	*tar.Header
	Path    string
	Extents []Extent
}

// Deleted reports whether the entry hides a name in the image.
func (e Entry) Deleted() bool {
	return e.Typeflag == tar.TypeChar && e.Devmajor == 0 && e.Devminor == 0
}

// Opaque reports whether a directory hides all that the image has below its name.
func (e Entry) Opaque() bool { return e.PAXRecords[xattrPrefix+"trusted.overlay.opaque"] == "y" }

const xattrPrefix = "SCHILY.xattr."

// ExtendedAttributes returns nil if there are none.
func (e Entry) ExtendedAttributes() (all map[string]string) {
	for key, value := range e.PAXRecords {
		if name, ok := strings.CutPrefix(key, xattrPrefix); ok {
			if all == nil {
				all = make(map[string]string)
			}
			all[name] = value
		}
	}
	return all
}

// decodeACLs undoes the base64 in which a sentry wrote them. A microVM's are as Linux has them, which is never base64.
func (e Entry) decodeACLs() {
	for _, key := range []string{xattrPrefix + "system.posix_acl_access", xattrPrefix + "system.posix_acl_default"} {
		if acl, err := base64.RawStdEncoding.DecodeString(e.PAXRecords[key]); err == nil && len(acl) > 0 {
			e.PAXRecords[key] = string(acl)
		}
	}
}

var fileTypes = map[byte]uint32{
	tar.TypeReg: unix.S_IFREG, tar.TypeDir: unix.S_IFDIR, tar.TypeSymlink: unix.S_IFLNK,
	tar.TypeFifo: unix.S_IFIFO, tar.TypeChar: unix.S_IFCHR, tar.TypeBlock: unix.S_IFBLK,
}

// FileMode returns the mode as stat gives it. A hard link has no type.
func (e Entry) FileMode() uint32 { return fileTypes[e.Typeflag] | uint32(e.Mode&0o7777) }

const (
	largestFile = 1 << 62
	layerSpace  = diskmeta.AddressSpace
	maxExtents  = 4 << 20
)

// ReadManifest checks an untrusted manifest, and visits its entries.
func ReadManifest(r io.Reader, visit func(Entry)) error {
	deleted := make(map[string]bool)
	for in := tar.NewReader(r); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return damaged("manifest", err)
		}
		entry := Entry{Header: header, Path: path.Join("/", header.Name)}
		switch header.Typeflag {
		case tar.TypeLink:
			if deleted[header.Linkname] { // All the marks share one inode.
				header.Typeflag, header.Linkname = tar.TypeChar, ""
			}
		case tar.TypeChar, tar.TypeBlock, tar.TypeDir, tar.TypeSymlink, tar.TypeFifo:
			if entry.Deleted() {
				deleted[header.Name] = true
			}
		case tar.TypeReg:
			if err := entry.readExtents(in); err != nil {
				return damaged("manifest", fmt.Errorf("%.200q: %w", entry.Path, err))
			}
		default:
			return damaged("manifest", fmt.Errorf("%.200q is of an unknown type", entry.Path))
		}
		entry.decodeACLs()
		visit(entry)
	}
}

func (e *Entry) readExtents(r io.Reader) error {
	const row = 3 * 8
	if e.Size%row != 8 || e.Size/row > maxExtents {
		return errors.New("its extents are cut off, or too many")
	}
	content, err := io.ReadAll(r) // It grows with what is really there.
	if err != nil {
		return err
	}
	number := func(at int) uint64 { return binary.LittleEndian.Uint64(content[at:]) }
	if number(0) > largestFile {
		return errors.New("its size is impossible")
	}
	e.Size = int64(number(0))
	for at, end := 8, uint64(0); at < len(content); at += row {
		x := Extent{Offset: number(at), Length: number(at + 8), Source: number(at + 16)}
		if (x.Offset|x.Length|x.Source)%pageSize != 0 || x.Length == 0 || x.Offset < end || x.Offset > largestFile || x.Length > layerSpace || x.Source > layerSpace-x.Length {
			return fmt.Errorf("its extent at %d is impossible", x.Offset)
		}
		e.Extents, end = append(e.Extents, x), x.Offset+x.Length
	}
	return nil
}
