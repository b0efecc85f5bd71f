// Package fence freezes a node's sandboxes once its lease has run out, before another node may take them.
//
// A process of its own does that, the keeper, since the sandboxes outlive a server that has died or hangs.
// The server gives it the deadline through a file that both have mapped.
package fence

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/cgroup"
)

const (
	command = "fence-keeper"
	// version is the file's first word, and the deadline its second, in nanoseconds since boot.
	version  = 1
	fileSize = 16
)

// sinceBoot goes on while the host sleeps, and is the same for all processes.
func sinceBoot() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // It cannot fail.
	return now.Nano()
}

// Moment is a reading of the fence's clock.
type Moment int64

// Now returns one.
func Now() Moment { return Moment(sinceBoot()) }

// Add returns a later one.
func (m Moment) Add(d time.Duration) Moment { return m + Moment(d) }

type deadlineFile struct {
	*os.File
	mapped []byte
}

func openDeadline(name string) (f deadlineFile, err error) {
	if f.File, err = os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return f, err
	}
	if info, _ := f.Stat(); info.Size() < fileSize {
		_, err = f.Write(binary.NativeEndian.AppendUint64(binary.NativeEndian.AppendUint64(nil, version), 0))
	}
	if err == nil {
		f.mapped, err = unix.Mmap(int(f.Fd()), 0, fileSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		return f, errors.Join(err, f.Close())
	} else if found := binary.NativeEndian.Uint64(f.mapped); found != version {
		return f, errors.Join(fmt.Errorf("%s has format %d, and this build knows %d", name, found, version), unix.Munmap(f.mapped), f.Close())
	}
	return f, nil
}

func (f deadlineFile) deadline() *atomic.Int64 { return (*atomic.Int64)(unsafe.Pointer(&f.mapped[8])) }

// Fence is the server's side.
type Fence struct {
	file    deadlineFile
	cgroups *cgroup.Tree
	// keeper is the one that this server has started, if any.
	keeper int
}

// Open leaves the deadline as the last server has set it.
func Open(file string, cgroups *cgroup.Tree) (*Fence, error) {
	if err := cgroups.CheckFreezer(); err != nil {
		return nil, fmt.Errorf("a node must be able to freeze its sandboxes: %w", err)
	}
	opened, err := openDeadline(file)
	return &Fence{file: opened, cgroups: cgroups}, err
}

// Extend lets the sandboxes run until a moment. It first starts a keeper if there is none.
func (f *Fence) Extend(until Moment) error {
	if unix.Flock(int(f.file.Fd()), unix.LOCK_SH|unix.LOCK_NB) == nil {
		_ = unix.Flock(int(f.file.Fd()), unix.LOCK_UN) // It was just taken.
		if err := f.startKeeper(); err != nil {
			return fmt.Errorf("start the fence's keeper: %w", err)
		}
	}
	f.file.deadline().Store(int64(until))
	return nil
}

// Cap is Extend, but keeps an earlier deadline.
func (f *Fence) Cap(until Moment) error {
	return f.Extend(min(until, cmp.Or(Moment(f.file.deadline().Load()), until)))
}

func (f *Fence) startKeeper() error {
	if f.keeper != 0 {
		if ended, _ := unix.Wait4(f.keeper, nil, unix.WNOHANG, nil); ended == 0 {
			return nil // It is still starting.
		}
	}
	dirs, err := f.cgroups.LauncherDirs()
	if err != nil {
		return err
	}
	f.keeper, err = cgroup.Start(dirs, "/proc/self/exe", []string{"ramet", command, f.file.Name(), f.cgroups.Path()},
		&syscall.ProcAttr{Dir: "/", Sys: &syscall.SysProcAttr{Setsid: true}})
	return err
}

// KillAll ends the sandboxes without thawing them first.
func (f *Fence) KillAll() {
	for _, id := range f.cgroups.IDs() {
		f.cgroups.Group(id).Kill()
	}
}

// Close leaves the keeper running.
func (f *Fence) Close() error { return errors.Join(unix.Munmap(f.file.mapped), f.file.Close()) }

// RunIfAsked does not return in a keeper.
func RunIfAsked() {
	if len(os.Args) != 4 || os.Args[1] != command {
		return
	}
	file, fileErr := openDeadline(os.Args[2])
	cgroups, err := cgroup.Find(os.Args[3])
	if fileErr == nil && err == nil && unix.Flock(int(file.Fd()), unix.LOCK_EX) == nil {
		keep(file, cgroups)
	}
	os.Exit(1)
}

// keep ends only with its cgroup.
func keep(file deadlineFile, cgroups *cgroup.Tree) {
	const interval = 100 * time.Millisecond
	// Each is frozen once, since one that is killed is thawed to die. An earlier keeper may have frozen any.
	for frozen, mayBeFrozen := make(map[string]bool), true; ; {
		left := time.Duration(file.deadline().Load() - sinceBoot())
		if left > 0 && !mayBeFrozen {
			time.Sleep(min(left, 5*interval))
			continue
		}
		for _, id := range cgroups.IDs() {
			if left > 0 {
				cgroups.Group(id).Thaw()
			} else if !frozen[id] {
				frozen[id] = cgroups.Group(id).Freeze() == nil
			}
		}
		if mayBeFrozen = left <= 0; left > 0 {
			clear(frozen)
		}
		time.Sleep(interval)
		runtime.KeepAlive(file.File) // It has the lock.
	}
}
