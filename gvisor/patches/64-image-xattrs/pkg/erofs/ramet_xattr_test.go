package erofs

import (
	"strings"
	"testing"
)

func FuzzParseXattrs(f *testing.F) {
	f.Add([]byte(strings.Repeat("\x00", xattrHeaderSize) + "\x01\x01\x02\x00abc\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		all, _ := ParseXattrs(data)
		size := 0
		for _, value := range all {
			size += xattrEntrySize + len(value)
		}
		if size > len(data) {
			t.Fatalf("%d bytes have %d bytes of attributes", len(data), size)
		}
	})
}
