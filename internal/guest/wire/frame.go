// Package wire is the channel between the host and a guest's agent: many
// flow-controlled streams of messages over one pair of pipes.
//
// The pipes outlive the server, and are copied into snapshots with whatever
// they hold. So each connection has an epoch, which the host picks and every
// frame carries, and a new host first finds the edge of a frame again.
//
// A frame is a header, in little-endian order, and a payload:
//
//	magic:1 kind:1 tag:2 epoch:8 stream:4 length:4 crc32c:4
package wire

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
)

// Version is exchanged in the hello frames.
const Version = 1

const (
	// MaxMessage is the largest payload.
	MaxMessage = 256 << 10
	// Chunk is the payload that bulk data is cut into, so that streams take turns.
	Chunk = 64 << 10

	magic      = 0xA7
	headerSize = 24
)

type kind uint8

const (
	kindHello   kind = iota + 1 // tag: Version
	kindOpen                    // tag: the method; payload: the request
	kindMessage                 // tag: the application's
	kindCredit                  // payload: 4 bytes, how much more the peer may send
	kindClose                   // payload: nothing, or an errdefs.Error in JSON
	kindPing
	kindPong
)

// Tag tells an application's methods and messages apart.
type Tag uint16

type frame struct {
	kind    kind
	tag     Tag
	epoch   uint64
	stream  uint32
	payload []byte
}

// ErrProtocol marks bytes that no honest peer sends.
var ErrProtocol = errors.New("the channel's protocol was broken")

var errChecksum = fmt.Errorf("%w: wrong checksum", ErrProtocol)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (f frame) appendTo(buf []byte) []byte {
	start := len(buf)
	buf = append(buf, magic, byte(f.kind))
	buf = binary.LittleEndian.AppendUint16(buf, uint16(f.tag))
	buf = binary.LittleEndian.AppendUint64(buf, f.epoch)
	buf = binary.LittleEndian.AppendUint32(buf, f.stream)
	buf = binary.LittleEndian.AppendUint32(buf, uint32(len(f.payload)))
	buf = binary.LittleEndian.AppendUint32(buf, checksum(buf[start:], f.payload))
	return append(buf, f.payload...)
}

func checksum(header, payload []byte) uint32 {
	return crc32.Update(crc32.Checksum(header, castagnoli), castagnoli, payload)
}

func readFrame(r *bufio.Reader) (frame, error) {
	// Checked before the rest arrives, so that a few stray bytes cannot hang the reader.
	first, err := r.Peek(1)
	if err != nil {
		return frame{}, err
	}
	if first[0] != magic {
		return frame{}, fmt.Errorf("%w: not a frame", ErrProtocol)
	}
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return frame{}, err
	}
	length := binary.LittleEndian.Uint32(header[16:])
	if length > MaxMessage {
		return frame{}, fmt.Errorf("%w: a frame of %d bytes", ErrProtocol, length)
	}
	f := frame{
		kind:    kind(header[1]),
		tag:     Tag(binary.LittleEndian.Uint16(header[2:])),
		epoch:   binary.LittleEndian.Uint64(header[4:]),
		stream:  binary.LittleEndian.Uint32(header[12:]),
		payload: make([]byte, length),
	}
	if _, err := io.ReadFull(r, f.payload); err != nil {
		return frame{}, err
	}
	if binary.LittleEndian.Uint32(header[20:]) != checksum(header[:20], f.payload) {
		return frame{}, errChecksum
	}
	return f, nil
}
