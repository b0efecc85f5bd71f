package contentstore

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"ramet/internal/image/layerdata"
	"ramet/internal/sys/hostfile"
)

// ledger knows where each content lies, and which addresses are free. A free block is a hole, and its state is Absent.
type ledger struct {
	dir      string
	data     *os.File
	states   layerdata.States
	table    *table
	segments segments
	// isInDoubt is set once the ledger may count more than the maps name. It is then not kept.
	isInDoubt bool
	// damaged has the layers whose maps could not be counted. They may name any block, so none is freed while there are some.
	damaged []string
}

var errDataLost = errors.New("the content of the project's images has been removed or cut off on the server's disk; remove those images")

// mapLister visits what each of a project's maps names, and returns the layers whose maps are damaged.
type mapLister func(visit func([]layerdata.Reference) error) (damaged []string, _ error)

func openLedger(dir string, eachMap mapLister) (*ledger, error) {
	l := &ledger{dir: dir}
	if err := l.open(eachMap); err != nil {
		l.closeFiles()
		return nil, err
	}
	return l, nil
}

func (l *ledger) open(eachMap mapLister) (err error) {
	l.data, err = os.OpenFile(filepath.Join(l.dir, layerdata.DataFile), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	l.states.File, err = os.OpenFile(filepath.Join(l.dir, layerdata.StatesFile), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	encoded, err := os.ReadFile(filepath.Join(l.dir, segmentsFile))
	if errors.Is(err, os.ErrNotExist) {
		return l.rebuild(eachMap)
	}
	if err != nil {
		return err
	}
	// From here on, a crash leaves a ledger that is not trusted.
	if err := os.Remove(filepath.Join(l.dir, segmentsFile)); err != nil {
		return err
	}
	if err := hostfile.Sync(l.dir); err != nil {
		return err
	}
	l.table, err = openTable(l.dir)
	if err != nil {
		return l.rebuild(eachMap)
	}
	l.segments = make(segments, len(encoded)/2)
	_, err = binary.Decode(encoded, le, l.segments)
	return err
}

// rebuild counts what the maps name, and frees all other blocks.
func (l *ledger) rebuild(eachMap mapLister) (err error) {
	_ = os.Remove(filepath.Join(l.dir, tableFile)) // On a full disk, this makes room for the new one.
	l.table, err = newTable(l.dir, minSlots)
	if err != nil {
		return err
	}
	l.damaged, err = eachMap(func(references []layerdata.Reference) error {
		for _, reference := range references {
			if err := l.count(reference); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	unused := l.unusedExtents()
	if err := l.checkDataReaches(unused[len(unused)-1].start); err != nil {
		return err
	}
	if len(l.damaged) > 0 {
		return l.holdAll()
	}
	return l.erase(unused)
}

// holdAll leaves only the addresses beyond the end of the data for new content.
func (l *ledger) holdAll() error {
	l.isInDoubt = true
	info, err := l.data.Stat()
	if err != nil {
		return err
	}
	segmentCount := (layerdata.BlocksFor(info.Size()) + segmentBlocks - 1) / segmentBlocks
	l.segments = slices.Repeat(segments{segmentBlocks}, int(segmentCount))
	return l.erase([]extent{{start: l.segments.blocks(), end: maxSegments * segmentBlocks}})
}

// checkDataReaches finds a file of data that has been removed or cut off. If it grew again, its layers would read zeros.
func (l *ledger) checkDataReaches(end int64) error {
	info, err := l.data.Stat()
	if err != nil {
		return err
	}
	if info.Size() < bytesOf(end) {
		return errDataLost
	}
	return nil
}

func (l *ledger) count(reference layerdata.Reference) error {
	known, isKnown := l.use(reference.Sum)
	if isKnown && known != reference {
		return fmt.Errorf("two maps put the content %x in different places: %w", reference.Sum, layerdata.ErrDamagedMap)
	}
	if isKnown {
		return nil
	}
	l.segments.hold(extentOf(reference))
	return l.table.insert(reference)
}

func extentOf(reference layerdata.Reference) extent {
	return extent{start: int64(reference.Block), end: int64(reference.Block) + int64(reference.Blocks)}
}

func (l *ledger) unusedExtents() []extent {
	var used []extent
	l.table.each(func(s slot) { used = append(used, extentOf(s.reference())) })
	var unused []extent
	var end int64
	for _, e := range joined(used) {
		unused = append(unused, extent{start: end, end: e.start})
		end = e.end
	}
	return append(unused, extent{start: end, end: maxSegments * segmentBlocks})
}

// joined sorts extents, and joins those that touch.
func joined(extents []extent) []extent {
	slices.SortFunc(extents, func(a, b extent) int { return cmp.Compare(a.start, b.start) })
	var all []extent
	for _, e := range extents {
		if last := len(all) - 1; last >= 0 && all[last].end == e.start {
			all[last].end = e.end
			continue
		}
		all = append(all, e)
	}
	return all
}

// use adds a user to a content, if there is one with that hash.
func (l *ledger) use(sum [32]byte) (_ layerdata.Reference, isKnown bool) {
	s := l.table.slot(l.table.find(sum))
	if s.isFree() {
		return layerdata.Reference{}, false
	}
	s.setUsers(s.users() + 1)
	return s.reference(), true
}

// widen gives an extent room for some blocks, at its own place if it can. The caller holds the extent's blocks.
func (l *ledger) widen(e extent, blocks int64) (extent, error) {
	widened, isExtended := l.segments.extend(e, blocks)
	if !isExtended {
		var err error
		widened, err = l.segments.reserve(blocks)
		if err != nil {
			return e, err
		}
		l.segments.release(e)
	}
	// With room for their states, the blocks can be marked as failed on a full disk.
	_ = unix.Fallocate(int(l.states.File.Fd()), 0, widened.start, widened.blocks())
	// A sentry maps the file as it finds it, so the file must span all that any map names.
	return widened, l.data.Truncate(l.segments.blocks() * layerdata.BlockSize)
}

// release takes a user from each content, and frees those that have none left.
func (l *ledger) release(references []layerdata.Reference) error {
	var unused []extent
	for _, reference := range references {
		index := l.table.find(reference.Sum)
		s := l.table.slot(index)
		if s.users() > 1 {
			s.setUsers(s.users() - 1)
			continue
		}
		if s.isFree() {
			l.isInDoubt = true
			continue
		}
		l.table.remove(index)
		unused = append(unused, extentOf(reference))
	}
	return l.free(joined(unused))
}

// free gives up blocks that may have been written to.
func (l *ledger) free(extents []extent) error {
	if len(extents) == 0 || len(l.damaged) > 0 {
		return nil
	}
	if err := l.erase(extents); err != nil {
		l.isInDoubt = true
		return err
	}
	for _, e := range extents {
		l.segments.release(e)
	}
	return nil
}

// erase clears the states first, so that no power cut leaves a hole that is marked as present.
func (l *ledger) erase(extents []extent) error {
	for _, e := range extents {
		if err := punch(l.states.File, e.start, e.end); err != nil {
			return err
		}
	}
	if err := l.states.File.Sync(); err != nil {
		return err
	}
	for _, e := range extents {
		if err := punch(l.data, e.start*layerdata.BlockSize, e.end*layerdata.BlockSize); err != nil {
			return err
		}
	}
	// A lazy layer takes a hole for its zeros, so the old data must not come back.
	return l.data.Sync()
}

func punch(file *os.File, start, end int64) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	end = min(end, layerdata.BlocksFor(info.Size())*layerdata.BlockSize)
	if start >= end {
		return nil
	}
	err = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, start, end-start)
	return os.NewSyscallError("fallocate", err)
}

// close leaves the file of segments as the sign that the table can be trusted.
func (l *ledger) close() error {
	defer l.closeFiles()
	if l.isInDoubt {
		return nil
	}
	l.segments.trim()
	if err := l.states.File.Truncate(l.segments.blocks()); err != nil {
		return err
	}
	if err := l.data.Truncate(l.segments.blocks() * layerdata.BlockSize); err != nil {
		return err
	}
	// A draft's blocks were freed without a sync, and the next writer takes them for a hole.
	if err := l.data.Sync(); err != nil {
		return err
	}
	if err := l.table.shrink(); err != nil {
		return err
	}
	if l.table.isInMemory {
		return nil
	}
	if err := l.table.sync(); err != nil {
		return err
	}
	if err := hostfile.Sync(l.dir); err != nil { // The table may have been replaced.
		return err
	}
	encoded, _ := binary.Append(nil, le, l.segments) // Numbers always encode.
	return hostfile.ReplaceVia(filepath.Join(l.dir, draftPrefix), filepath.Join(l.dir, segmentsFile), encoded)
}

func (l *ledger) closeFiles() {
	if l.table != nil {
		l.table.unmap()
	}
	_ = l.data.Close() // Each writer has synced what it has written.
	_ = l.states.File.Close()
}
