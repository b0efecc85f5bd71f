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

// These are the commands.
const (
	nbdRead  = 0
	nbdWrite = 1
	nbdTrim  = 4
	nbdZero  = 6
)

// These are the flags of a device.
const (
	nbdHasFlags = 1
	nbdReadOnly = 2
	nbdTrims    = 32
	nbdZeroes   = 64
)

const (
	// nbdOldStyleMagic begins the handshake that has no options to parse.
	nbdOldStyleMagic = 0x00420281861253
	nbdRequestMagic  = 0x25609513
	nbdReplyMagic    = 0x67446698
	nbdReplyHeader   = 16
	nbdMaxData       = 32 << 20
)

// serveNBD answers until QEMU has gone, or breaks the protocol. writable may be nil.
func serveNBD(socket io.ReadWriter, readable io.ReaderAt, writable *disk) {
	s := &nbdServer{in: bufio.NewReader(socket), readable: readable, writable: writable}
	if _, err := socket.Write(s.handshake()); err != nil {
		return
	}
	for {
		reply, err := s.answerNext()
		if err != nil {
			return
		}
		if _, err := socket.Write(reply); err != nil {
			return
		}
	}
}

type nbdServer struct {
	in       *bufio.Reader
	readable io.ReaderAt
	writable *disk
	// buffer has the reply's header, and after it the data of a read or a write.
	buffer []byte
}

var errNBDProtocol = errors.New("QEMU has broken the block protocol")

func (s *nbdServer) handshake() []byte {
	flags := uint32(nbdHasFlags | nbdTrims | nbdZeroes)
	if s.writable == nil {
		flags = nbdHasFlags | nbdReadOnly
	}
	const padding = 124
	message := []byte("NBDMAGIC")
	message = binary.BigEndian.AppendUint64(message, nbdOldStyleMagic)
	message = binary.BigEndian.AppendUint64(message, deviceSize)
	message = binary.BigEndian.AppendUint32(message, flags)
	return append(message, make([]byte, padding)...)
}

// answerNext carries out one request. A failure of the disk goes into the reply, and any other ends the connection.
func (s *nbdServer) answerNext() (reply []byte, err error) {
	var r nbdRequest
	if err := binary.Read(s.in, binary.BigEndian, &r); err != nil {
		return nil, err
	}
	if r.Magic != nbdRequestMagic || r.Offset > deviceSize {
		return nil, errNBDProtocol
	}
	offset := int64(r.Offset)
	switch {
	case (r.Command == nbdTrim || r.Command == nbdZero) && s.writable != nil:
		s.dataBuffer(0)
		return s.reply(r, 0, s.writable.discard(offset, int64(r.Length))), nil
	case r.Length > nbdMaxData:
		return nil, errNBDProtocol
	case r.Command == nbdRead:
		data := s.dataBuffer(int(r.Length))
		_, failure := s.readable.ReadAt(data, offset)
		return s.reply(r, len(data), failure), nil
	case r.Command == nbdWrite && s.writable != nil:
		data := s.dataBuffer(int(r.Length))
		if _, err := io.ReadFull(s.in, data); err != nil {
			return nil, err
		}
		return s.reply(r, 0, s.writable.write(data, offset)), nil
	}
	return nil, errNBDProtocol
}

// dataBuffer sizes the buffer for a request, and returns its part for the data. A large buffer is not kept for small requests.
func (s *nbdServer) dataBuffer(length int) []byte {
	size := nbdReplyHeader + length
	if size > len(s.buffer) || len(s.buffer) > max(2*size, 2<<20) {
		s.buffer = make([]byte, size)
	}
	return s.buffer[nbdReplyHeader:size]
}

// reply puts the header before the data that is in the buffer.
func (s *nbdServer) reply(r nbdRequest, dataLength int, failure error) []byte {
	var errno unix.Errno
	if failure != nil {
		dataLength = 0
		errno = unix.EIO
	}
	if errors.Is(failure, unix.ENOSPC) {
		errno = unix.ENOSPC
	}
	binary.BigEndian.PutUint32(s.buffer, nbdReplyMagic)
	binary.BigEndian.PutUint32(s.buffer[4:], uint32(errno))
	binary.BigEndian.PutUint64(s.buffer[8:], r.Handle)
	return s.buffer[:nbdReplyHeader+dataLength]
}
