package vmm

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/microvm/pages"
)

// disk is the guest's own: frozen layers, and a live file that takes what it writes.
type disk struct {
	// size is how much of the device the guest may write to.
	size atomic.Uint64

	mu                 sync.Mutex
	frozen             pages.Stack
	live, liveReadOnly *os.File
	// changed says what has become of each page since the last save.
	changed map[uint64]*[chunkPages]change
}

type change uint8

const (
	unchanged change = iota
	written
	discarded

	chunkPages = 512
)

func (d *disk) open(frozen pages.Stack, live, liveReadOnly *os.File, size uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.frozen = frozen
	d.live = live
	d.liveReadOnly = liveReadOnly
	d.changed = make(map[uint64]*[chunkPages]change)
	d.size.Store(size)
}

func (d *disk) changeOf(page uint64) change {
	if chunk := d.changed[page/chunkPages]; chunk != nil {
		return chunk[page%chunkPages]
	}
	return unchanged
}

func (d *disk) mark(offset, length int64, how change) {
	for page := uint64(offset) / pages.Size; page < uint64(offset+length)/pages.Size; page++ {
		if d.changed[page/chunkPages] == nil {
			d.changed[page/chunkPages] = new([chunkPages]change)
		}
		d.changed[page/chunkPages][page%chunkPages] = how
	}
}

// format makes an empty file system, in memory first, since mke2fs may not open the live file.
func (d *disk) format() error {
	fd, err := unix.MemfdCreate("new disk", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	made := os.NewFile(uintptr(fd), "new disk")
	defer made.Close()
	size := int64(d.size.Load())
	if err := made.Truncate(size); err != nil {
		return err
	}
	journalMiB := min(max(size>>26, 4), 32)
	mkfs := exec.Command("/usr/sbin/mke2fs", "-q", "-F", "-t", "ext4", "-T", "default", "-b", strconv.Itoa(pages.Size), "-i", "8192", "-m", "0",
		"-O", "^resize_inode", "-J", fmt.Sprint("size=", journalMiB), "-E", "nodiscard,assume_storage_prezeroed=1", "/proc/self/fd/3")
	mkfs.ExtraFiles = []*os.File{made}
	if output, err := mkfs.CombinedOutput(); err != nil {
		return fmt.Errorf("mke2fs: %w: %s", err, output)
	}
	return d.copyFrom(made)
}

// copyFrom writes the data of a sparse file to the disk.
func (d *disk) copyFrom(source *os.File) error {
	page := make([]byte, pages.Size)
	var next int64
	for {
		offset, err := source.Seek(next, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		}
		if err != nil {
			return err
		}
		if _, err := source.ReadAt(page, offset); err != nil {
			return err
		}
		if err := d.write(page, offset); err != nil {
			return err
		}
		next = offset + pages.Size
	}
}

func (d *disk) ReadAt(p []byte, offset int64) (done int, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for done < len(p) {
		at := offset + int64(done)
		how, length := d.changeFrom(at, len(p)-done)
		part := p[done:][:length]
		switch how {
		case unchanged:
			_, err = d.frozen.ReadAt(part, at)
		case written:
			_, err = d.live.ReadAt(part, at)
		case discarded:
			clear(part)
		}
		if err != nil {
			return done, err
		}
		done += length
	}
	return done, nil
}

// changeFrom returns what has become of the page at an offset, and for how many bytes that holds, up to a limit.
func (d *disk) changeFrom(offset int64, limit int) (how change, length int) {
	page := uint64(offset) / pages.Size
	how = d.changeOf(page)
	end := page + 1
	for int64(end)*pages.Size < offset+int64(limit) && d.changeOf(end) == how {
		end++
	}
	return how, int(min(int64(limit), int64(end)*pages.Size-offset))
}

func (d *disk) check(offset, length int64) error {
	if (offset|length)%pages.Size != 0 {
		return unix.EINVAL
	}
	if uint64(offset+length) > d.size.Load() {
		return unix.ENOSPC
	}
	return nil
}

func (d *disk) write(p []byte, offset int64) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.check(offset, int64(len(p))); err != nil {
		return err
	}
	n, err := d.live.WriteAt(p, offset)
	d.mark(offset, int64(n), written)
	return err
}

func (d *disk) discard(offset, length int64) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.check(offset, length); err != nil {
		return err
	}
	d.mark(offset, length, discarded)
	_ = unix.Fallocate(int(d.live.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length) // It only saves room.
	return nil
}

// freeze makes the live file a layer, and takes the next one over.
func (d *disk) freeze(next, nextReadOnly *os.File) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	changes := d.changes()
	buffer := make([]byte, copySize)
	// The live file has the written pages already, and lacks only those that it takes over from older layers.
	fill := func(run pages.Run) error {
		for page := run.Start; page < run.End; {
			piece := changes.At(page)
			page = min(piece.End, run.End)
			if piece.Layer != pages.None {
				continue
			}
			if err := copyPages(d.live, piece.Start, page, buffer, d.readKept); err != nil {
				return err
			}
		}
		return nil
	}
	if err := d.frozen.Freeze(d.liveReadOnly, changes, pages.MaxRuns, fill); err != nil {
		closeAll(next, nextReadOnly)
		return err
	}
	closeAll(d.live)
	d.live = next
	d.liveReadOnly = nextReadOnly
	clear(d.changed)
	return nil
}

// changes returns the pages that were written or discarded since the last save, as pages.Stack.Freeze takes them.
func (d *disk) changes() pages.Map {
	var changes pages.Map
	for _, index := range slices.Sorted(maps.Keys(d.changed)) {
		for i, how := range d.changed[index] {
			page := index*chunkPages + uint64(i)
			switch how {
			case written:
				changes.Add(pages.Run{Start: page, End: page + 1, Layer: len(d.frozen.Layers)})
			case discarded:
				changes.Add(pages.Run{Start: page, End: page + 1, Layer: pages.None})
			}
		}
	}
	return changes
}

func (d *disk) readKept(p []byte, offset int64) error {
	_, err := d.frozen.ReadAt(p, offset)
	return err
}

const copySize = 256 << 10

func copyPages(to *os.File, start, end uint64, buffer []byte, read func(p []byte, offset int64) error) error {
	endOffset := int64(end) * pages.Size
	for at := int64(start) * pages.Size; at < endOffset; at += int64(len(buffer)) {
		part := buffer[:min(int64(len(buffer)), endOffset-at)]
		if err := read(part, at); err != nil {
			return err
		}
		if _, err := to.WriteAt(part, at); err != nil {
			return err
		}
	}
	return nil
}
