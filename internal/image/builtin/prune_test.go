package builtin

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestOnlyAnOldRecipesLinkLeavesTheCache(t *testing.T) {
	home := t.TempDir()
	t.Setenv("XDG_CACHE_HOME", home)
	installed := filepath.Join(home, "0123.erofs")
	current := filepath.Join(Base.cache(), "0123.erofs")
	old := filepath.Join(home, "ramet/base-old/0123.erofs")
	copied := filepath.Join(home, "ramet/base-copied/0123.erofs")
	err := errors.Join(
		os.MkdirAll(filepath.Dir(current), 0o700),
		os.MkdirAll(filepath.Dir(old), 0o700),
		os.MkdirAll(filepath.Dir(copied), 0o700),
		os.WriteFile(installed, nil, 0o600),
		os.Link(installed, current),
		os.Link(installed, old),
		os.WriteFile(copied, nil, 0o600),
		RemoveFromCache(installed),
	)
	if err != nil {
		t.Fatal(err)
	}
	for path, wantsToStay := range map[string]bool{installed: true, current: true, copied: true, filepath.Dir(old): false} {
		if _, err := os.Stat(path); (err == nil) != wantsToStay {
			t.Errorf("%s: %v", path, err)
		}
	}
}
