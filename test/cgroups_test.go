package test

import (
	"strings"
	"testing"

	ramet "ramet/sdk/go"
)

// inCgroups runs lines as root in /sys/fs/cgroup, with the functions of cgroups.sh. It returns their output as one line.
func (b *box) inCgroups(lines string) string {
	b.t.Helper()
	result := b.exec(ramet.Command{Line: "(" + textOf(b.t, testdata+"/kernel/cgroups.sh") + lines + "\n)", User: "root"})
	if result.Outcome != ramet.Exited || result.ExitCode != 0 {
		b.t.Fatalf("%s: %+v", lines, result)
	}
	return strings.Join(strings.Fields(result.Stdout), " ")
}

// awaitInCgroups waits until a condition holds for inCgroups.
func (b *box) awaitInCgroups(condition string) {
	b.t.Helper()
	eventually(b.t, condition, func() bool {
		return b.inCgroups("if "+condition+"; then echo yes; fi") == "yes"
	})
}

// subtest runs one part of a test in the sandbox that all parts share.
func (b *box) subtest(name string, part func(*testing.T, *box)) {
	b.t.Run(name, func(t *testing.T) {
		part(t, &box{t: t, server: b.server, sandbox: b.sandbox})
	})
}

func TestCgroups(t *testing.T) {
	onlyOnGVisor(t, "cgroups of Ramet's own making")
	s := startServer(t)
	s.volume("work", 64)
	b := s.box(ramet.CreateOptions{CPUs: 2, MemoryMiB: 256, Mounts: []ramet.Mount{{Volume: "work", Path: "/w"}}})
	b.subtest("kill", cgroupKillsItsLargestProcess)
	b.subtest("nested", outerMemoryLimitHolds)
	b.subtest("shared", sharedPagesCountOnce)
	b.subtest("files", mappedFilesKillNothing)
	b.subtest("cpuset", cpusetNarrowsAffinity)
	b.subtest("refused", badLimitsAreRefused)
	b.subtest("fork", cgroupsHoldInAFork)
	b.subtest("root", rootCgroupShowsTheSandbox)
}

func cgroupKillsItsLargestProcess(t *testing.T, b *box) {
	equal(t, b.inCgroups(`
		mkdir kill; echo 40M >kill/memory.max
		small=$(hold kill 1)
		take kill 8
		take kill 64
		within kill unshare --pid --fork tail /dev/zero >/dev/null # The first process of a namespace ignores most signals.
		kill -0 $small
		count kill/memory.events oom_kill
		between 1 $(<kill/memory.current) 12
		between 40 $(<kill/memory.peak) 100`), "0 137 2")

	// The process that asks for the last page is not the one that dies.
	equal(t, b.inCgroups(`hold kill 26 >/dev/null; take kill 12; count kill/memory.events oom_kill`), "0 3")

	// A lower limit kills at once, though every process sleeps.
	equal(t, b.inCgroups(`
		hold kill 1 >/dev/null
		echo 1 >kill/memory.oom.group
		echo 1M >kill/memory.max
		count kill/memory.events oom_kill
		count kill/memory.events oom_group_kill`), "5 1")
	b.awaitInCgroups(`grep -q 'populated 0' kill/cgroup.events`)
}

func outerMemoryLimitHolds(t *testing.T, b *box) {
	equal(t, b.inCgroups(`
		mkdir -p outer/{a,b}; echo +memory >outer/cgroup.subtree_control
		echo 32M >outer/memory.max
		echo 1G >outer/b/memory.max
		take outer/b 20
		within outer/a dd if=/dev/zero of=/dev/shm/left bs=1M count=16 status=none
		between 16 $(count outer/a/memory.stat shmem) 16
		rmdir outer/a # Its file still counts.
		take outer/b 20
		count outer/memory.events oom
		count outer/b/memory.events oom
		count outer/b/memory.events oom_kill
		rm /dev/shm/left
		take outer/b 20`), "0 0 137 1 0 1 0")

	// No kill would free a file, so not even one call gets far past the limit.
	equal(t, b.inCgroups(`
		truncate --size 100M /tmp/zeros
		within outer/b fallocate --length 100M /dev/shm/more
		within outer/b python3 -c 'import os; os.sendfile(os.open("/dev/shm/more", os.O_WRONLY), os.open("/tmp/zeros", os.O_RDONLY), None, 100 << 20)'
		between 16 $(stat --format %s /dev/shm/more) 48
		rm /dev/shm/more`), "1 137")
}

func sharedPagesCountOnce(t *testing.T, b *box) {
	equal(t, b.inCgroups(`
		mkdir shared; echo 64M >shared/memory.max
		within shared python3 -c '
import mmap, os
private, shared = b"x" * (16 << 20), mmap.mmap(-1, 16 << 20)
shared.write(private)
for _ in range(3):
    if os.fork():
        os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
    assert private.find(b"y") == shared.find(b"y", 0)
assert 32 << 20 < int(open("shared/memory.current").read()) < 64 << 20'`), "0")
}

