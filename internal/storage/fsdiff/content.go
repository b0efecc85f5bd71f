package fsdiff

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sort"
	"sync"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
)

// run says where a part of a file lies. What no run covers is zeros.
type run struct {
	offset, length int64
	source         *Source
	at             int64
}

func (n *Node) addRun(r run) {
	r.length = min(r.length, n.Size-r.offset)
	if r.length > 0 && r.source != nil {
		n.runs = append(n.runs, r)
	}
}

// pieceAt returns the rest of the run, or of the hole, that has an offset.
func (n *Node) pieceAt(offset int64) run {
	i := sort.Search(len(n.runs), func(i int) bool { return n.runs[i].offset+n.runs[i].length > offset })
	if i == len(n.runs) {
		return run{offset: offset, length: n.Size - offset}
	}
	r := n.runs[i]
	if r.offset > offset {
		return run{offset: offset, length: r.offset - offset}
	}
	skipped := offset - r.offset
	return run{offset: offset, length: r.length - skipped, source: r.source, at: r.at + skipped}
}

func (r run) read(buffer []byte) error {
	clear(buffer)
	if r.source == nil {
		return nil
	}
	if _, err := r.source.ReadAt(buffer, r.at); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// sharesStart reports whether two runs begin with the same bytes of one source, or are both holes.
func (r run) sharesStart(other run) bool {
	if r.source == nil || other.source == nil {
		return r.source == other.source
	}
	return r.source.id == other.source.id && r.at == other.at
}

const readSize = 256 << 10

var buffers = sync.Pool{New: func() any { return new([2][readSize]byte) }}

// sameData compares two files' data. It reads neither the holes nor the pages that they share.
func sameData(ctx context.Context, a, b *Node) (bool, error) {
	if a.Size != b.Size {
		return false, nil
	}
	buffer := buffers.Get().(*[2][readSize]byte)
	defer buffers.Put(buffer)
	for offset := int64(0); offset < a.Size; {
		x := a.pieceAt(offset)
		y := b.pieceAt(offset)
		length := min(x.length, y.length)
		if x.sharesStart(y) {
			offset += length
			continue
		}
		if err := ctx.Err(); err != nil {
			return false, err
		}
		length = min(length, readSize)
		if err := x.read(buffer[0][:length]); err != nil {
			return false, err
		}
		if err := y.read(buffer[1][:length]); err != nil {
			return false, err
		}
		if !bytes.Equal(buffer[0][:length], buffer[1][:length]) {
			return false, nil
		}
		offset += length
	}
	return true, nil
}

// CopyTo writes a file's data, and leaves out its holes.
func (n *Node) CopyTo(w io.WriterAt) error {
	buffer := buffers.Get().(*[2][readSize]byte)
	defer buffers.Put(buffer)
	for offset := int64(0); offset < n.Size; {
		piece := n.pieceAt(offset)
		if piece.source != nil {
			piece.length = min(piece.length, readSize)
			data := buffer[0][:piece.length]
			if err := piece.read(data); err != nil {
				return err
			}
			if _, err := w.WriteAt(data, offset); err != nil {
				return err
			}
		}
		offset += piece.length
	}
	return nil
}

// MaxText is the size of the largest file that is treated as text.
const MaxText = 1 << 20

// text returns a file's content, and false if it is large, not UTF-8, or has a NUL. One that is missing is empty.
func (n *Node) text() (string, bool, error) {
	if n == nil {
		return "", true, nil
	}
	if n.Type() != unix.S_IFREG || n.Size > MaxText {
		return "", false, nil
	}
	data := make([]byte, n.Size)
	for _, r := range n.runs {
		if err := r.read(data[r.offset:][:r.length]); err != nil {
			return "", false, err
		}
	}
	return string(data), utf8.Valid(data) && bytes.IndexByte(data, 0) < 0, nil
}

// NewFile returns a regular file with the given data.
func NewFile(inode guest.Inode, data []byte) *Node {
	node := &Node{Inode: inode, inMemory: true}
	node.Size = int64(len(data))
	// Its id is no real file's. Such files are written, and never compared.
	node.addRun(run{length: node.Size, source: &Source{ReaderAt: bytes.NewReader(data)}})
	return node
}
