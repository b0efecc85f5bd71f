package fleet_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"

	"ramet/internal/storage/backup"
)

// TestMigratedVolumesKeepTheirFormat pins the body of the one call between nodes that is not JSON.
func TestMigratedVolumesKeepTheirFormat(t *testing.T) {
	volume := t.TempDir()
	if err := os.WriteFile(filepath.Join(volume, "notes"), []byte("hello"), 0o600); err != nil {
		t.Fatal(err)
	}
	var body bytes.Buffer
	if err := backup.PackVolumes(&body, map[string]string{"id": volume}); err != nil {
		t.Fatal(err)
	}
	want := []string{
		`0 @ramet-backup-1 size="" data=""`,
		`5 volumes size="" data=""`,
		`5 volumes/id size="" data=""`,
		`0 volumes/id/notes size="5" data=""`,
		`0 @0 size="" data="hello"`,
		`0 @end size="" data=""`,
	}
	if got := entriesOf(t, &body); !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

// entriesOf describes each entry of a tar under zstd, beginning with the entry's type.
func entriesOf(t *testing.T, body io.Reader) []string {
	unpacked, err := zstd.NewReader(body)
	if err != nil {
		t.Fatal(err)
	}
	defer unpacked.Close()
	archive := tar.NewReader(unpacked)
	var entries []string
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return entries
		}
		if err != nil {
			t.Fatal(err)
		}
		data, err := io.ReadAll(archive)
		if err != nil {
			t.Fatal(err)
		}
		entries = append(entries, fmt.Sprintf("%c %s size=%q data=%q", header.Typeflag, header.Name, header.PAXRecords["RAMET.size"], data))
	}
}
