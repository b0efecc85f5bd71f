package backend

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"ramet/internal/backend/protocol"
	"ramet/internal/image/builtin"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/flight"
	"ramet/internal/sys/hostfile"
)

// embedded holds this build's runtime: a sentry, a launcher, an agent, a vmm and an init that were built
// together. The runtime's id is a hash of those. A microVM's runtime also has the VM assets: QEMU and a kernel.
//
//go:embed runtime
var embedded embed.FS

// These are the names in a runtime's directory, and in its jail.
const (
	jailDir      = "jail"
	initrdFile   = "initrd"
	sentryFile   = "sentry"
	launcherFile = "launcher"
	agentFile    = "agent.erofs"
)

// RuntimeID returns the id of the runtime that this binary carries.
func RuntimeID() (string, error) {
	id, err := embedded.ReadFile("runtime/id")
	if err != nil {
		return "", errors.New("this binary carries no sandbox runtime; build it with make")
	}
	return strings.TrimSpace(string(id)), nil
}

var errNoRoomForRuntime = errdefs.New(errdefs.NoSpace, "the host's disk has no room for this build's runtime; delete something, and try again")

// install unpacks this build's runtime, unless that has been done. A full disk can put it off until after the start.
func (r *Runtime) install() error {
	r.installMu.Lock()
	defer r.installMu.Unlock()
	if r.agentImage != nil {
		return nil
	}
	err := makeRuntimeDir(r.current.dir, fillGVisorRuntime)
	if errors.Is(err, syscall.ENOSPC) {
		return errNoRoomForRuntime
	}
	if err != nil {
		return fmt.Errorf("unpack the runtime: %w", err)
	}
	r.agentImage, err = os.Open(filepath.Join(r.current.dir, agentFile))
	return err
}

var runtimeDirLocks flight.Locks

// makeRuntimeDir makes a runtime's directory, unless that exists. The directory appears only once fill has succeeded.
func makeRuntimeDir(dir string, fill func(dir string) error) error {
	unlock := runtimeDirLocks.Lock(dir)
	defer unlock()
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	partial := dir + ".partial"
	if err := writeRuntimeDir(partial, fill); err != nil {
		return errors.Join(err, os.RemoveAll(partial))
	}
	if err := os.Rename(partial, dir); err != nil {
		return err
	}
	return hostfile.Sync(filepath.Dir(dir))
}

// writeRuntimeDir syncs all that fill writes, because snapshots will depend on it after a power cut.
func writeRuntimeDir(dir string, fill func(dir string) error) error {
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(dir, jailDir), 0o755); err != nil {
		return err
	}
	if err := fill(dir); err != nil {
		return err
	}
	return filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() {
			// The sandbox's user must be able to enter the jail, whatever the umask.
			if err := os.Chmod(name, 0o755); err != nil {
				return err
			}
		}
		return hostfile.Sync(name)
	})
}

func fillGVisorRuntime(dir string) error {
	if err := markReadsMaps(dir); err != nil {
		return err
	}
	if err := unpack(dir, launcherFile, agentFile); err != nil {
		return err
	}
	return unpack(filepath.Join(dir, jailDir), sentryFile)
}

func fillMicroVMRuntime(dir, assets, accel string) error {
	if err := markReadsMaps(dir); err != nil {
		return err
	}
	if err := unpack(dir, launcherFile, agentFile, protocol.VMMFile); err != nil {
		return err
	}
	jail := filepath.Join(dir, jailDir)
	if err := installAssets(assets, jail); err != nil {
		return err
	}
	if err := writeInitrd(assets, jail); err != nil {
		return err
	}
	if err := os.Link(filepath.Join(dir, agentFile), filepath.Join(jail, agentFile)); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, protocol.AccelFile), []byte(accel), 0o600)
}

// installAssets gives the jail its own names for the VM assets, so that they outlast the cache.
func installAssets(assets, jail string) error {
	return filepath.WalkDir(assets, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		target := filepath.Join(jail, strings.TrimPrefix(name, assets))
		if entry.IsDir() {
			return os.MkdirAll(target, 0o755)
		}
		if entry.Name() == initrdFile {
			return nil
		}
		_, err = builtin.Install(name, filepath.Dir(target))
		return err
	})
}

// writeInitrd adds this build's init to the kernel modules of the VM assets.
func writeInitrd(assets, jail string) error {
	modules, err := os.ReadFile(filepath.Join(assets, initrdFile))
	if err != nil {
		return err
	}
	program, err := embedded.ReadFile("runtime/init")
	if err != nil {
		return err
	}
	// An initramfs may be any number of archives in a row.
	initrd := appendCPIOEntry(modules, "init", program)
	initrd = appendCPIOEntry(initrd, "TRAILER!!!", nil)
	return writeProgram(filepath.Join(jail, initrdFile), initrd)
}

// appendCPIOEntry adds an executable file in the format "newc".
func appendCPIOEntry(archive []byte, name string, data []byte) []byte {
	const (
		magic         = "070701"
		modeField     = 1
		linksField    = 4
		fileSizeField = 6
		nameSizeField = 11
	)
	header := [13]int{modeField: 0o100755, linksField: 1, fileSizeField: len(data), nameSizeField: len(name) + 1}
	archive = append(padToFourBytes(archive), magic...)
	for _, field := range header {
		archive = fmt.Appendf(archive, "%08x", field)
	}
	archive = append(archive, name+"\x00"...)
	return append(padToFourBytes(archive), data...)
}

func padToFourBytes(data []byte) []byte {
	return append(data, make([]byte, -len(data)&3)...)
}

// unpack writes some of the embedded programs to a directory.
func unpack(dir string, names ...string) error {
	for _, name := range names {
		program, err := embedded.ReadFile("runtime/" + name)
		if err != nil {
			return err
		}
		if err := writeProgram(filepath.Join(dir, name), program); err != nil {
			return err
		}
	}
	return nil
}

// writeProgram makes a single write, so that Linux can cache the file in huge pages. Each spares a new process 32 faults.
func writeProgram(name string, content []byte) error {
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Chmod(0o555), file.Close())
}
