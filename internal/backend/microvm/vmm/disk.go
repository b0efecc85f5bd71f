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
	d.frozen, d.live, d.liveReadOnly, d.changed = frozen, live, liveReadOnly, make(map[uint64]*[chunkPages]change)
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
	made, size := os.NewFile(uintptr(fd), "new disk"), int64(d.size.Load())
	defer made.Close()
	mkfs := exec.Command("/usr/sbin/mke2fs", "-q", "-F", "-t", "ext4", "-T", "default", "-b", strconv.Itoa(pages.Size), "-i", "8192", "-m", "0",
		"-O", "^resize_inode", "-J", fmt.Sprint("size=", min(max(size>>26, 4), 32)), "-E", "nodiscard,assume_storage_prezeroed=1", "/proc/self/fd/3")
	mkfs.ExtraFiles = []*os.File{made}
	if err := made.Truncate(size); err != nil {
		return err
	} else if output, err := mkfs.CombinedOutput(); err != nil {
		return fmt.Errorf("mke2fs: %w: %s", err, output)
	}
	for page, offset := make([]byte, pages.Size), int64(0); err == nil; offset += pages.Size {
		if offset, err = made.Seek(offset, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			return nil
		} else if _, err = made.ReadAt(page, offset); err == nil {
			err = d.write(page, offset)
		}
	}
	return err
}

func (d *disk) ReadAt(p []byte, offset int64) (done int, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for done < len(p) && err == nil {
		at := offset + int64(done)
		page := uint64(at) / pages.Size
		how, end := d.changeOf(page), page+1
		for int64(end)*pages.Size < offset+int64(len(p)) && d.changeOf(end) == how {
			end++
		}
		switch part := p[done:min(int64(len(p)), int64(end)*pages.Size-offset)]; how {
		case unchanged:
			_, err = d.frozen.ReadAt(part, at)
		case written:
			_, err = d.live.ReadAt(part, at)
		case discarded:
			clear(part)
		}
		done = int(min(int64(len(p)), int64(end)*pages.Size-offset))
	}
	return done, err
}

func (d *disk) check(offset, length int64) error {
	if (offset|length)%pages.Size != 0 {
		return unix.EINVAL
	} else if uint64(offset+length) > d.size.Load() {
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
	var changes pages.Map
	layerOf := map[change]int{written: len(d.frozen.Layers), discarded: pages.None}
	for _, index := range slices.Sorted(maps.Keys(d.changed)) {
		for i, chunk := 0, d.changed[index]; i < chunkPages; {
			first := i
			for i++; i < chunkPages && chunk[i] == chunk[first]; {
				i++
			}
			if chunk[first] != unchanged {
				changes.Add(pages.Run{Start: index*chunkPages + uint64(first), End: index*chunkPages + uint64(i), Layer: layerOf[chunk[first]]})
			}
		}
	}
	buffer := make([]byte, copySize)
	err := d.frozen.Freeze(d.liveReadOnly, changes, pages.MaxRuns, func(run pages.Run) error {
		for page := run.Start; page < run.End; {
			piece := changes.At(page)
			if page = min(piece.End, run.End); piece.Layer == pages.None {
				if err := copyPages(d.live, piece.Start, page, buffer, d.readKept); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err != nil {
		closeAll(next, nextReadOnly)
		return err
	}
	closeAll(d.live)
	d.live, d.liveReadOnly = next, nextReadOnly
	clear(d.changed)
	return nil
}

func (d *disk) readKept(p []byte, offset int64) error {
	_, err := d.frozen.ReadAt(p, offset)
	return err
}

const copySize = 256 << 10

func copyPages(to *os.File, start, end uint64, buffer []byte, read func(p []byte, offset int64) error) error {
	for at := int64(start) * pages.Size; at < int64(end)*pages.Size; at += int64(len(buffer)) {
		part := buffer[:min(int64(len(buffer)), int64(end)*pages.Size-at)]
		if err := read(part, at); err != nil {
			return err
		} else if _, err := to.WriteAt(part, at); err != nil {
			return err
		}
	}
	return nil
}
