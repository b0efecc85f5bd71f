package backend

import (
	"bytes"
	"cmp"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"ramet/internal/backend/protocol"
	"ramet/internal/image/builtin"
	"ramet/internal/sys/flight"
	"ramet/internal/sys/hostfile"
)

// A runtime is a sentry, a launcher, an agent, a vmm and an init that were built together. Its
// id is a hash of them. A microVM's also has a kit: QEMU and a kernel.
//
//go:embed runtime
var embedded embed.FS

// Names in a runtime's directory, and in its jail.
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

var validRuntimeID = regexp.MustCompile(`^(vm-(kvm|tcg)-)?[0-9a-f]{16}$`)

// Revoke keeps the stored memory of some runtimes from running. It deletes nothing, and must come before any use.
func (b *Runtime) Revoke(ids []string) error {
	for _, id := range ids {
		if !validRuntimeID.MatchString(id) {
			return fmt.Errorf("--revoke-runtime: %.100q is not a name such as those in %s", id, b.runtimesDir)
		} else if id == b.current.id() {
			return fmt.Errorf("--revoke-runtime: %s is this build's own", id)
		}
	}
	b.revoked = ids
	return nil
}

// unpackRuntime makes a runtime of this build's. fill adds what is special to its kind.
func unpackRuntime(dir string, fill func(dir string) error) error {
	return makeRuntime(dir, func(partial string) error {
		return errors.Join(unpack(partial, launcherFile, agentFile), fill(partial))
	})
}

var makingRuntime flight.Locks

// makeRuntime has fill make a runtime's directory, unless that is there.
func makeRuntime(dir string, fill func(dir string) error) error {
	defer makingRuntime.Lock(dir)()
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	partial := dir + ".partial"
	err := errors.Join(os.RemoveAll(partial), os.MkdirAll(filepath.Join(partial, jailDir), 0o755), fill(partial))
	if err == nil { // Snapshots will depend on it after a power cut.
		err = filepath.WalkDir(partial, func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				err = os.Chmod(name, 0o755) // The sandbox's user must be able to enter the jail, whatever the umask.
			}
			return cmp.Or(err, hostfile.Sync(name))
		})
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(partial))
	}
	return cmp.Or(os.Rename(partial, dir), hostfile.Sync(filepath.Dir(dir)))
}

func fillGVisor(dir string) error { return unpack(filepath.Join(dir, jailDir), sentryFile) }

// fillMicroVM gives the runtime its own names for the kit's files, so that they outlast the cache.
func fillMicroVM(dir, kit, accel string) error {
	jail := filepath.Join(dir, jailDir)
	err := filepath.WalkDir(kit, func(name string, entry fs.DirEntry, err error) error {
		target := filepath.Join(jail, strings.TrimPrefix(name, kit))
		switch {
		case err != nil:
		case entry.IsDir():
			err = os.MkdirAll(target, 0o755)
		case entry.Name() != initrdFile:
			_, err = builtin.Install(name, filepath.Dir(target))
		}
		return err
	})
	modules, modulesErr := os.ReadFile(filepath.Join(kit, initrdFile))
	init, initErr := embedded.ReadFile("runtime/init")
	return errors.Join(err, modulesErr, initErr, writeProgram(filepath.Join(jail, initrdFile), bytes.NewReader(appendCPIO(modules, "init", init))), unpack(dir, protocol.VMMFile),
		os.Link(filepath.Join(dir, agentFile), filepath.Join(jail, agentFile)), os.WriteFile(filepath.Join(dir, protocol.AccelFile), []byte(accel), 0o600))
}

// appendCPIO adds an archive of one program to an initramfs, which may have any number in a row.
func appendCPIO(archives []byte, name string, program []byte) []byte {
	pad := func() { archives = append(archives, make([]byte, -len(archives)&3)...) }
	for _, file := range []struct {
		name string
		data []byte
	}{{name, program}, {"TRAILER!!!", nil}} {
		pad()
		archives = append(archives, "070701"...)
		for _, field := range [13]int{1: 0o100755, 4: 1, 6: len(file.data), 11: len(file.name) + 1} { // its mode, links and sizes
			archives = fmt.Appendf(archives, "%08x", field)
		}
		archives = append(archives, file.name+"\x00"...)
		pad()
		archives = append(archives, file.data...)
	}
	return archives
}

func unpack(dir string, names ...string) error {
	for _, name := range names {
		source, err := embedded.Open("runtime/" + name)
		if err != nil {
			return err
		} else if err := errors.Join(writeProgram(filepath.Join(dir, name), source), source.Close()); err != nil {
			return err
		}
	}
	return nil
}

func writeProgram(name string, content io.Reader) error {
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(0o555), file.Close())
}
