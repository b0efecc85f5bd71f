// Package layer turns an image's layers into a root file system without copying them.
//
// A layer is unpacked once, into its files' data and an index. An image is then
// only the directories and inodes of its merged layers, as EROFS, whose block
// numbers go on into the layers' data as if those followed it.
package layer

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sys/unix"
)

// Limits on one image.
const (
	MaxLayers       = 127
	MaxEntries      = 2 << 20
	MaxPathBytes    = 4095
	maxNameBytes    = 255
	maxAllNameBytes = 256 << 20
)

// BlockSize is what a file's data is aligned to, so that it can be mapped.
const BlockSize = 4096

func wholeBlocks(bytes int64) int64 { return (bytes + BlockSize - 1) &^ (BlockSize - 1) }

// Kind says what an entry does.
type Kind uint8

// The kinds.
const (
	Create Kind = iota
	// HardLink gives the file at Target another name.
	HardLink
	// Delete hides what the layers below have at the path, and Empty what they have in it.
	Delete
	Empty
)

// Entry is one line of an index. Its path is clean and absolute.
type Entry struct {
	Kind Kind
	Path string
	Inode
}

// Inode is a file without its names.
type Inode struct {
	// Mode has the type and the permissions, as in stat(2).
	Mode, UID, GID uint32
	ModifiedNS     int64
	Device         uint32
	Target         string
	// A regular file's data lies at Offset in the layer's, and has the SHA-256 Sum if that is known.
	Size, Offset int64
	Sum          []byte
}

func (i *Inode) is(fileType uint32) bool { return i.Mode&unix.S_IFMT == fileType }

// indexHeader begins an index. Entries follow it, as gob.
const indexHeader = "ramet layer index 1\n"

type indexWriter struct {
	out     *bufio.Writer
	encoder *gob.Encoder
}

func newIndexWriter(w io.Writer) indexWriter {
	out := bufio.NewWriter(w)
	_, _ = out.WriteString(indexHeader) // An error is kept for the flush.
	return indexWriter{out, gob.NewEncoder(out)}
}

func readIndex(r io.Reader, nameBytes *int) (entries []Entry, err error) {
	in := bufio.NewReader(r)
	if header, _ := in.Peek(len(indexHeader)); string(header) != indexHeader {
		return nil, errors.New("a layer's index is of an unknown format")
	}
	_, _ = in.Discard(len(indexHeader))
	for decoder := gob.NewDecoder(in); len(entries) <= MaxEntries && *nameBytes <= maxAllNameBytes; {
		var entry Entry
		if err := decoder.Decode(&entry); errors.Is(err, io.EOF) {
			return entries, nil
		} else if err != nil {
			return nil, fmt.Errorf("a layer's index is damaged: %w", err)
		}
		entries, *nameBytes = append(entries, entry), *nameBytes+len(entry.Path)+len(entry.Target)
	}
	return nil, errTooManyFiles
}
