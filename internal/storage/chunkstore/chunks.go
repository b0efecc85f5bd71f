package chunkstore

import (
	"bytes"
	"encoding/hex"
	"hash/crc32"
	"io"
	"os"
	"slices"

	"ramet/internal/storage/snapshot"
)

// A chunk ends after a page whose checksum is a multiple of boundaryInterval. That finds the same chunks
// wherever in a file their data lies, and makes a chunk about 320 KiB long.
const (
	page             = 4096
	minChunkBytes    = 16 * page
	maxChunkBytes    = 256 * page
	boundaryInterval = 64
)

// ID identifies a chunk among those that are encrypted with one key.
type ID [32]byte

// ObjectName returns the name of a chunk's object.
func ObjectName(keyID string, id ID) string {
	return keyID + "/" + hex.EncodeToString(id[:1]) + "/" + hex.EncodeToString(id[1:])
}

// Run is a range of a file.
type Run struct{ Offset, Length int64 }

// Chunk is a part of a file, without its pages of zeros.
type Chunk struct {
	ID ID
	// Bytes is the size of the chunk's object.
	Bytes int64
	// Runs are the ranges of the file that the chunk's data fills, in order.
	Runs []Run
}

// Start returns the offset of the chunk's first byte in the file.
func (c *Chunk) Start() int64 { return c.Runs[0].Offset }

// End returns the offset that follows the chunk's last byte in the file.
func (c *Chunk) End() int64 {
	last := c.Runs[len(c.Runs)-1]
	return last.Offset + last.Length
}

// EachRun splits the chunk's data into its runs, and gives use each with its offset in the file.
func (c *Chunk) EachRun(data []byte, use func(data []byte, offset int64) error) error {
	for _, run := range c.Runs {
		if err := use(data[:run.Length], run.Offset); err != nil {
			return err
		}
		data = data[run.Length:]
	}
	return nil
}

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	zeroPage   [page]byte
)

// cut splits a file into chunks, and gives each to take, which may keep the data.
func cut(content io.ReaderAt, size int64, take func(data []byte, runs []Run) error) error {
	c := cutter{take: take}
	if err := readAll(content, size, c.addData); err != nil {
		return err
	}
	return c.endChunk()
}

// readAll gives take the content in parts that begin at multiples of a page. It skips the holes of a file on the disk.
func readAll(content io.ReaderAt, size int64, take func(data []byte, offset int64) error) error {
	if file, isFile := content.(*os.File); isFile {
		return snapshot.ReadSparse(file, size, take)
	}
	buffer := make([]byte, min(size, maxChunkBytes))
	for offset := int64(0); offset < size; offset += maxChunkBytes {
		data := buffer[:min(size-offset, maxChunkBytes)]
		if n, err := content.ReadAt(data, offset); n < len(data) {
			return err
		}
		if err := take(data, offset); err != nil {
			return err
		}
	}
	return nil
}

// cutter gathers the pages of the next chunk.
type cutter struct {
	take func(data []byte, runs []Run) error
	data []byte
	runs []Run
}

func (c *cutter) addData(data []byte, offset int64) error {
	for content := range slices.Chunk(data, page) {
		if err := c.addPage(content, offset); err != nil {
			return err
		}
		offset += page
	}
	return nil
}

func (c *cutter) addPage(content []byte, offset int64) error {
	if bytes.Equal(content, zeroPage[:len(content)]) {
		return nil
	}
	last := len(c.runs) - 1
	if last < 0 || c.runs[last].Offset+c.runs[last].Length != offset {
		c.runs = append(c.runs, Run{Offset: offset})
		last++
	}
	c.runs[last].Length += int64(len(content))
	c.data = append(c.data, content...)

	atBoundary := len(c.data) >= minChunkBytes && crc32.Checksum(content, castagnoli)%boundaryInterval == 0
	if atBoundary || len(c.data) >= maxChunkBytes {
		return c.endChunk()
	}
	return nil
}

func (c *cutter) endChunk() error {
	if len(c.data) == 0 {
		return nil
	}
	err := c.take(bytes.Clone(c.data), c.runs) // A buffer that grew anew for each chunk would be copied many times.
	c.data = c.data[:0]
	c.runs = nil
	return err
}
