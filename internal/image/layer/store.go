package layer

import (
	"bufio"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"io"
)

// Contents makes a layer's data from its files' contents, each of which begins at the next multiple of BlockSize.
type Contents interface {
	// Add reads exactly size bytes, and returns their SHA-256.
	Add(size int64, content io.Reader) ([sha256.Size]byte, error)
}

var (
	// errBrokenStream means that the unpacker has stopped early. Its report says why.
	errBrokenStream = errors.New("an unpacker has stopped within a layer")
	errMisbehaved   = errors.New("an unpacker has misbehaved")
)

// store writes a layer's index and data from an unpacker's stream. It takes the hashes itself, since
// other layers will share content by them, and the unpacker has read hostile input.
func store(stream io.Reader, contents Contents, index io.Writer, maxBytes int64) (hasXattrs bool, _ error) {
	in := bufio.NewReaderSize(stream, chunkBytes)
	decoder := gob.NewDecoder(in) // It reads no further than each entry's end, since in is buffered.
	out := newIndexWriter(index)
	var end int64
	nameBytes := 0
	for range MaxEntries + 1 {
		e, err := readEntry(in, decoder)
		if errors.Is(err, io.EOF) {
			return out.hasXattrs, out.flush()
		}
		if err != nil {
			return false, errBrokenStream
		}
		nameBytes += e.nameBytes()
		if nameBytes > maxAllNameBytes {
			return false, errTooManyFiles
		}
		if e.Size > maxBytes-end {
			return false, errTooLarge(maxBytes)
		}
		if e.hasContent() {
			e.Offset = end
			e.Sum, err = storeContent(contents, e.Size, in)
			if err != nil {
				return false, err
			}
			end += wholeBlocks(e.Size)
		}
		if err := out.add(e); err != nil {
			return false, err
		}
	}
	return false, errTooManyFiles
}

func storeContent(contents Contents, size int64, stream io.Reader) (sum []byte, _ error) {
	if size < 0 {
		return nil, errMisbehaved
	}
	fixed, err := contents.Add(size, stream)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errBrokenStream
	}
	return fixed[:], err
}

// EachContent visits the contents that a layer's index names, in the order of the layer's data.
func EachContent(index io.Reader, visit func(sum [sha256.Size]byte, size int64)) error {
	const maxDataBytes = 1 << 32 * BlockSize
	var end int64
	_, err := eachEntry(index, maxAllNameBytes, func(e Entry) error {
		if !e.hasContent() || e.Size == 0 {
			return nil
		}
		if e.Offset != end || e.Size < 0 || e.Size >= maxDataBytes-end || len(e.Sum) != sha256.Size {
			return errors.New("a layer's index is damaged")
		}
		end += wholeBlocks(e.Size)
		visit([sha256.Size]byte(e.Sum), e.Size)
		return nil
	})
	return err
}
