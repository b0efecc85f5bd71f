// Package sparse writes a stream to a file with holes, so that a sparse file stays so when it is uploaded or downloaded.
package sparse

import (
	"bytes"
	"io"
	"os"
)

// leastHole is the shortest run of zeros that becomes a hole. Files that are not sparse have shorter ones.
const leastHole = 4 << 20

var zeros [64 << 10]byte

// Copy writes all of a stream to an empty file, and leaves the file's position at the end.
func Copy(file *os.File, from io.Reader, buffer []byte) error {
	w := &writer{file: file}
	// The wrapper hides WriteTo, which could bring everything in one piece.
	if _, err := io.CopyBuffer(w, struct{ io.Reader }{from}, buffer); err != nil {
		return err
	}
	return w.flushZeros()
}

type writer struct {
	file *os.File
	// heldZeros have come, and have been neither written nor skipped.
	heldZeros int64
}

func (w *writer) Write(data []byte) (int, error) {
	if isAllZeros(data) {
		w.heldZeros += int64(len(data))
		return len(data), nil
	}
	if err := w.flushZeros(); err != nil {
		return 0, err
	}
	return w.file.Write(data)
}

func isAllZeros(data []byte) bool {
	for len(data) > len(zeros) && bytes.HasPrefix(data, zeros[:]) {
		data = data[len(zeros):]
	}
	return bytes.HasPrefix(zeros[:], data)
}

func (w *writer) flushZeros() error {
	if w.heldZeros >= leastHole {
		return w.skipZeros()
	}
	for w.heldZeros > 0 {
		written, err := w.file.Write(zeros[:min(w.heldZeros, int64(len(zeros)))])
		if err != nil {
			return err
		}
		w.heldZeros -= int64(written)
	}
	return nil
}

func (w *writer) skipZeros() error {
	end, err := w.file.Seek(w.heldZeros, io.SeekCurrent)
	if err != nil {
		return err
	}
	w.heldZeros = 0
	return w.file.Truncate(end)
}
