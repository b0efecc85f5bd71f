package test

import (
	"testing"

	ramet "ramet/sdk/go"
)

func (b *box) resize(size ramet.Size) {
	b.t.Helper()
	must(b.t, errorOf(b.sandbox.Resize(bounded(b.t), size)))
}

// size returns the CPUs, memory and disk that the sandbox sees.
func (b *box) size() string {
	b.t.Helper()
	if onMicroVM { // Its kernel has memory of its own, and its file system takes a part of the disk.
		return b.run(`echo $(nproc) $(($(</sys/fs/cgroup/commands/memory.max) >> 20)) $(awk '$1 != "" { print $1 / 256 }' <(sudo od -An -tu4 -j1028 -N4 /dev/vdb))`)
	}
	return b.run(`echo $(nproc) $(free -m | awk '/Mem/ {print $2}') $(df -m --output=size / | tail -1)`)
}

func TestDiskGrows(t *testing.T) {
	s := startServer(t)
	b := s.box(ramet.CreateOptions{CPUs: 1, MemoryMiB: 128, DiskMiB: 16})
	const takeDisk = "head -c 30M /dev/zero >large"
	contains(t, b.fails(takeDisk), "No space")
	b.resize(ramet.Size{DiskMiB: 48})
	b.run(takeDisk)
	b.pause()
	b.resize(ramet.Size{DiskMiB: 3000})
	b.run(takeDisk + "r")
	equal(t, b.size(), "1 128 3000")
	other := s.box(ramet.CreateOptions{Snapshot: b.snapshot("").ID, FilesOnly: true, CPUs: 2, MemoryMiB: 200, DiskMiB: 4000})
	equal(t, []string{other.size(), other.run("cat large larger | wc -c")}, []string{"2 200 4000", itoa(60 << 20)})
}

func TestResize(t *testing.T) {
	onlyOnGVisor(t, "way to add CPUs or memory")
	s := startServerProcess(t)
	ctx, b := bounded(t), s.box(ramet.CreateOptions{CPUs: 1, MemoryMiB: 128, DiskMiB: 16, History: &ramet.History{}})
	const takeMemory, takeDisk = `python3 -c 'b"x" * (400 << 20)'`, "head -c 30M /dev/zero >large"
	add := b.remember()
	add(b, "a")
	equal(t, b.exec(ramet.Command{Line: takeMemory}).Outcome, ramet.OutOfMemory)
	contains(t, b.exec(ramet.Command{Line: takeDisk + "; rm large"}).Stderr, "No space")

	s.script("/", "ramet resize --cpus 3 --memory-mib 600 "+b.sandbox.ID)
	equal(t, []string{b.size(), b.run(takeMemory), add(b, "b")}, []string{"3 600 16", "", "ab"})
	equal(t, b.run(`for i in 1 2 3 4; do taskset -c 2 timeout 0.2 yes >/dev/null & done; wait; cat /sys/devices/system/cpu/online`), "0-2")

	// It shrinks only as far as it fits, and is then held to that.
	holder := b.start(ramet.Command{Line: `python3 -uc 'import time; x = b"x" * (200 << 20); print("held"); time.sleep(1000)'`})
	b.awaitOutput(holder, "held")
	refused(t, errorOf(b.sandbox.Resize(ctx, ramet.Size{CPUs: 1, MemoryMiB: 128})), ramet.Conflict, "MiB of memory")
	equal(t, b.size(), "3 600 16")
	large, err := b.sandbox.Snapshot(ctx, ramet.SnapshotOptions{})
	must(t, err)
	b.run("pkill -KILL python3; while pgrep python3; do :; done")
	b.resize(ramet.Size{CPUs: 2, MemoryMiB: 128})
	equal(t, b.exec(ramet.Command{Line: takeMemory}).Outcome, ramet.OutOfMemory)
	refused(t, errorOf(b.sandbox.RollBack(ctx, large.ID)), ramet.Conflict, "does not fit")
	equal(t, s.box(ramet.CreateOptions{Snapshot: large.ID, CPUs: 1, DiskMiB: 40}).size(), "1 600 40")

	b.pause()
	refused(t, errorOf(b.sandbox.Resize(ctx, ramet.Size{MemoryMiB: 64})), ramet.Conflict, "resume it")
	b.resize(ramet.Size{MemoryMiB: 256})
	b.resize(ramet.Size{MemoryMiB: 128, DiskMiB: 64})
	refused(t, errorOf(b.sandbox.Resize(ctx, ramet.Size{DiskMiB: 32})), ramet.InvalidArgument, "only grow")
	child := b.fork(1)[0]
	b.restart(func() {})
	equal(t, []string{b.size(), b.run(takeDisk), add(b, "c"), child.size()}, []string{"2 128 64", "", "abc", "2 128 64"})
	must(t, errorOf(b.sandbox.Rewind(ctx, 3)))
	equal(t, b.size(), "2 128 64")

	// The quota counts the size of the moment, and a fork brings its own when it is promoted.
	must(t, s.SetQuota(ctx, "default", ramet.Quota{Use: ramet.Use{CPUs: 6}}))
	refused(t, errorOf(child.sandbox.Resize(ctx, ramet.Size{CPUs: 4})), ramet.LimitReached, "6 CPUs")
	child.resize(ramet.Size{CPUs: 3})
	b.pause()
	refused(t, errorOf(b.sandbox.Resize(ctx, ramet.Size{CPUs: 7})), ramet.LimitReached, "alone")
	must(t, errorOf(child.sandbox.Promote(ctx, ramet.PromoteOptions{})))
	_, used, err := s.Quota(ctx, "default")
	equal(t, []any{b.size(), b.describe().CPUs, used, err}, []any{"3 128 64", 3, ramet.Use{Sandboxes: 2, CPUs: 4, MemoryMiB: 728}, nil})
}
