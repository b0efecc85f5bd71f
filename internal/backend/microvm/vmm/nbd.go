package vmm

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// QEMU reaches its disks by the network block device protocol, so it holds no layer of them.

// deviceSize is that of every disk, so that a QEMU can be started before its disks are known.
const deviceSize = 16 << 40

type nbdRequest struct {
	Magic          uint32
	Flags, Command uint16
	Handle, Offset uint64
	Length         uint32
}

const (
	nbdRead, nbdWrite, nbdTrim, nbdZero           = 0, 1, 4, 6
	nbdHasFlags, nbdReadOnly, nbdTrims, nbdZeroes = 1, 2, 32, 64
	nbdRequestMagic, nbdReplyMagic                = 0x25609513, 0x67446698
	nbdMostData                                   = 32 << 20
)

// serveNBD answers until QEMU has gone, or breaks the protocol. writable may be nil.
func serveNBD(socket io.ReadWriter, readable io.ReaderAt, writable *disk) {
	order, flags := binary.BigEndian, uint32(nbdHasFlags|nbdTrims|nbdZeroes)
	if writable == nil {
		flags = nbdHasFlags | nbdReadOnly
	}
	const oldStyle, replyHeader = 0x00420281861253, 16 // That greeting has no options to parse.
	buffer := append(order.AppendUint32(order.AppendUint64(order.AppendUint64([]byte("NBDMAGIC"), oldStyle), deviceSize), flags), make([]byte, 124)...)
	for in := bufio.NewReader(socket); ; {
		var r nbdRequest
		if _, err := socket.Write(buffer); err != nil || binary.Read(in, order, &r) != nil || r.Magic != nbdRequestMagic || r.Offset > deviceSize {
			return
		}
		size, clears := replyHeader, r.Command == nbdTrim || r.Command == nbdZero
		if !clears {
			size += int(min(r.Length, nbdMostData))
		}
		if size > cap(buffer) || cap(buffer) > max(2*size, 2<<20) {
			buffer = make([]byte, size)
		}
		var err error
		switch data := buffer[replyHeader:size]; {
		case clears && writable != nil:
			err = writable.discard(int64(r.Offset), int64(r.Length))
		case r.Length > nbdMostData:
			return
		case r.Command == nbdRead:
			_, err = readable.ReadAt(data, int64(r.Offset))
		case r.Command == nbdWrite && writable != nil:
			if _, err := io.ReadFull(in, data); err != nil {
				return
			}
			err, size = writable.write(data, int64(r.Offset)), replyHeader
		default:
			return
		}
		errno := unix.Errno(0)
		if err != nil {
			if errno, size = unix.EIO, replyHeader; errors.Is(err, unix.ENOSPC) {
				errno = unix.ENOSPC
			}
		}
		buffer = order.AppendUint64(order.AppendUint32(order.AppendUint32(buffer[:0], nbdReplyMagic), uint32(errno)), r.Handle)[:size]
	}
}
