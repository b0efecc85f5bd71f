package contentstore

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sort"

	"golang.org/x/sys/unix"

	"ramet/internal/image/layerdata"
)

// References returns the distinct contents of a layer. A layer without a map has none.
func (s *Store) References(layer string) ([]layerdata.Reference, error) {
	references, err := readReferences(s.mapPath(layer))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return references, err
}

// Allocation knows which blocks of the content take disk space. Runs of zeros, and data that has not been fetched, take none.
type Allocation struct {
	extents []extent
	// before has, for each extent, how many blocks the earlier ones have.
	before []int64
}

// Allocation looks at the content as it is now.
func (s *Store) Allocation() (*Allocation, error) {
	a := new(Allocation)
	data, err := os.Open(filepath.Join(s.dir, layerdata.DataFile))
	if errors.Is(err, fs.ErrNotExist) {
		return a, nil
	}
	if err != nil {
		return nil, err
	}
	defer data.Close()
	var start, end, blocks int64
	for {
		start, err = data.Seek(end, unix.SEEK_DATA)
		if err == nil {
			end, err = data.Seek(start, unix.SEEK_HOLE)
		}
		if errors.Is(err, unix.ENXIO) { // No more data follows.
			return a, nil
		}
		if err != nil {
			return nil, err
		}
		found := extent{start: start / layerdata.BlockSize, end: layerdata.BlocksFor(end)}
		a.extents = append(a.extents, found)
		a.before = append(a.before, blocks)
		blocks += found.blocks()
	}
}

// BytesOf returns the disk space of one content.
func (a *Allocation) BytesOf(reference layerdata.Reference) int64 {
	e := extentOf(reference)
	return bytesOf(a.blocksBefore(e.end) - a.blocksBefore(e.start))
}

func (a *Allocation) blocksBefore(block int64) int64 {
	last := sort.Search(len(a.extents), func(i int) bool { return a.extents[i].start >= block }) - 1
	if last < 0 {
		return 0
	}
	return a.before[last] + min(block, a.extents[last].end) - a.extents[last].start
}

// Tidy frees the content that a crash has left without a map, and shrinks the ledger. It does nothing to a store that was closed in good order.
func (s *Store) Tidy() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, dirErr := os.Stat(s.dir)
	_, segmentsErr := os.Stat(filepath.Join(s.dir, segmentsFile))
	if dirErr != nil || segmentsErr == nil || s.writers > 0 {
		return nil
	}
	return errors.Join(s.checkFreeingLocked(), s.closeLocked())
}
