package cgroup

import (
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Destroy kills what is in the group, and removes it.
func (g Group) Destroy() error {
	g.KillFrozen()
	return destroy(append(g.Dirs(), g.freezerDir()...))
}

// destroy removes cgroups in order, and kills the processes that keep one from being removed.
func destroy(dirs []string) error {
	deadline := time.Now().Add(time.Minute)
	for _, dir := range dirs {
		if err := removeGroupDir(dir, deadline); err != nil {
			return err
		}
	}
	return nil
}

func removeGroupDir(dir string, deadline time.Time) error {
	for wait := time.Millisecond; ; wait = min(2*wait, 100*time.Millisecond) {
		err := unix.Rmdir(dir)
		if err == nil || err == unix.ENOENT {
			return nil
		}
		if err != unix.EBUSY || time.Now().After(deadline) {
			return &fs.PathError{Op: "remove cgroup", Path: dir, Err: err}
		}
		killMembers(dir)
		time.Sleep(wait)
	}
}

// KillFrozen ends a group that v1 has frozen, since no signal alone could.
func (g Group) KillFrozen() {
	if dirs := g.freezerDir(); dirs != nil && unix.Access(dirs[0], unix.F_OK) == nil {
		g.Kill()
	}
}

// Kill ends the group's processes. Frozen ones run no further instruction.
func (g Group) Kill() {
	killMembers(path.Join(g.mounts.PIDs, g.path))
	g.Thaw()
}

// killMembers opens a pidfd for each process, and then checks again that the process is a member,
// since its number could have been given to an unrelated process in between.
func killMembers(dir string) {
	pidfds := make(map[string]int)
	for _, member := range membersOf(dir) {
		pid, _ := strconv.Atoi(member) // Zero is no process of this namespace.
		if pid <= 0 || !hasMainThread(dir, member) {
			continue
		}
		fd, err := unix.PidfdOpen(pid, 0)
		if err != nil {
			continue
		}
		defer unix.Close(fd)
		pidfds[member] = fd
	}
	for _, member := range membersOf(dir) {
		if fd, ok := pidfds[member]; ok {
			_ = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0) // It may have ended by itself.
		}
	}
}

// membersOf returns the ids of a cgroup's processes. A cgroup that is gone has none.
func membersOf(dir string) []string {
	content, _ := os.ReadFile(dir + "/cgroup.procs")
	return strings.Fields(string(content))
}

// hasMainThread reports whether a listed process really belongs to a cgroup. On v1 the list also has
// the server itself while one of its threads is in the cgroup for Start.
func hasMainThread(dir, pid string) bool {
	threads, err := os.ReadFile(dir + "/tasks")
	if err != nil {
		return true // Only v1 has the file.
	}
	return strings.Contains("\n"+string(threads), "\n"+pid+"\n")
}
