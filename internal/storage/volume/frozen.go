package volume

import (
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/hostfile"
)

// frozen is a volume as it was at one moment, while guests go on changing it. The names and attributes are
// listed at once. Data is copied on write: what a change would destroy is first saved, unless it has been read.
//
// The folder's mu guards it. Its hooks take a nil receiver, and a failure in one fails the reader, never the writer.
type frozen struct {
	folder *folder
	// nodes has each directory before its contents.
	nodes []*node
	// byID has the directories, and the files whose data is still needed.
	byID  map[fileID]*node
	moved map[*node]bool
	// spool has the saved blocks and the links' targets.
	spool      *os.File
	spoolBytes int64
	keptOpen   int
	err        error
}

// node is one name. It shares its beginning with others, since a volume can have millions of long ones.
type node struct {
	parent *node
	base   string
	was    calls.Attributes
	// first is the node that has the data of a file with several names.
	first *node
	// movedTo is its present name, if it has been renamed itself.
	movedTo string
	// saved has the spool's offset of each saved block, by the block's own.
	saved map[int64]int64
	// file is set while it is being read, or is kept open after its removal.
	file *os.File
	// allSaved is set if saved has all its data.
	allSaved bool
}

const (
	savedBlock = 64 << 10
	// A large file that is removed is kept open instead of being copied, while descriptors last.
	largeFile   = 256 << 10
	maxKeptOpen = 256
)

var errNoRoomToFreeze = errdefs.New(errdefs.NoSpace, "the host's disk has no room for what is written to a volume during the backup; free some, and try again")

func (n *node) nameThen() string { return n.nameBelow(func(*node) bool { return false }) }

func (n *node) nameNow() string { return n.nameBelow(func(n *node) bool { return n.movedTo != "" }) }

func (n *node) nameBelow(isMoved func(*node) bool) string {
	var parts []string
	for ; n != nil; n = n.parent {
		if isMoved(n) {
			parts = append(parts, n.movedTo)
			break
		}
		parts = append(parts, n.base)
	}
	slices.Reverse(parts)
	return path.Join(parts...)
}

// freeze holds up the volume's writers for one walk of its names.
func (f *folder) freeze() (*frozen, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	root, err := f.stat("")
	if err != nil {
		return nil, err
	}
	spool, err := hostfile.Nameless(filepath.Dir(f.path))
	if err != nil {
		return nil, err
	}
	z := &frozen{folder: f, nodes: []*node{{was: root}}, byID: make(map[fileID]*node), moved: make(map[*node]bool), spool: spool}
	above := []*node{z.nodes[0]}
	err = f.walk("", func(name string, a calls.Attributes) (bool, error) {
		above = above[:strings.Count(name, "/")+1]
		n := &node{parent: above[len(above)-1], base: strings.Clone(path.Base(name)), was: a}
		above = append(above, n)
		return true, z.list(n, name)
	})
	if err != nil {
		return nil, errors.Join(err, spool.Close())
	}
	f.frozen = z
	return z, nil
}

func (z *frozen) list(n *node, name string) error {
	switch kindOf(n.was) {
	case unix.S_IFLNK:
		z.nodes = append(z.nodes, n)
		target, err := z.folder.readLink(name)
		if err != nil {
			return err
		}
		return z.save(n, 0, []byte(target))
	case unix.S_IFIFO:
		z.nodes = append(z.nodes, n)
	case unix.S_IFREG, unix.S_IFDIR:
		z.nodes = append(z.nodes, n)
		n.first = z.byID[n.was.FileID]
		if n.first == nil {
			z.byID[n.was.FileID] = n
		}
	}
	return nil
}

func (z *frozen) release() {
	z.folder.mu.Lock()
	defer z.folder.mu.Unlock()
	z.folder.frozen = nil
	for _, n := range z.nodes {
		_ = n.file.Close() // It was only read, and may be nil.
	}
	_ = z.spool.Close()
}

func (z *frozen) save(n *node, offset int64, data []byte) error {
	if _, err := z.spool.WriteAt(data, z.spoolBytes); err != nil {
		return err
	}
	if n.saved == nil {
		n.saved = make(map[int64]int64)
	}
	n.saved[offset] = z.spoolBytes
	z.spoolBytes += int64(len(data))
	return nil
}

// readBlock gives zeros for what the file has lost since.
func (n *node) readBlock(from *os.File, at, offset int64) ([]byte, error) {
	data := make([]byte, min(savedBlock, n.was.Size-offset))
	if _, err := from.ReadAt(data, at); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return data, nil
}

// eachDataBlock passes over a file's holes.
func eachDataBlock(file *os.File, from, to int64, visit func(offset int64) error) error {
	for from < to {
		start, err := file.Seek(from, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || start >= to {
			return nil
		}
		if err != nil {
			return err
		}
		start -= start % savedBlock
		if err := visit(start); err != nil {
			return err
		}
		from = start + savedBlock
	}
	return nil
}

func (z *frozen) forget(n *node) {
	if z.byID[n.was.FileID] == n {
		delete(z.byID, n.was.FileID)
	}
	delete(z.moved, n)
}

// readFile gives the present data first, and then the saved blocks, which replace whatever had changed in that.
func (z *frozen) readFile(n *node, to Sink) error {
	file, err := z.beginReading(n)
	if err != nil {
		return err
	}
	if file != nil {
		err = eachDataBlock(file, 0, n.was.Size, func(offset int64) error { return n.copyBlock(file, offset, offset, to) })
	}
	endErr := z.endReading(n)
	if err := errors.Join(err, endErr); err != nil {
		return err
	}
	for offset, at := range n.saved {
		if err := n.copyBlock(z.spool, at, offset, to); err != nil {
			return err
		}
	}
	n.saved = nil
	return nil
}

func (n *node) copyBlock(from *os.File, at, offset int64, to Sink) error {
	data, err := n.readBlock(from, at, offset)
	if err != nil {
		return err
	}
	return to.AddData(data, offset)
}

// beginReading returns nil for a file that is all saved.
func (z *frozen) beginReading(n *node) (_ *os.File, err error) {
	z.folder.mu.Lock()
	defer z.folder.mu.Unlock()
	if z.err != nil {
		return nil, z.err
	}
	if n.file == nil && !n.allSaved {
		n.file, _, err = z.folder.openAny(n.nameNow(), n.was.FileID)
	}
	return n.file, err
}

func (z *frozen) endReading(n *node) error {
	z.folder.mu.Lock()
	defer z.folder.mu.Unlock()
	z.forget(n)
	_ = n.file.Close() // It was only read, and may be nil.
	n.file = nil
	return z.err
}
