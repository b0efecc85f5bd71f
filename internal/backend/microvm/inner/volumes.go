package inner

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/microvm/control"
	"ramet/internal/backend/microvm/inner/volumefs"
	"ramet/internal/backend/protocol"
)

// volumes are mounted among the agent's mounts, and served from here.
type volumes struct {
	line    *volumefs.Line
	held    bool
	mounted []mounted
	agent   *os.Process
}

type mounted struct {
	protocol.Mount
	device uint64
}

// hold keeps calls from being made, so that a save finds none half done.
func (v *volumes) hold() {
	if v.line != nil && !v.held {
		v.line.Lock()
		v.held = true
	}
}

func (v *volumes) release() {
	if v.held {
		v.line.Unlock()
		v.held = false
	}
}

// flush writes mapped pages back, which every copy would otherwise do again.
func (v *volumes) flush() {
	if len(v.mounted) == 0 {
		return
	}
	_ = inMountsOf(v.agent, func() error { // A volume that refuses has told the program that wrote.
		for _, m := range v.mounted {
			if fd, err := unix.Open(m.Path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err == nil {
				_, _ = unix.Syncfs(fd), unix.Close(fd)
			}
		}
		return nil
	})
}

// arrange makes the wanted mounts the only ones.
func (v *volumes) arrange(agent *os.Process, wanted []protocol.Mount) (err error) {
	if len(wanted)+len(v.mounted) == 0 {
		return nil
	} else if v.agent = agent; v.line == nil {
		port, err := openPort(control.VolumesPort, unix.O_NONBLOCK)
		if err != nil {
			return err
		}
		v.line = volumefs.NewLine(port)
	}
	return inMountsOf(agent, func() (err error) {
		v.mounted = slices.DeleteFunc(v.mounted, func(m mounted) bool {
			if deviceOf(m.Path) != m.device {
				return true
			} else if i := slices.Index(wanted, m.Mount); i >= 0 {
				wanted = slices.Delete(wanted, i, i+1)
				return false
			}
			_ = unix.Unmount(m.Path, unix.MNT_DETACH) // One that the guest has pinned in place is refused by the server all the same.
			return true
		})
		for _, m := range wanted {
			if failure := v.mount(m); failure != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", m.Path, failure))
			}
		}
		return err
	})
}

func (v *volumes) mount(m protocol.Mount) error {
	if err := os.MkdirAll(m.Path, 0o755); err != nil {
		return cmp.Or(errors.Unwrap(err), err)
	} else if err := volumefs.Mount(v.line, m); err != nil {
		return err
	}
	v.mounted = append(v.mounted, mounted{m, deviceOf(m.Path)})
	return nil
}

// deviceOf makes no call, which a volume that is gone would refuse.
func deviceOf(path string) uint64 {
	var stat unix.Statx_t
	_ = unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, 0, &stat)
	return unix.Mkdev(stat.Dev_major, stat.Dev_minor)
}

// inMountsOf runs work on a thread that ends afterwards.
func inMountsOf(process *os.Process, work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		namespace, err := unix.Open(fmt.Sprintf("/proc/%d/ns/mnt", process.Pid), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err == nil {
			err = errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(namespace, unix.CLONE_NEWNS), unix.Close(namespace))
		}
		if err == nil {
			err = work()
		}
		done <- err
	}()
	return <-done
}

// The main thread cannot end, so no other goroutine may get it.
func init() { runtime.LockOSThread() }
