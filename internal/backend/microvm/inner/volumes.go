package inner

import (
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
	client  *volumefs.Client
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
	if v.client != nil && !v.held {
		v.client.PrepareSave()
		v.client.Lock()
		v.held = true
	}
}

func (v *volumes) release() {
	if v.held {
		v.client.Unlock()
		v.held = false
	}
}

// flush writes mapped pages back, which every copy would otherwise do again.
func (v *volumes) flush() {
	if len(v.mounted) == 0 {
		return
	}
	// A volume that refuses has told the program that wrote.
	_ = inMountsOf(v.agent, func() error {
		for _, m := range v.mounted {
			fd, err := unix.Open(m.Path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
			if err != nil {
				continue
			}
			_ = unix.Syncfs(fd)
			_ = unix.Close(fd)
		}
		return nil
	})
}

// arrange makes the wanted mounts the only ones.
func (v *volumes) arrange(agent *os.Process, wanted []protocol.Mount) error {
	if v.client != nil {
		v.client.ReclaimLeases()
	}
	if len(wanted) == 0 && len(v.mounted) == 0 {
		return nil
	}
	v.agent = agent
	if v.client == nil {
		port, err := openPort(control.VolumesPort, unix.O_NONBLOCK)
		if err != nil {
			return err
		}
		v.client = volumefs.NewClient(port)
	}
	return inMountsOf(agent, func() error {
		var failures []error
		for _, m := range v.unmountAllBut(wanted) {
			if err := v.mount(m); err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", m.Path, err))
			}
		}
		return errors.Join(failures...)
	})
}

// unmountAllBut returns those of the wanted mounts that are missing.
func (v *volumes) unmountAllBut(wanted []protocol.Mount) (missing []protocol.Mount) {
	missing = slices.Clone(wanted)
	var kept []mounted
	for _, m := range v.mounted {
		if deviceOf(m.Path) != m.device {
			continue // The guest has unmounted or covered it.
		}
		i := slices.Index(missing, m.Mount)
		if i < 0 {
			// If the guest has pinned the mount in place, the server refuses its calls all the same.
			_ = unix.Unmount(m.Path, unix.MNT_DETACH)
			continue
		}
		missing = slices.Delete(missing, i, i+1)
		kept = append(kept, m)
	}
	v.mounted = kept
	return missing
}

func (v *volumes) mount(m protocol.Mount) error {
	if err := os.MkdirAll(m.Path, 0o755); err != nil {
		// The caller names the path.
		if cause := errors.Unwrap(err); cause != nil {
			return cause
		}
		return err
	}
	if err := volumefs.Mount(v.client, m); err != nil {
		return err
	}
	v.mounted = append(v.mounted, mounted{Mount: m, device: deviceOf(m.Path)})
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
		if err := joinMountsOf(process); err != nil {
			done <- err
			return
		}
		done <- work()
	}()
	return <-done
}

func joinMountsOf(process *os.Process) error {
	namespace, err := unix.Open(fmt.Sprintf("/proc/%d/ns/mnt", process.Pid), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(namespace)
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	return unix.Setns(namespace, unix.CLONE_NEWNS)
}

// The main thread cannot end, so no other goroutine may get it.
func init() { runtime.LockOSThread() }
