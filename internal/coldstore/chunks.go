package coldstore

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"os"
	"slices"

	"ramet/internal/snapshot"
)

const (
	page = 4096
	// A chunk has 320 KiB or so. It ends after a page whose checksum says so, which finds the same chunks wherever their data lies.
	leastChunk = 16 * page
	mostChunk  = 256 * page
	cutEvery   = 64
)

type chunkID [32]byte

func objectName(keyID string, id chunkID) string {
	return keyID + "/" + hex.EncodeToString(id[:1]) + "/" + hex.EncodeToString(id[1:])
}

// run says where some of a chunk's data goes. A chunk's runs take that in order.
type run struct{ Offset, Length int64 }

type chunk struct {
	id chunkID
	// bytes is its object's size.
	bytes int64
	runs  []run
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// cut gives take a file's data without its pages of zeros. take may keep the data.
func cut(file *os.File, size int64, take func(data []byte, runs []run) error) error {
	var data []byte
	var runs []run
	var zeros [page]byte
	err := snapshot.Runs(file, size, func(read []byte, offset int64) error {
		for each := range slices.Chunk(read, page) {
			at := offset
			if offset += page; bytes.Equal(each, zeros[:len(each)]) {
				continue
			} else if last := len(runs) - 1; last < 0 || runs[last].Offset+runs[last].Length != at {
				runs = append(runs, run{Offset: at})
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

// contents has the chunks of each of a snapshot's files.
type contents []member

type member struct {
	name   string
	chunks []*chunk
}

const contentsVersion = 1

func (c contents) encode() []byte {
	encoded := []byte{contentsVersion}
	for _, m := range c {
		encoded = m.appendChunks(append(binary.AppendUvarint(encoded, uint64(len(m.name))), m.name...))
	}
	return encoded
}

func (m member) appendChunks(encoded []byte) []byte {
	encoded = binary.AppendUvarint(encoded, uint64(len(m.chunks)))
	for _, c := range m.chunks {
		encoded = binary.AppendUvarint(binary.AppendUvarint(append(encoded, c.id[:]...), uint64(c.bytes)), uint64(len(c.runs)))
		for _, r := range c.runs {
			encoded = binary.AppendUvarint(binary.AppendUvarint(encoded, uint64(r.Offset)), uint64(r.Length))
		}
	}
	return encoded
}

var errDamagedContents = errors.New("the list of an archived snapshot's chunks is damaged, or of a newer Ramet")

func decodeContents(encoded []byte) (all contents, err error) {
	take := func(length int64) []byte {
		if length > int64(len(encoded)) {
			encoded, err = nil, errDamagedContents
			return make([]byte, len(chunkID{}))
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
		m := member{name: string(take(number()))}
		for chunks := number(); chunks > 0 && err == nil; chunks-- {
			c := &chunk{id: chunkID(take(int64(len(chunkID{})))), bytes: number()}
			for runs := number(); runs > 0 && err == nil; runs-- {
				c.runs = append(c.runs, run{number(), number()})
			}
			m.chunks = append(m.chunks, c)
		}
		all = append(all, m)
	}
	return all, err
}

// storedBytes counts each object once.
func (c contents) storedBytes() (total int64) {
	seen := make(map[chunkID]bool)
	for _, m := range c {
		for _, each := range m.chunks {
			if !seen[each.id] {
				seen[each.id], total = true, total+each.bytes
			}
		}
	}
	return total
}
