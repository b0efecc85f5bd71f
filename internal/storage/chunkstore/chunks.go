// Package chunkstore stores files in a directory or an S3 bucket, for the archive and for a fleet.
//
// A file is cut into chunks by its content. Each is compressed, encrypted with a key of its project's,
// and stored under a name that the content and that key give, so a project stores it once.
package chunkstore

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"os"
	"slices"

	"ramet/internal/storage/snapshot"
)

const (
	page = 4096
	// A chunk has 320 KiB or so. It ends after a page whose checksum says so, which finds the same chunks wherever their data lies.
	leastChunk = 16 * page
	mostChunk  = 256 * page
	cutEvery   = 64
)

// ID names a chunk under one key.
type ID [32]byte

// ObjectName is where a chunk lies in the bucket.
func ObjectName(keyID string, id ID) string {
	return keyID + "/" + hex.EncodeToString(id[:1]) + "/" + hex.EncodeToString(id[1:])
}

// Run says where some of a chunk's data goes. A chunk's runs take that in order.
type Run struct{ Offset, Length int64 }

// Chunk is a part of a file.
type Chunk struct {
	ID ID
	// Bytes is its object's size.
	Bytes int64
	Runs  []Run
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// cut gives take a file's data without its pages of zeros. take may keep the data.
func cut(file *os.File, size int64, take func(data []byte, runs []Run) error) error {
	var data []byte
	var runs []Run
	var zeros [page]byte
	err := snapshot.Runs(file, size, func(read []byte, offset int64) error {
		for each := range slices.Chunk(read, page) {
			at := offset
			if offset += page; bytes.Equal(each, zeros[:len(each)]) {
				continue
			} else if last := len(runs) - 1; last < 0 || runs[last].Offset+runs[last].Length != at {
				runs = append(runs, Run{Offset: at})
			}
			runs[len(runs)-1].Length += int64(len(each))
			if data = append(data, each...); len(data) >= mostChunk || (len(data) >= leastChunk && crc32.Checksum(each, castagnoli)%cutEvery == 0) {
				if err := take(data, runs); err != nil {
					return err
				}
				data, runs = nil, nil
			}
		}
		return nil
	})
	if err != nil || len(data) == 0 {
		return err
	}
	return take(data, runs)
}

// Contents has the chunks of each of a snapshot's files.
type Contents []Member

// Member is one file.
type Member struct {
	Name   string
	Chunks []*Chunk
}

const contentsVersion = 1

// Encode returns the stored form.
func (c Contents) Encode() []byte {
	encoded := []byte{contentsVersion}
	for _, m := range c {
		encoded = m.appendChunks(append(binary.AppendUvarint(encoded, uint64(len(m.Name))), m.Name...))
	}
	return encoded
}

// Hash is the same for members of the same content under one key.
func (m Member) Hash(keyID string) [32]byte { return sha256.Sum256(m.appendChunks([]byte(keyID))) }

func (m Member) appendChunks(encoded []byte) []byte {
	encoded = binary.AppendUvarint(encoded, uint64(len(m.Chunks)))
	for _, c := range m.Chunks {
		encoded = binary.AppendUvarint(binary.AppendUvarint(append(encoded, c.ID[:]...), uint64(c.Bytes)), uint64(len(c.Runs)))
		for _, r := range c.Runs {
			encoded = binary.AppendUvarint(binary.AppendUvarint(encoded, uint64(r.Offset)), uint64(r.Length))
		}
	}
	return encoded
}

var errDamagedContents = errors.New("the list of a stored snapshot's chunks is damaged, or of a newer Ramet")

// Decode undoes Encode.
func Decode(encoded []byte) (all Contents, err error) {
	take := func(length int64) []byte {
		if length > int64(len(encoded)) {
			encoded, err = nil, errDamagedContents
			return make([]byte, len(ID{}))
		}
		taken := encoded[:length]
		encoded = encoded[length:]
		return taken
	}
	number := func() int64 {
		value, length := binary.Uvarint(encoded)
		if length <= 0 || value >= 1<<62 {
			encoded, err = nil, errDamagedContents
			return 0
		}
		take(int64(length))
		return int64(value)
	}
	if take(1)[0] != contentsVersion {
		return nil, errDamagedContents
	}
	for len(encoded) > 0 {
		m := Member{Name: string(take(number()))}
		for chunks := number(); chunks > 0 && err == nil; chunks-- {
			c := &Chunk{ID: ID(take(int64(len(ID{})))), Bytes: number()}
			for runs := number(); runs > 0 && err == nil; runs-- {
				c.Runs = append(c.Runs, Run{number(), number()})
			}
			m.Chunks = append(m.Chunks, c)
		}
		all = append(all, m)
	}
	return all, err
}

// StoredBytes counts each object once.
func (c Contents) StoredBytes() (total int64) {
	seen := make(map[ID]bool)
	for _, m := range c {
		for _, each := range m.Chunks {
			if !seen[each.ID] {
				seen[each.ID], total = true, total+each.Bytes
			}
		}
	}
	return total
}
