package fuse

import (
	"bytes"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/sync"
	"gvisor.dev/gvisor/pkg/usermem"
)

// LocalDisk gives room for the copies of mapped files.
type LocalDisk interface {
	// Context has root's rights, and none of a program's limits.
	Context() context.Context
	// NewFile returns an empty file with no name.
	NewFile() (*vfs.FileDescription, error)
}

// Disk must be set before anything is mounted.
var Disk LocalDisk

// localCopy is the whole of a file that is mapped. A fault holds the locks of its address space and cannot be saved,
// so it must never wait for a daemon. Therefore mmap copies the file, and maps the copy.
type localCopy struct {
	// mu is never held during a wait for the daemon.
	mu sync.Mutex
	// data is nil unless the copy has users.
	data *vfs.FileDescription
	// clean is what the daemon has, and is nil unless data has been mapped for writing. The two differ where programs have written.
	clean *vfs.FileDescription
	// users counts the open files that have mapped it, and writers those that have done so for writing.
	users, writers int
	// loaded is how much of the size has been read from the daemon. modified is the file's time when that began.
	size, loaded, modified int64
}

func (c *localCopy) addUser() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.data == nil {
		c.data, err = Disk.NewFile()
		c.size = 0
		c.loaded = 0
	}
	if err == nil {
		c.users++
	}
	return err
}

func (c *localCopy) dropUser() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.users--
	if c.users > 0 {
		return
	}
	for _, file := range c.filesLocked() {
		file.DecRef(Disk.Context())
	}
	c.data = nil
	c.clean = nil
}

func (c *localCopy) addWriter() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.clean == nil {
		clean, err := Disk.NewFile()
		if err != nil {
			return err
		}
		if err := vfs.CopyKeepingHoles(Disk.Context(), clean, c.data); err != nil {
			clean.DecRef(Disk.Context())
			return err
		}
		c.clean = clean
	}
	c.writers++
	return nil
}

func (c *localCopy) dropWriter() (wasLast bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writers--
	return c.writers == 0
}

func (c *localCopy) filesLocked() []*vfs.FileDescription {
	switch {
	case c.data == nil:
		return nil
	case c.clean == nil:
		return []*vfs.FileDescription{c.data}
	}
	return []*vfs.FileDescription{c.data, c.clean}
}

// beginLoading returns the range that must be read from the daemon, given the file's present attributes.
// It is all of a file that has changed, unless programs may have written to the copy.
func (c *localCopy) beginLoading(size, modified int64) (start, end int64, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.clean == nil && modified != c.modified {
		c.loaded = 0
	}
	c.modified = modified
	loaded := min(c.loaded, size)
	err = c.resizeLocked(size)
	c.loaded = loaded
	return loaded, size, err
}

func (c *localCopy) load(data []byte, offset int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.writeLocked(data, offset); err != nil {
		return err
	}
	c.loaded = offset + int64(len(data))
	return nil
}

// write, truncate and allocate repeat what the daemon has done. They do nothing unless the file is mapped.
func (c *localCopy) write(data []byte, offset int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.resizeLocked(max(c.size, offset+int64(len(data)))); err != nil {
		return err
	}
	return c.writeLocked(data, offset)
}

func (c *localCopy) truncate(size int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.resizeLocked(size)
}

func (c *localCopy) allocate(mode uint64, offset, length int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if mode&(linux.FALLOC_FL_PUNCH_HOLE|linux.FALLOC_FL_ZERO_RANGE) != 0 {
		if err := c.punchLocked(offset, length); err != nil {
			return err
		}
	}
	if mode&linux.FALLOC_FL_KEEP_SIZE != 0 {
		return nil
	}
	return c.resizeLocked(max(c.size, offset+length))
}

