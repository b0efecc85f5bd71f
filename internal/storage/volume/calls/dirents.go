package calls

import (
	"bytes"
	"encoding/binary"
	"iter"
)

// Dirents yields the records that getdents64 has written, without attributes. It trusts them.
func Dirents(records []byte) iter.Seq[Entry] {
	const (
		nextAt   = 8
		lengthAt = 16
		typeAt   = 18
		nameAt   = 19
	)
	return func(yield func(Entry) bool) {
		for rest := records; len(rest) > 0; rest = rest[binary.LittleEndian.Uint16(rest[lengthAt:]):] {
			name, _, _ := bytes.Cut(rest[nameAt:], []byte{0})
			entry := Entry{
				Name:  string(name),
				Inode: binary.LittleEndian.Uint64(rest),
				Type:  rest[typeAt],
				Next:  int64(binary.LittleEndian.Uint64(rest[nextAt:])),
			}
			if !yield(entry) {
				return
			}
		}
	}
}
