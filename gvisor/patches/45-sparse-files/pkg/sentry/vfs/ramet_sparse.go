package vfs

import (
	"bytes"
	"io"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/usermem"
)

// SeekWithoutHoles returns the offset that SEEK_DATA or SEEK_HOLE finds in a file whose holes are not known.
func SeekWithoutHoles(offset int64, whence int32, size int64) (int64, error) {
	if offset < 0 || offset >= size {
		return 0, linuxerr.ENXIO
	}
	if whence == linux.SEEK_HOLE {
		return size, nil
	}
	return offset, nil
}

var zeroChunk [copyRegularFileDataBufSize]byte

// CopyKeepingHoles copies a regular file's data to an empty one. It also leaves out runs of zeros, since an image has those for its holes.
func CopyKeepingHoles(ctx context.Context, to, from *FileDescription) error {
	buffer := copyRegularFileDataBufPool.Get().(*[copyRegularFileDataBufSize]byte)
	defer copyRegularFileDataBufPool.Put(buffer)
	for offset := int64(0); ; {
		length, err := from.PRead(ctx, usermem.BytesIOSequence(buffer[:]), offset, ReadOptions{})
		if err != nil && err != io.EOF {
			return err
		}
		if length == 0 {
			return nil
		}
		if bytes.Equal(buffer[:length], zeroChunk[:]) {
			offset, err = skipHole(ctx, to, from, offset+length)
		} else {
			err = to.WriteAllAt(ctx, buffer[:length], offset)
			offset += length
		}
		if err != nil {
			return err
		}
	}
}

// skipHole makes a copy as long as the offset of the original's next data, and returns that.
func skipHole(ctx context.Context, to, from *FileDescription, offset int64) (int64, error) {
	next, err := from.Seek(ctx, offset, linux.SEEK_DATA)
	if linuxerr.Equals(linuxerr.ENXIO, err) {
		next, err = from.Seek(ctx, 0, linux.SEEK_END)
	}
	if err == nil {
		offset = max(offset, next)
	}
	return offset, to.SetStat(ctx, SetStatOptions{Stat: linux.Statx{Mask: linux.STATX_SIZE, Size: uint64(offset)}})
}

// WriteAllAt goes on after a short write.
func (fd *FileDescription) WriteAllAt(ctx context.Context, data []byte, offset int64) error {
	for len(data) > 0 {
		written, err := fd.PWrite(ctx, usermem.BytesIOSequence(data), offset, WriteOptions{})
		if err != nil {
			return err
		}
		if written == 0 {
			return linuxerr.ENOSPC
		}
		data = data[written:]
		offset += written
	}
	return nil
}
