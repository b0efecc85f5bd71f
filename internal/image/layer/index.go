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

// nameBytes is what the entry counts towards maxAllNameBytes.
func (e *Entry) nameBytes() int { return len(e.Path) + len(e.Target) + len(e.xattrs) }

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
	// xattrs is hidden from gob. Another field in its description of this type would change the size of every index.
	xattrs xattrs
}

func (i *Inode) fileType() uint32 { return i.Mode & unix.S_IFMT }

func (i *Inode) is(fileType uint32) bool { return i.fileType() == fileType }

// indexHeader begins an index. The entries follow it, encoded with gob.
const indexHeader = "ramet layer index 1\n"

// Gob numbers types in the order in which a process first encodes them, and the first number is a byte shorter than
// the others. An image's bytes depend on the sizes of its indexes, so an entry must come first whatever else the server encodes.
func init() {
	_ = gob.NewEncoder(io.Discard).Encode(Entry{}) // Plain data always encodes.
}

// xattrsMark stands before an entry that has extended attributes, and is followed by their size in 32 bits and by the attributes.
// No message of gob begins with this byte. Release 0.1.0 therefore refuses such an index, and never makes an image of it without them.
const xattrsMark = 0x80

type indexWriter struct {
	out     *bufio.Writer
	encoder *gob.Encoder
	// hasXattrs is set once an entry with extended attributes has been added.
	hasXattrs bool
}

func newIndexWriter(w io.Writer) *indexWriter {
	out := bufio.NewWriter(w)
	_, _ = out.WriteString(indexHeader) // The writer keeps an error for the flush.
	return &indexWriter{out: out, encoder: gob.NewEncoder(out)}
}

func (w *indexWriter) add(e Entry) error {
	if e.xattrs != "" {
		w.hasXattrs = true
	}
	return writeEntry(w.out, w.encoder, e)
}

func (w *indexWriter) flush() error { return w.out.Flush() }

// readIndex returns the entries, and the size of their names. That size may be at most maxNames.
func readIndex(r io.Reader, maxNames int) (entries []Entry, nameBytes int, err error) {
	nameBytes, err = eachEntry(r, maxNames, func(e Entry) error {
		entries = append(entries, e)
		return nil
	})
	return entries, nameBytes, err
}

// eachEntry is readIndex for a caller that keeps no entry.
func eachEntry(r io.Reader, maxNames int, visit func(Entry) error) (nameBytes int, _ error) {
	in := bufio.NewReaderSize(r, 64<<10)
	header := make([]byte, len(indexHeader))
	_, err := io.ReadFull(in, header)
	if err != nil || string(header) != indexHeader {
		return 0, errors.New("a layer's index is of an unknown format")
	}
	decoder := gob.NewDecoder(in)
	for count := 0; count <= MaxEntries && nameBytes <= maxNames; count++ {
		entry, err := readEntry(in, decoder)
		if errors.Is(err, io.EOF) {
			return nameBytes, nil
		}
		if err != nil {
			return 0, fmt.Errorf("a layer's index is damaged: %w", err)
		}
		if err := visit(entry); err != nil {
			return 0, err
		}
		nameBytes += entry.nameBytes()
	}
	return 0, errTooManyFiles
}

// writeEntry takes an encoder that writes to out.
func writeEntry(out io.Writer, encoder *gob.Encoder, e Entry) error {
	if e.xattrs != "" {
		record := le.AppendUint32([]byte{xattrsMark}, uint32(len(e.xattrs)))
		if _, err := out.Write(append(record, e.xattrs...)); err != nil {
			return err
		}
	}
	return encoder.Encode(e)
}

// readEntry returns io.EOF only at the end of a whole index. The decoder reads from in, and takes no more than its messages.
func readEntry(in *bufio.Reader, decoder *gob.Decoder) (Entry, error) {
	var entry Entry
	next, err := in.Peek(1)
	if err != nil {
		return Entry{}, err
	}
	if next[0] != xattrsMark {
		err := decoder.Decode(&entry)
		return entry, err
	}
	errXattrs := errors.New("an entry's extended attributes are cut off or impossible")
	attributes, isWhole := readXattrs(in)
	if !isWhole || decoder.Decode(&entry) != nil {
		return Entry{}, errXattrs
	}
	entry.xattrs = attributes
	if !entry.canHaveXattrs() || !attributes.isValidFor(entry.Mode) {
		return Entry{}, errXattrs
	}
	return entry, nil
}

func readXattrs(in io.Reader) (_ xattrs, isWhole bool) {
	var start [5]byte
	if _, err := io.ReadFull(in, start[:]); err != nil {
		return "", false
	}
	size := le.Uint32(start[1:])
	if size > MaxXattrBytes {
		return "", false
	}
	encoded := make([]byte, size)
	_, err := io.ReadFull(in, encoded)
	return xattrs(encoded), err == nil
}

// canHaveXattrs is false for the root, whose inode must fit in an image's head. A sandbox's root is not the image's anyway.
func (e *Entry) canHaveXattrs() bool { return e.Kind == Create && e.Path != "/" }