func (c *localCopy) resizeLocked(size int64) error {
	if size < 0 {
		return linuxerr.EFBIG
	}
	if c.data == nil || size == c.size {
		return nil
	}
	for _, file := range c.filesLocked() {
		if err := file.SetStat(Disk.Context(), vfs.SetStatOptions{Stat: linux.Statx{Mask: linux.STATX_SIZE, Size: uint64(size)}}); err != nil {
			return err
		}
	}
	if c.loaded == c.size || c.loaded > size {
		c.loaded = size
	}
	c.size = size
	return nil
}

func (c *localCopy) writeLocked(data []byte, offset int64) error {
	if c.data == nil || len(data) == 0 {
		return nil
	}
	if bytes.Count(data, []byte{0}) == len(data) {
		return c.punchLocked(offset, int64(len(data)))
	}
	for _, file := range c.filesLocked() {
		if err := file.WriteAllAt(Disk.Context(), data, offset); err != nil {
			return err
		}
	}
	return nil
}

func (c *localCopy) punchLocked(offset, length int64) error {
	for _, file := range c.filesLocked() {
		if err := file.Allocate(Disk.Context(), linux.FALLOC_FL_PUNCH_HOLE|linux.FALLOC_FL_KEEP_SIZE, uint64(offset), uint64(length)); err != nil {
			return err
		}
	}
	return nil
}

// overlay puts what programs have written to mappings into data that has come from the daemon.
func (c *localCopy) overlay(data []byte, offset int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.clean != nil && offset < c.loaded {
		readAt(c.data, data[:min(int64(len(data)), c.loaded-offset)], offset)
	}
}

func readAt(file *vfs.FileDescription, into []byte, offset int64) []byte {
	length, _ := file.PRead(Disk.Context(), usermem.BytesIOSequence(into), offset, vfs.ReadOptions{}) // A tmpfs fails only at the end.
	return into[:length]
}

// nextChanged returns the first run of pages at or after an offset that differ from the daemon's, or nothing.
func (c *localCopy) nextChanged(from int64, mostBytes int) (data []byte, offset int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.clean == nil {
		return nil, from
	}
	now := make([]byte, mostBytes)
	before := make([]byte, mostBytes)
	for {
		// A program that writes to a page fills its hole.
		offset, err := c.data.Seek(Disk.Context(), from, linux.SEEK_DATA)
		if err != nil {
			return nil, from
		}
		data := readAt(c.data, now, offset)
		if len(data) == 0 {
			return nil, from
		}
		clear(before)
		readAt(c.clean, before, offset)
		if start, end := firstChangedRun(data, before); start < end {
			return data[start:end], offset + int64(start)
		}
		from = offset + int64(len(data))
	}
}

func firstChangedRun(now, before []byte) (start, end int) {
	for end < len(now) {
		next := min(end+int(hostarch.PageSize), len(now))
		if bytes.Equal(now[end:next], before[end:next]) {
			if start < end {
				break
			}
			start = next
		}
		end = next
	}
	return start, end
}

func writeBackOf(handle uint64, data []byte, offset int64) *linux.FUSEWritePayloadIn {
	const fromCache = 1 // FUSE_WRITE_CACHE
	header := linux.FUSEWriteIn{Fh: handle, Offset: uint64(offset), Size: uint32(len(data)), WriteFlags: fromCache}
	return &linux.FUSEWritePayloadIn{Header: header, Payload: data}
}

// finishWriteBack takes the daemon's answer to the write of some changed data, and returns how much it has written.
func (c *localCopy) finishWriteBack(response *Response, data []byte, offset int64) (int, error) {
	if err := response.Error(); err != nil {
		return 0, err
	}
	var out linux.FUSEWriteOut
	if response.UnmarshalPayload(&out) != nil || out.Size == 0 || int(out.Size) > len(data) {
		return 0, linuxerr.EIO
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.clean != nil && offset < c.size {
		// If the disk has no room for this, the data is only written again.
		_ = c.clean.WriteAllAt(Disk.Context(), data[:min(int64(out.Size), c.size-offset)], offset)
	}
	return int(out.Size), nil
}
