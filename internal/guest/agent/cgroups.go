package agent

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Each command runs in a cgroup of its own under this one. Unlike a process
// group or a session, a cgroup cannot be left by forking or by setsid.
const commandsCgroup = "/sys/fs/cgroup/commands"

type cgroups struct {
	maxProcesses atomic.Int64
	last         atomic.Uint64

	mu sync.Mutex
	// lingering are the groups whose command has ended, and left processes behind.
	lingering []lingering
	// emptiedAt is when the last of those went.
	emptiedAt time.Time
}

type lingering struct {
	group cgroup
	gone  func()
}

func (l lingering) tryRemove() bool {
	removed := unix.Rmdir(string(l.group)) != unix.EBUSY
	if removed && l.gone != nil {
		l.gone()
	}
	return removed
}

type cgroup string

func (c *cgroups) prepare(maxProcesses int) error {
	// A microVM has the directory already.
	if err := os.MkdirAll(commandsCgroup, 0o755); err != nil {
		return err
	}
	all := cgroup(commandsCgroup)
	if err := all.write("cgroup.subtree_control", "+pids +memory"); err != nil {
		return err
	}
	return c.limit(maxProcesses, nil)
}

// limit sets the limit of all commands together, and that of each: of the groups that exist, and of later ones.
func (c *cgroups) limit(maxProcesses int, existing []cgroup) error {
	c.maxProcesses.Store(int64(maxProcesses))
	for _, group := range existing {
		if err := group.write("pids.max", strconv.Itoa(c.perCommand())); err != nil {
			return err
		}
	}
	return cgroup(commandsCgroup).write("pids.max", strconv.Itoa(maxProcesses))
}

// perCommand leaves some room, so that one runaway command cannot keep the
// next, which may be sent to end it, from starting.
func (c *cgroups) perCommand() int {
	all := int(c.maxProcesses.Load())
	return all - all/16
}

func (c *cgroups) create() (cgroup, error) {
	group := cgroup(fmt.Sprintf("%s/%d", commandsCgroup, c.last.Add(1)))
	if err := os.Mkdir(string(group), 0o755); err != nil {
		return "", err
	}
	if err := group.write("pids.max", strconv.Itoa(c.perCommand())); err != nil {
		c.remove(group, nil)
		return "", err
	}
	return group, nil
}

// remove removes a group now, or once its last process has gone, and then calls gone.
func (c *cgroups) remove(group cgroup, gone func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := lingering{group: group, gone: gone}
	if !l.tryRemove() {
		c.lingering = append(c.lingering, l)
	}
}

func (c *cgroups) removeEmptied() {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := len(c.lingering)
	c.lingering = slices.DeleteFunc(c.lingering, lingering.tryRemove)
	if len(c.lingering) < before {
		c.emptiedAt = time.Now()
	}
}

// busy reports whether a process of the group is running, as opposed to waiting.
func (g cgroup) busy() bool {
	for pid := range bytes.FieldsSeq(readSmall(string(g) + "/cgroup.procs")) {
		stat := readSmall("/proc/" + string(pid) + "/stat")
		afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
		if bytes.HasPrefix(afterName, []byte(" R")) || bytes.HasPrefix(afterName, []byte(" D")) {
			return true
		}
	}
	return false
}

// thrashing reports whether the group has had to read more than its whole memory again. Near the limit,
// Linux drops and rereads a program's own code for minutes before it kills anything. gVisor never does.
func (g cgroup) thrashing() bool {
	limit, err := strconv.Atoi(string(bytes.TrimSpace(readSmall(string(g) + "/memory.max"))))
	return err == nil && g.count("memory.stat", "workingset_refault_file")*os.Getpagesize() > limit
}

// kill ends every process in the group, and waits a little for them to go, so
// that their ports and locks are free when the caller hears of it.
func (g cgroup) kill() {
	if g.write("cgroup.kill", "1") != nil {
		return // It was empty, and is gone.
	}
	for wait := time.Millisecond; wait < 2*time.Second && g.count("cgroup.events", "populated") > 0; wait += wait / 2 {
		time.Sleep(wait)
	}
}

// count reads one number from a file of "key number" lines. A missing one is zero.
func (g cgroup) count(file, key string) int {
	for line := range bytes.Lines(readSmall(string(g) + "/" + file)) {
		if value, ok := bytes.CutPrefix(bytes.TrimSpace(line), []byte(key+" ")); ok {
			n, _ := strconv.Atoi(string(value))
			return n
		}
	}
	return 0
}

func (g cgroup) write(file, value string) error { return writeSmall(string(g)+"/"+file, value, 0) }
