package safetar

import (
	"io/fs"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAPipeThatTakesANameKeepsNoPackerWaiting(t *testing.T) {
	dir := t.TempDir()
	if err := unix.Mkfifo(dir+"/pipe", 0o600); err != nil {
		t.Fatal(err)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	p := packer{root: root}
	for _, kind := range []fs.FileMode{0, fs.ModeDir} {
		if _, err := p.open("pipe", kind); err == nil {
			t.Error("it has opened a pipe as", kind)
		}
	}
}
