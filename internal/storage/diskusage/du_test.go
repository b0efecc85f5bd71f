package diskusage

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestPartsAndTheRestAddUpToWhatDuSays(t *testing.T) {
	root := t.TempDir()
	outside := t.TempDir()
	content := make([]byte, 100<<10)
	err := errors.Join(
		os.MkdirAll(filepath.Join(root, "a/deep"), 0o700),
		os.Mkdir(filepath.Join(root, "b"), 0o700),
		os.WriteFile(filepath.Join(root, "a/deep/shared"), content, 0o600),
		os.Link(filepath.Join(root, "a/deep/shared"), filepath.Join(root, "b/shared")),
		os.WriteFile(filepath.Join(root, "b/sparse"), nil, 0o600),
		os.Truncate(filepath.Join(root, "b/sparse"), 1<<30),
		os.WriteFile(filepath.Join(root, "rest"), content, 0o600),
		os.WriteFile(filepath.Join(outside, "file"), content, 0o600),
		os.Symlink(outside, filepath.Join(root, "b/link")),
	)
	if err != nil {
		t.Fatal(err)
	}
	printed, err := exec.CommandContext(t.Context(), "du", "-s", "--block-size=1", root).Output()
	if err != nil {
		t.Fatal(err)
	}

	du := newDU()
	a := du.measure(t.Context(), filepath.Join(root, "a"))
	b := du.measure(t.Context(), filepath.Join(root, "b"))
	missing := du.measure(t.Context(), filepath.Join(root, "missing"))
	rest := du.measure(t.Context(), root)
	if got, want := fmt.Sprint(a+b+missing+rest), strings.Fields(string(printed))[0]; got != want {
		t.Errorf("the parts add up to %s, and du says %s", got, want)
	}
	if b >= int64(len(content)) {
		t.Errorf("b takes %d bytes, although its only data was counted before or lies behind a link", b)
	}
}

func TestATreeThatIsTooDeepIsNotWhole(t *testing.T) {
	root := t.TempDir()
	if err := os.MkdirAll(filepath.Join(root, strings.Repeat("d/", maxDepth+1)), 0o700); err != nil {
		t.Fatal(err)
	}
	if _, isWhole := newDU().walk(t.Context(), root); isWhole {
		t.Error("the walk claims to have seen all of the tree")
	}
}
