package inner

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Below the sandbox's cgroup.
const (
	agentCgroup    = "/agent"
	commandsCgroup = "/commands"
)

// freezer stops the sandbox's processes for a save, so that none of a copy's runs under its parent's identity.
type freezer struct {
	// frozen are the cgroups that it has to thaw, but for the agent's.
	frozen      []string
	agentFrozen bool
}

// patience is for a process in a long system call. That runs none of its own code afterwards either.
const freezeTimeout = 2 * time.Second

// freeze also writes the files to the disk, so that the disk alone has them.
func (f *freezer) freeze(agent *os.Process, flush func()) error {
	if agent == nil {
		return nil // A helper has no sandbox.
	}
	deadline := time.Now().Add(freezeTimeout)
	err := write(sandboxCgroup+agentCgroup+"/cgroup.freeze", "1")
	f.agentFrozen = err == nil
	awaitFrozen(deadline, sandboxCgroup+agentCgroup)
	// The commands' own cgroup stays thawed, since a copy's agent must be able to start more in it.
	for _, group := range append(cgroupsIn(sandboxCgroup), cgroupsIn(sandboxCgroup+commandsCgroup)...) {
		if !mayFreeze(group, agent.Pid) {
			continue
		}
		if err := write(group+"/cgroup.freeze", "1"); err == nil {
			f.frozen = append(f.frozen, group)
		}
	}
	awaitFrozen(deadline, f.frozen...)
	flush()
	return syncDisk()
}

func syncDisk() error {
	disk, err := unix.Open(diskDir, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(disk)
	err = unix.Syncfs(disk)
	if err == unix.ENOSPC {
		return nil // The program that filled the disk has been told.
	}
	return os.NewSyscallError("write the files to the disk", err)
}

// cgroupsIn leaves out the agent's cgroup, and the parent of the commands' cgroups.
func cgroupsIn(dir string) (groups []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		group := dir + "/" + entry.Name()
		if entry.IsDir() && group != sandboxCgroup+agentCgroup && group != sandboxCgroup+commandsCgroup {
			groups = append(groups, group)
		}
	}
	return groups
}

// mayFreeze leaves out one that is frozen already, and one that the agent waits for:
// it has no process yet, or only one that has yet to exec and so shares the agent's memory.
func mayFreeze(group string, agent int) bool {
	if read(group+"/cgroup.events") != "populated 1\nfrozen 0\n" {
		return false
	}
	first, _, _ := strings.Cut(read(group+"/cgroup.procs"), "\n")
	pid, err := strconv.Atoi(first)
	return err != nil || !shareMemory(agent, pid)
}

func shareMemory(a, b int) bool {
	const compareMemory = 1
	order, _, errno := unix.Syscall(unix.SYS_KCMP, uintptr(a), uintptr(b), compareMemory)
	return errno == 0 && order == 0
}

func awaitFrozen(deadline time.Time, groups ...string) {
	for _, group := range groups {
		wait := 50 * time.Microsecond
		for strings.HasSuffix(read(group+"/cgroup.events"), "frozen 0\n") && time.Now().Before(deadline) {
			time.Sleep(wait)
			wait += wait / 2
		}
	}
}

func (f *freezer) thawAgent() error {
	if !f.agentFrozen {
		return nil
	}
	f.agentFrozen = false
	return write(sandboxCgroup+agentCgroup+"/cgroup.freeze", "0")
}

// thaw goes on after a failure, so that as much as possible runs again.
func (f *freezer) thaw() error {
	var failures []error
	for _, group := range f.frozen {
		err := write(group+"/cgroup.freeze", "0")
		wasKilled := errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ENODEV)
		if !wasKilled {
			failures = append(failures, err)
		}
	}
	f.frozen = nil
	failures = append(failures, f.thawAgent())
	return errors.Join(failures...)
}
