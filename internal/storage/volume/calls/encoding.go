package calls

import (
	"encoding/binary"
	"errors"
	"io"
)

// Append encodes the request.
func (r *Request) Append(buffer []byte) []byte {
	return encode(buffer, &r.Arguments, []byte(r.Mount), []byte(r.Path), r.Data)
}

// Read decodes a request. Its data lies in buffer, until that is used again.
func (r *Request) Read(from io.Reader, buffer *[]byte) error {
	var mount, path []byte
	err := decode(from, buffer, &r.Arguments, &mount, &path, &r.Data)
	r.Mount = string(mount)
	r.Path = string(path)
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
	buffer = order.AppendUint32(buffer, 0)            // The length is set last.
	buffer, _ = binary.Append(buffer, order, numbers) // They have fixed sizes.
	for _, text := range texts {
		buffer = order.AppendUint32(buffer, uint32(len(text)))
		buffer = append(buffer, text...)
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
	}
	if length > cap(*buffer) {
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
		*text = rest[4:end]
		rest = rest[end:]
	}
	return nil
}
