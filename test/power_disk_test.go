//go:build power

package test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// loopDisk is an ext4 file system of the test's own, which can lose all that has not been synced.
type loopDisk struct {
	t *testing.T
	// image is the file behind device.
	image, device, dir string
}

func newLoopDisk(t *testing.T) *loopDisk {
	work, err := os.MkdirTemp("/var/tmp", "ramet-power-")
	must(t, err)
	d := &loopDisk{t: t, image: work + "/disk", dir: work + "/mount"}
	t.Cleanup(func() {
		if len(mountsUnder(d.dir)) > 0 {
			d.unmount()
		}
		if d.device != "" {
			d.run("losetup", "--detach", d.device)
		}
		must(t, os.RemoveAll(work))
	})
	must(t, os.Mkdir(d.dir, 0o700))
	d.run("mkfs.ext4", "-q", d.image, "6G")
	d.device = d.run("losetup", "--find", "--show", d.image)
	d.mount()
	return d
}

func (d *loopDisk) run(program string, arguments ...string) string {
	d.t.Helper()
	command := exec.Command(program, arguments...)
	command.Stderr = os.Stderr
	output, err := command.Output()
	must(d.t, err)
	return strings.TrimSpace(string(output))
}

// mount turns off what would hide a missing sync: the journal's own commits, and the flush of a file that replaces another.
func (d *loopDisk) mount() {
	d.t.Helper()
	must(d.t, unix.Mount(d.device, d.dir, "ext4", 0, "commit=3600,noauto_da_alloc"))
}

func (d *loopDisk) unmount() {
	d.t.Helper()
	eventually(d.t, "nothing uses the disk", func() bool { return unix.Unmount(d.dir, 0) == nil })
	// A mount namespace that is on its way out still has it, and the next mount would then find it shut down.
	eventually(d.t, "the device is free", func() bool {
		device, err := os.OpenFile(d.device, os.O_RDONLY|os.O_EXCL, 0)
		return err == nil && device.Close() == nil
	})
}

const (
	ext4Shutdown   = 0x8004587d // EXT4_IOC_SHUTDOWN
	ext4NoLogFlush = 2          // EXT4_GOING_FLAGS_NOLOGFLUSH
	loopMajor      = 7
)

// cut stops the file system as a power cut does.
func (d *loopDisk) cut() error {
	root, err := os.Open(d.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	// On any other file system the call would take the host down, so it is this very descriptor that is checked.
	if err := d.checkOwn(root); err != nil {
		return err
	}
	return unix.IoctlSetPointerInt(int(root.Fd()), ext4Shutdown, ext4NoLogFlush)
}

var errNotOwnDisk = errors.New("it is not on the test's own loop device")

func (d *loopDisk) checkOwn(file *os.File) error {
	var opened, device unix.Stat_t
	if err := errors.Join(unix.Fstat(int(file.Fd()), &opened), unix.Stat(d.device, &device)); err != nil {
		return err
	}
	backing, _ := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/loop/backing_file", unix.Major(opened.Dev), unix.Minor(opened.Dev))) // Only a loop device has one.
	image, err := filepath.EvalSymlinks(d.image)
	if err != nil {
		return err
	}
	if unix.Major(opened.Dev) != loopMajor || opened.Dev != device.Rdev || strings.TrimSpace(string(backing)) != image {
		return fmt.Errorf("%s: %w", file.Name(), errNotOwnDisk)
	}
	return nil
}

// Without this the other test could pass on a disk that loses nothing.
func TestPowerCutLosesWhatIsNotSynced(t *testing.T) {
	d := newLoopDisk(t)
	d.run("sh", "-c", `cd "$0"; echo kept >synced; sync synced .; echo lost >unsynced`, d.dir)
	must(t, d.cut())
	d.unmount()

	bare, err := os.Open(d.dir)
	must(t, err)
	equal(t, errors.Is(d.checkOwn(bare), errNotOwnDisk), true)
	must(t, bare.Close())

	d.mount()
	equal(t, d.run("sh", "-c", `cd "$0"; cat *synced`, d.dir), "kept")
}
