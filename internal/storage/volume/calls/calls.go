// Package calls is what a guest's kernel asks of a volume, over a stream socket, one call at a time.
//
// A call names its file by path, and needs no earlier call. So a guest goes on with a new
// server, or as a copy of itself, whatever has become of the volume meanwhile.
// A running sandbox outlives its server, so numbers and layouts never change; new work gets a new Op.
package calls

import (
	"encoding/binary"
	"errors"
	"io"
)

// Op is a kind of call.
type Op uint32

// The calls. Each answers with the attributes of its file, if it has one.
const (
	Stat     Op = iota + 1
	Open        // Keeps the file, even if it is removed, until Close or the machine's end.
	Close       // It has no reply.
	Read        // Offset, Length -> data
	Write       // Offset, data
	Append      // data -> Offset, where it was put
	Sync        //
	Change      // Changes, and the fields that it names
	List        // Offset, a position as getdents64 gives it -> data, as that writes it
	Create      // Mode, UID, GID, and for a symbolic link its target as data
	Link        // The new path as data.
	Rename      // The new path as data. Mode has the flags of renameat2.
	Remove      // Mode says whether it is a directory.
	ReadLink    // -> data
	Space       // -> Size is the volume's, and Offset what is free
	Grow        // Length, the least size
)

// Repeatable reports whether making a call twice is as good as once.
func (op Op) Repeatable() bool {
	return op != Append && op != Create && op != Link && op != Rename && op != Remove
}

// What a Change sets.
const (
	SetMode = 1 << iota
	SetUID
	SetGID
	SetLength
	SetAccessed
	SetModified
)

// Limits on a message.
const (
	MaxData = 256 << 10
	MaxPath = 4000
)

// FileID tells a file from a later one of the same name. Its zero value matches any.
type FileID struct {
	Inode uint64
	Born  int64
}

// Arguments are the numbers of a request. Times are nanoseconds since 1970.
type Arguments struct {
	Op                      Op
	Changes, Mode, UID, GID uint32
	File                    FileID
	Offset, Length          int64
	Accessed, Modified      int64
}

// Request is one call. Its Path is from the volume's root, and empty for that itself.
type Request struct {
	Arguments
	Mount, Path string
	Data        []byte
}

// Attributes describe a file.
type Attributes struct {
	FileID
	Mode, UID, GID, Links       uint32
	Size, Blocks                int64
	Accessed, Modified, Changed int64
}

// Results are the numbers of a reply.
type Results struct {
	Errno uint32
	// Layout changes whenever a directory is removed, renamed or given other permissions. It is zero if that cannot be known.
	Layout int64
	Offset int64
	Attributes
}

// Reply answers a request.
type Reply struct {
	Results
	Data []byte
}

// Append encodes the request.
func (r *Request) Append(buffer []byte) []byte {
	return encode(buffer, &r.Arguments, []byte(r.Mount), []byte(r.Path), r.Data)
}

// Read decodes a request. Its data lies in buffer, until that is used again.
func (r *Request) Read(from io.Reader, buffer *[]byte) error {
	var mount, path []byte
	err := decode(from, buffer, &r.Arguments, &mount, &path, &r.Data)
	r.Mount, r.Path = string(mount), string(path)
	return err
}

// Append encodes the reply.
func (r *Reply) Append(buffer []byte) []byte { return encode(buffer, &r.Results, r.Data) }

// Read decodes a reply, whose data lies in buffer.
func (r *Reply) Read(from io.Reader, buffer *[]byte) error {
	return decode(from, buffer, &r.Results, &r.Data)
}

// A message is its length, its numbers, and each of its texts after that one's length. All are little-endian.
var order = binary.LittleEndian

func encode(buffer []byte, numbers any, texts ...[]byte) []byte {
	start := len(buffer)
	buffer, _ = binary.Append(append(buffer, 0, 0, 0, 0), order, numbers) // They have fixed sizes.
	for _, text := range texts {
		buffer = append(order.AppendUint32(buffer, uint32(len(text))), text...)
	}
	order.PutUint32(buffer[start:], uint32(len(buffer)-start-4))
	return buffer
}

// ErrMalformed marks bytes that no honest peer sends.
var ErrMalformed = errors.New("a malformed call to a volume")

func decode(from io.Reader, buffer *[]byte, numbers any, texts ...*[]byte) error {
	var header [4]byte
	if _, err := io.ReadFull(from, header[:]); err != nil {
		return err
	}
	length := int(order.Uint32(header[:]))
	if length > MaxData+2*MaxPath {
		return ErrMalformed
	} else if length > cap(*buffer) {
		*buffer = make([]byte, length)
	}
	rest := (*buffer)[:length]
	if _, err := io.ReadFull(from, rest); err != nil {
		return err
	}
	used, err := binary.Decode(rest, order, numbers)
	if err != nil {
		return ErrMalformed
	}
	rest = rest[used:]
	for _, text := range texts {
		if len(rest) < 4 || int(order.Uint32(rest)) > len(rest)-4 {
			return ErrMalformed
		}
		end := 4 + int(order.Uint32(rest))
		*text, rest = rest[4:end], rest[end:]
	}
	return nil
}