func mappedFilesKillNothing(t *testing.T, b *box) {
	equal(t, b.inCgroups(`
		mkdir files; echo 16M >files/memory.max
		truncate --size 20M /w/mapped /tmp/mapped
		within files python3 -c '
import mmap, os
for path in "/w/mapped", "/tmp/mapped":
    mmap.mmap(os.open(path, os.O_RDWR), 0).find(b"x")'`), "0")
}

func cpusetNarrowsAffinity(t *testing.T, b *box) {
	equal(t, b.inCgroups(`
		mkdir one; echo 1 >one/cpuset.cpus
		cat cpuset.cpus.effective one/cpuset.cpus.effective
		within one nproc
		within one grep Cpus_allowed /proc/self/status
		within one taskset -c 0 true`), "0-1 1 1 0 Cpus_allowed: 2 Cpus_allowed_list: 1 0 1")
}

func badLimitsAreRefused(t *testing.T, b *box) {
	b.inCgroups("mkdir bad")
	for line, cause := range map[string]string{
		"echo 1G >bad/memory.high":                        "Operation not supported",
		"echo 999 100000 >bad/cpu.max":                    "Invalid argument",
		"echo 9223372036854775806 >bad/cpu.max":           "Invalid argument",
		"echo max 2000000 >bad/cpu.max":                   "Invalid argument",
		"echo 1T >memory.max":                             "Operation not permitted",
		"echo max >cpu.max":                               "Operation not permitted",
		"dd if=/dev/zero of=bad/pids.max bs=1M count=1":   "Argument list too long",
		"mkdir -p bad/" + strings.Repeat("d/", 200) + "d": "Cannot allocate memory",
	} {
		contains(t, b.inCgroups("! { "+line+"; } 2>&1"), cause)
	}
}

// watchMemoryEvents waits for a change as containerd does, and prints the counts.
const watchMemoryEvents = `python3 -uc '
import ctypes, os
libc = ctypes.CDLL(None)
watcher = libc.inotify_init()
libc.inotify_add_watch(watcher, b"/sys/fs/cgroup/kept/memory.events", 2)
print("watching")
os.read(watcher, 4096)
print(open("/sys/fs/cgroup/kept/memory.events").read())'`

func cgroupsHoldInAFork(t *testing.T, parent *box) {
	parent.inCgroups(`
		mkdir kept slow; echo 48M >kept/memory.max
		hold kept 16 >/tmp/holder
		echo 10000 100000 >slow/cpu.max
		within slow sh -c 'while :; do :; done' &>/dev/null &`)
	watcher := parent.start(ramet.Command{Line: watchMemoryEvents})
	parent.awaitOutput(watcher, "watching")
	parent.awaitInCgroups(`(($(count slow/cpu.stat nr_throttled) > 0))`)
	parent.inCgroups(`echo 1 >slow/cgroup.freeze`)
	parent.awaitInCgroups(`grep -q 'frozen 1' slow/cgroup.events`)
	child := parent.fork(1)[0]
	defer child.remove()
	parent.inCgroups(`echo 1 >slow/cgroup.kill; echo 1 >kept/cgroup.kill`)
	parent.awaitInCgroups(`grep -q 'populated 0' slow/cgroup.events`)

	// The memory from before the fork counts, or this would fit.
	equal(t, child.inCgroups(`between 16 $(<kept/memory.current) 28; take kept 40; kill -0 $(</tmp/holder)`), "137")
	contains(t, child.finish(watcher).Stdout, "oom 1\n")
	equal(t, parent.inCgroups(`count kept/memory.events oom`), "0")
	equal(t, child.inCgroups(`echo 1 >kept/pids.max; within kept timeout 9 true; count kept/pids.events max`), "125 1")

	equal(t, child.inCgroups(`count slow/cgroup.events frozen`), "1")
	before := child.inCgroups(`count slow/cpu.stat usage_usec`)
	thawedAt := child.inCgroups(`echo ${EPOCHREALTIME/.}; echo 0 >slow/cgroup.freeze`)
	// Without the quota, the loop would be charged for all of its time, however busy the host is.
	child.awaitInCgroups(`used=$(($(count slow/cpu.stat usage_usec) - ` + before + `)); ((used >= 30000 && 4 * used < ${EPOCHREALTIME/.} - ` + thawedAt + `))`)
}

func rootCgroupShowsTheSandbox(t *testing.T, b *box) {
	equal(t, b.inCgroups(`cat memory.max cpu.max; between 1 $(<memory.current) 256`), itoa(256<<20)+" 200000 100000")
	b.resize(ramet.Size{CPUs: 1, MemoryMiB: 300})
	equal(t, b.inCgroups(`cat memory.max cpu.max one/cpuset.cpus.effective`), itoa(300<<20)+" 100000 100000 0")

	// The sandbox's own limit also ends the first process of a namespace.
	b.resize(ramet.Size{MemoryMiB: 128})
	equal(t, b.inCgroups(`within one unshare --pid --fork tail /dev/zero >/dev/null; count one/memory.events oom_kill`), "1")
}
