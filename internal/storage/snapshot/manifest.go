package snapshot

import (
	"archive/tar"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path"

	"ramet/internal/storage/diskmeta"
)

// A manifest of format 1, which microVMs and older runtimes write, lists what a sandbox has changed
// over its image. It is a tar in which a regular file's content is little-endian 64-bit numbers: its size, and
// then an Extent's three for each run of data. As in overlayfs, a character
// device 0:0 marks a deleted name, and an attribute an opaque directory.

// decodeACLs undoes the base64 in which a sentry wrote them. A microVM's are as Linux has them, which is never base64.
func (e Entry) decodeACLs() {
	for _, key := range []string{xattrPrefix + "system.posix_acl_access", xattrPrefix + "system.posix_acl_default"} {
		if acl, err := base64.RawStdEncoding.DecodeString(e.PAXRecords[key]); err == nil && len(acl) > 0 {
			e.PAXRecords[key] = string(acl)
		}
	}
}

const (
	largestFile = 1 << 62
	layerSpace  = diskmeta.AddressSpace
	maxExtents  = 4 << 20
)

// ReadManifest checks an untrusted manifest, and visits its entries.
func ReadManifest(r io.Reader, visit func(Entry)) error {
	in := tar.NewReader(r)
	whiteouts := make(map[string]bool)
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return damaged("manifest", err)
		}
		entry := Entry{Header: header, Path: path.Join("/", header.Name)}
		switch header.Typeflag {
		case tar.TypeLink:
			if whiteouts[header.Linkname] { // All whiteouts share one inode, so all but the first are links.
				header.Typeflag = tar.TypeChar
				header.Linkname = ""
			}
		case tar.TypeChar, tar.TypeBlock, tar.TypeDir, tar.TypeSymlink, tar.TypeFifo:
			if entry.Deleted() {
				whiteouts[header.Name] = true
			}
		case tar.TypeReg:
			if err := entry.readExtents(in); err != nil {
				return DamagedAt(entry.Path, err)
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
	var end uint64
	for at := 8; at < len(content); at += row {
		x := Extent{Offset: number(at), Length: number(at + 8), Source: number(at + 16)}
		if !isPossible(x) || x.Offset < end {
			return fmt.Errorf("its extent at %d is impossible", x.Offset)
		}
		e.Extents = append(e.Extents, x)
		end = x.Offset + x.Length
	}
	return nil
}

// isPossible reports whether an extent is of whole pages, and lies within a file and within the layers.
func isPossible(x Extent) bool {
	isAligned := (x.Offset|x.Length|x.Source)%pageSize == 0
	return isAligned && x.Length > 0 && x.Offset <= largestFile && x.Length <= layerSpace && x.Source <= layerSpace-x.Length
}
