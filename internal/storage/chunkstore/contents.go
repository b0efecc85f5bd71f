package chunkstore

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
)

// Contents lists some stored files, such as those of one snapshot, with their chunks.
type Contents []File

// File is one stored file.
type File struct {
	Name   string
	Chunks []*Chunk
}

// Hash is the same for files that have the same data and were stored under the same key.
func (f File) Hash(keyID string) [32]byte { return sha256.Sum256(f.appendChunks([]byte(keyID))) }

// Objects returns the size of each object that the files need, by the object's name.
func (c Contents) Objects(keyID string) map[string]int64 {
	objects := make(map[string]int64)
	for _, file := range c {
		for _, chunk := range file.Chunks {
			objects[ObjectName(keyID, chunk.ID)] = chunk.Bytes
		}
	}
	return objects
}

// StoredBytes returns the size of the objects that the files need, each counted once.
func (c Contents) StoredBytes() int64 {
	var total int64
	seen := make(map[ID]bool)
	for _, file := range c {
		for _, chunk := range file.Chunks {
			if !seen[chunk.ID] {
				seen[chunk.ID] = true
				total += chunk.Bytes
			}
		}
	}
	return total
}

// contentsVersion is the first byte of the encoded form. All numbers after it are unsigned varints.
const contentsVersion = 1

// Encode returns the form in which the database keeps the list.
func (c Contents) Encode() []byte {
	encoded := []byte{contentsVersion}
	for _, file := range c {
		encoded = binary.AppendUvarint(encoded, uint64(len(file.Name)))
		encoded = append(encoded, file.Name...)
		encoded = file.appendChunks(encoded)
	}
	return encoded
}

func (f File) appendChunks(encoded []byte) []byte {
	encoded = binary.AppendUvarint(encoded, uint64(len(f.Chunks)))
	for _, chunk := range f.Chunks {
		encoded = append(encoded, chunk.ID[:]...)
		encoded = binary.AppendUvarint(encoded, uint64(chunk.Bytes))
		encoded = binary.AppendUvarint(encoded, uint64(len(chunk.Runs)))
		for _, run := range chunk.Runs {
			encoded = binary.AppendUvarint(encoded, uint64(run.Offset))
			encoded = binary.AppendUvarint(encoded, uint64(run.Length))
		}
	}
	return encoded
}

var errDamagedContents = errors.New("the list of a stored snapshot's chunks is damaged, or of a newer Ramet")

// Decode is the inverse of Contents.Encode.
func Decode(encoded []byte) (Contents, error) {
	if len(encoded) == 0 || encoded[0] != contentsVersion {
		return nil, errDamagedContents
	}
	d := decoder{rest: encoded[1:]}
	var contents Contents
	for len(d.rest) > 0 {
		contents = append(contents, d.file())
	}
	if d.damaged {
		return nil, errDamagedContents
	}
	return contents, nil
}

// decoder reads encoded Contents. After the first damage it has nothing left, and returns only zero values.
type decoder struct {
	rest    []byte
	damaged bool
}

func (d *decoder) fail() {
	d.rest = nil
	d.damaged = true
}

func (d *decoder) bytes(length int64) []byte {
	if length > int64(len(d.rest)) {
		d.fail()
		return nil
	}
	taken := d.rest[:length]
	d.rest = d.rest[length:]
	return taken
}

// number refuses values so large that the sum of two could overflow.
func (d *decoder) number() int64 {
	value, length := binary.Uvarint(d.rest)
	if length <= 0 || value >= 1<<62 {
		d.fail()
		return 0
	}
	d.rest = d.rest[length:]
	return int64(value)
}

func (d *decoder) file() File {
	file := File{Name: string(d.bytes(d.number()))}
	for left := d.number(); left > 0 && !d.damaged; left-- {
		file.Chunks = append(file.Chunks, d.chunk())
	}
	return file
}

func (d *decoder) chunk() *Chunk {
	chunk := new(Chunk)
	copy(chunk.ID[:], d.bytes(int64(len(chunk.ID))))
	chunk.Bytes = d.number()
	for left := d.number(); left > 0 && !d.damaged; left-- {
		offset := d.number()
		length := d.number()
		chunk.Runs = append(chunk.Runs, Run{Offset: offset, Length: length})
	}
	return chunk
}
