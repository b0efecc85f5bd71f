package inner

import (
	"errors"
	"os"
	"slices"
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
const patience = 2 * time.Second

// hold also writes the files to the disk, so that the disk alone has them.
func (f *freezer) hold(agent *os.Process, flush func()) error {
	if agent == nil {
		return nil // A helper has no sandbox.
	}
	deadline := time.Now().Add(patience)
	f.agentFrozen = write(sandboxCgroup+agentCgroup+"/cgroup.freeze", "1") == nil
	awaitFrozen(deadline, sandboxCgroup+agentCgroup)
	// Not the commands' own cgroup, in which a copy's agent must be able to start more.
	for _, group := range append(cgroupsIn(sandboxCgroup), cgroupsIn(sandboxCgroup+commandsCgroup)...) {
		if mayFreeze(group, agent.Pid) && write(group+"/cgroup.freeze", "1") == nil {
			f.frozen = append(f.frozen, group)
		}
	}
	awaitFrozen(deadline, f.frozen...)
	flush()
	disk, err := unix.Open(diskDir, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(disk)
	if err := unix.Syncfs(disk); err != nil && err != unix.ENOSPC { // A program that filled the disk has been told.
		return os.NewSyscallError("write the files to the disk", err)
	}
	return nil
}

func cgroupsIn(dir string) (groups []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if name := "/" + entry.Name(); entry.IsDir() && (dir != sandboxCgroup || !slices.Contains([]string{agentCgroup, commandsCgroup}, name)) {
			groups = append(groups, dir+name)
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
	const compareMemory = 1
	order, _, errno := unix.Syscall(unix.SYS_KCMP, uintptr(agent), uintptr(pid), compareMemory)
	return err != nil || errno != 0 || order != 0
}

func awaitFrozen(deadline time.Time, groups ...string) {
	for _, group := range groups {
		for wait := 50 * time.Microsecond; strings.HasSuffix(read(group+"/cgroup.events"), "frozen 0\n") && time.Now().Before(deadline); wait += wait / 2 {
			time.Sleep(wait)
		}
	}
}

func (f *freezer) releaseAgent() error {
	if !f.agentFrozen {
		return nil
	}
	f.agentFrozen = false
	return write(sandboxCgroup+agentCgroup+"/cgroup.freeze", "0")
}

func (f *freezer) release() (err error) {
	for _, group := range f.frozen {
		if failure := write(group+"/cgroup.freeze", "0"); !errors.Is(failure, os.ErrNotExist) && !errors.Is(failure, unix.ENODEV) { // It may have been killed.
			err = errors.Join(err, failure)
		}
	}
	f.frozen = nil
	return errors.Join(err, f.releaseAgent())
}
