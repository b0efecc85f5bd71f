//go:build microvm

package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"ramet/internal/image/builtin"
	ramet "ramet/sdk/go"
)

func TestPausedMicroVMsOutliveTheirKit(t *testing.T) {
	cache := filepath.Join(t.TempDir(), "ramet")
	base, kits := filepath.Dir(builtin.Base.Cached()), filepath.Dir(builtin.MicroVMKit.Cached())
	must(t, os.Mkdir(cache, 0o700))
	must(t, os.Symlink(base, filepath.Join(cache, filepath.Base(base))))
	must(t, exec.Command("cp", "-a", kits, cache).Run())
	s := newTestServer(t)
	s.env = []string{"XDG_CACHE_HOME=" + filepath.Dir(cache)}
	s.startProcess("--pool", "0")
	runtimes := func() int { return len(glob(s.dataDir + "/runtimes/vm-*")) }
	b := s.box(ramet.CreateOptions{Isolation: "microvm"})
	add := b.remember()
	add(b, "a")
	b.pause()
	must(t, s.stop())

	// A renewal leaves a kit of another name, and none of the old.
	old := glob(cache + "/microvm-*/*.kit")[0]
	must(t, os.Rename(old, filepath.Join(filepath.Dir(old), "newer.kit")))
	s.startProcess("--pool", "0")
	equal(t, add(b, "b"), "ab")
	equal(t, runtimes(), 2)
}
