package layer

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sys/unix"
)

// Kind says what an entry does.
type Kind uint8

// The kinds. Indexes on the disk have these numbers.
const (
	Create Kind = iota
	// HardLink gives the file at Target another name.
	HardLink
	// Delete hides what the lower layers have at the path.
	Delete
	// Empty hides what the lower layers have in the directory at the path.
	Empty
)

// Entry is one record of an index. Its path is clean and absolute. The names of its fields are part of the stored format.
type Entry struct {
	Kind Kind
	Path string
	Inode
}

func (e *Entry) hasContent() bool { return e.Kind == Create && e.is(unix.S_IFREG) }

// Inode is a file without its names.
type Inode struct {
	// Mode has the type and the permissions, as in stat(2).
	Mode, UID, GID uint32
	ModifiedNS     int64
	Device         uint32
	Target         string
	// A regular file's content lies at Offset in the layer's data. Sum is its SHA-256, if that is known.
	Size, Offset int64
	Sum          []byte
}

func (i *Inode) fileType() uint32 { return i.Mode & unix.S_IFMT }

func (i *Inode) is(fileType uint32) bool { return i.fileType() == fileType }

// indexHeader begins an index. The entries follow it, encoded with gob.
const indexHeader = "ramet layer index 1\n"

type indexWriter struct {
	out     *bufio.Writer
	encoder *gob.Encoder
}

func newIndexWriter(w io.Writer) indexWriter {
	out := bufio.NewWriter(w)
	_, _ = out.WriteString(indexHeader) // The writer keeps an error for the flush.
	return indexWriter{out: out, encoder: gob.NewEncoder(out)}
}

func (w indexWriter) add(e Entry) error { return w.encoder.Encode(e) }

func (w indexWriter) flush() error { return w.out.Flush() }

// readIndex returns the entries, and the size of their names. That size may be at most maxNames.
func readIndex(r io.Reader, maxNames int) (entries []Entry, nameBytes int, _ error) {
	in := bufio.NewReader(r)
	header := make([]byte, len(indexHeader))
	_, err := io.ReadFull(in, header)
	if err != nil || string(header) != indexHeader {
		return nil, 0, errors.New("a layer's index is of an unknown format")
	}
	decoder := gob.NewDecoder(in)
	for len(entries) <= MaxEntries && nameBytes <= maxNames {
		var entry Entry
		err := decoder.Decode(&entry)
		if errors.Is(err, io.EOF) {
			return entries, nameBytes, nil
		}
		if err != nil {
			return nil, 0, fmt.Errorf("a layer's index is damaged: %w", err)
		}
		entries = append(entries, entry)
		nameBytes += len(entry.Path) + len(entry.Target)
	}
	return nil, 0, errTooManyFiles
}
