// Package fence freezes a node's sandboxes once its lease has run out, before another node may take them.
//
// The sandboxes outlive a server that has died or hangs, so a separate process does the freezing: the watchdog.
// The server gives the watchdog the deadline through a file that both have mapped.
package fence

import (
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/cgroup"
)

// Fence is the server's side. It sets the deadline, and sees to it that a watchdog runs.
type Fence struct {
	deadline *deadlineFile
	cgroups  *cgroup.Tree
	// watchdogPID is zero unless this server has started a watchdog.
	watchdogPID int
}

// Open leaves the deadline as the last server has set it.
func Open(file string, cgroups *cgroup.Tree) (*Fence, error) {
	if err := cgroups.CheckFreezer(); err != nil {
		return nil, fmt.Errorf("a node must be able to freeze its sandboxes: %w", err)
	}
	deadline, err := openDeadlineFile(file)
	if err != nil {
		return nil, err
	}
	return &Fence{deadline: deadline, cgroups: cgroups}, nil
}

// Extend lets the sandboxes run until a moment. It first starts a watchdog if there is none.
func (f *Fence) Extend(until Moment) error {
	if err := f.ensureWatchdog(); err != nil {
		return fmt.Errorf("start the fence's watchdog: %w", err)
	}
	f.deadline.store(until)
	return nil
}

// Cap is Extend, but keeps an earlier deadline.
func (f *Fence) Cap(until Moment) error {
	if current := f.deadline.load(); current != 0 {
		until = min(until, current)
	}
	return f.Extend(until)
}

func (f *Fence) ensureWatchdog() error {
	if f.deadline.isLocked() || f.isWatchdogStarting() {
		return nil
	}
	dirs, err := f.cgroups.LauncherDirs()
	if err != nil {
		return err
	}
	args := []string{"ramet", watchdogCommand, f.deadline.file.Name(), f.cgroups.Path()}
	attributes := &syscall.ProcAttr{Dir: "/", Sys: &syscall.SysProcAttr{Setsid: true}}
	f.watchdogPID, err = cgroup.Start(dirs, "/proc/self/exe", args, attributes)
	return err
}

// isWatchdogStarting reports whether the last watchdog that this server started is alive. It reaps one that has ended.
func (f *Fence) isWatchdogStarting() bool {
	if f.watchdogPID == 0 {
		return false
	}
	ended, _ := unix.Wait4(f.watchdogPID, nil, unix.WNOHANG, nil)
	return ended == 0
}

// KillAll ends the sandboxes without letting them run again.
func (f *Fence) KillAll() {
	for _, id := range f.cgroups.IDs() {
		f.cgroups.Group(id).Kill()
	}
}

// Close leaves the watchdog running.
func (f *Fence) Close() error { return f.deadline.close() }
