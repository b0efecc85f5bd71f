package sparse

import (
	"bytes"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyLongRunsOfZerosBecomeHoles(t *testing.T) {
	long := make([]byte, 2*leastHole)
	short := make([]byte, leastHole/4)
	data := slices.Concat([]byte("a"), short, []byte("b"), long, []byte("c"), long)
	file, err := os.Create(t.TempDir() + "/file")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if err := Copy(file, bytes.NewReader(data), make([]byte, 100_000)); err != nil {
		t.Fatal(err)
	}
	written, err := os.ReadFile(file.Name())
	if err != nil || !bytes.Equal(written, data) {
		t.Fatal("the data differs:", err)
	}
	hole, err := file.Seek(0, unix.SEEK_HOLE)
	if err != nil || hole < int64(len(short)) || hole > leastHole {
		t.Fatal("the first hole is at", hole, err)
	}
}
