package backup

import (
	"bytes"
	"io/fs"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAVolumeMovesWithItsPipes(t *testing.T) {
	volume := t.TempDir()
	if err := unix.Mkfifo(volume+"/pipe", 0o600); err != nil {
		t.Fatal(err)
	}
	var packed bytes.Buffer
	if err := PackVolumes(&packed, map[string]string{"v": volume}); err != nil {
		t.Fatal(err)
	}
	arrived := t.TempDir() + "/arrived"
	if err := Restore(&packed, arrived); err != nil {
		t.Fatal(err)
	}
	info, err := os.Lstat(arrived + "/volumes/v/pipe")
	if err != nil || info.Mode() != fs.ModeNamedPipe|0o600 {
		t.Fatal(info, err)
	}
}
