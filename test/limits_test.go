package test

import (
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"ramet/internal/app/server"
	"ramet/internal/sys/cgroup"
	ramet "ramet/sdk/go"
)

func TestOutOfMemory(t *testing.T) {
	inSandboxOnce(t, ramet.CreateOptions{MemoryMiB: 256}, func(t *testing.T, b *box) {
		neighbour := b.server.box(usual)
		bystander := b.start(ramet.Command{Line: "python3 -c 'b = b\"x\" * 2**24; print(\"up\", flush=True); input(); print(len(b))'", StdinOpen: true})
		b.awaitOutput(bystander, "up")
		b.run("truncate -s 1G big")
		for _, line := range []string{
			`python3 -c 'b = b"x" * 2**31'`,
			`python3 -c 'open("big", "rb").read()'`,
			`dd if=/dev/zero of=/dev/null bs=1G count=2 iflag=fullblock`,
			`python3 -c 'import mmap; m = mmap.mmap(-1, 2**30); [m.write(b"x" * 2**20) for _ in range(1024)]'`,
			// Touched sparsely first, so that filling it takes no fault that the sentry sees.
			`python3 -c 'import mmap, ctypes; m = mmap.mmap(-1, 2**31, mmap.MAP_PRIVATE); m[::2**21] = b"x" * 1024; ctypes.memset(ctypes.addressof(ctypes.c_char.from_buffer(m)), 1, 2**31)'`,
			`for i in 1 2 3 4; do tail /dev/zero & done; wait -n; wait; exit 137`,
		} {
			if result := b.exec(ramet.Command{Line: line}); result.Outcome != ramet.OutOfMemory {
				t.Fatalf("%s: %+v", line, result)
			}
		}
		// Memory that is only reserved costs nothing.
		b.run(`python3 -c 'import threading, time; b = bytes(2**32); open("/etc/passwd", "rb").read(2**30); [threading.Thread(target=time.sleep, args=(0.5,)).start() for _ in range(150)]'`)
		equal(t, b.size(), "2 256 20480")
		must(t, b.process(bystander).Write(bounded(t), []byte("\n")))
		equal(t, b.finish(bystander).Stdout, "up\n16777216\n")
		equal(t, neighbour.run("echo fine"), "fine")
	})
}

func TestFullMemoryFilesystems(t *testing.T) {
	inSandbox(t, ramet.CreateOptions{MemoryMiB: 256}, func(t *testing.T, b *box) {
		b.run("sudo mount -t tmpfs -o size=10g none /mnt")
		for _, dir := range []string{"/dev", "/dev/shm", "/mnt"}[:byBackEnd(3, 2)] { // Linux lets root make one too large.
			for _, fill := range []string{"dd if=/dev/zero bs=1M count=1000 of=", "fallocate -l 1G "} {
				result := b.exec(ramet.Command{Line: fill + dir + "/big", User: "root"})
				equal(t, result.Outcome, ramet.Exited)
				contains(t, result.Stderr, "No space left")
				b.run("sudo rm " + dir + "/big")
			}
		}
	})
}

func TestFullDisk(t *testing.T) {
	inSandbox(t, ramet.CreateOptions{MemoryMiB: 64, DiskMiB: 256}, func(t *testing.T, b *box) {
		b.run("echo old >kept")
		for _, name := range []string{"big", "/tmp/big"} {
			contains(t, b.exec(ramet.Command{Line: "dd if=/dev/zero bs=1M count=512 of=" + name}).Stderr, "No space left")
			refused(t, errorOf(b.files().Upload(bounded(t), "kept", randomStream(8<<20, 6), 0)), ramet.NoSpace, "no space left")
			equal(t, b.run("cat kept; rm "+name), "old")
		}
		must(t, errorOf(b.files().Upload(bounded(t), "kept", randomStream(8<<20, 6), 0)))
	})
}

func TestTooManyFiles(t *testing.T) {
	b := startServer(t).box(ramet.CreateOptions{MemoryMiB: 64, DiskMiB: 160})
	contains(t, b.exec(ramet.Command{Line: `mkdir d; cd d; python3 -c 'import os; [os.mknod(str(i)) for i in range(100000)]'`}).Stderr, "No space left")
	equal(t, b.run("ls d | wc -l") > "16000", true)
	b.run("rm -r d; touch again")
}

func TestForkBomb(t *testing.T) {
	s := startServer(t)
	b, neighbour := s.box(ramet.CreateOptions{MaxProcesses: 128}), s.box(usual)
	result := b.exec(ramet.Command{Line: `sh -c 'while :; do sleep 1000 & done'; pkill sleep; exit 1`, Timeout: 5 * time.Second * slowdown})
	contains(t, result.Stderr, "fork")
	contains(t, result.Detail, "limit of 120 processes")
	b.run("pkill sleep; true")

	bomb := b.start(ramet.Command{Line: "f() { f | f & }; f; sleep 1000"})
	b.await("grep -q 'max [1-9]' /sys/fs/cgroup/commands/*/pids.events")
	equal(t, b.run("echo alive"), "alive")
	equal(t, neighbour.run("echo alive"), "alive")
	must(t, b.process(bomb).Kill(bounded(t)))
	b.await("[ $(ps -e | wc -l) -lt 10 ]")
}

// The host's own limits must leave room for as many processes as the guest's allow.
func TestDefaultProcessLimitIsReachable(t *testing.T) {
	b := startServer(t).box(ramet.CreateOptions{MemoryMiB: 512})
	result := b.exec(ramet.Command{Argv: []string{"sh", "-c", "while :; do sleep 1000 & done"}})
	contains(t, result.Detail, "limit of 480 processes")
	b.run("pkill sleep")
}

func TestCPULimit(t *testing.T) {
	if runtime.NumCPU() < 2 {
		t.Fatal("this test needs two CPUs")
	}
	s := startServer(t)
	b := s.box(ramet.CreateOptions{CPUs: 1})
	equal(t, b.run("nproc"), "1")
	mounts, err := cgroup.FindMounts()
	must(t, err)
	group := mounts.CPU + "/" + server.CgroupName(s.dataDir) + "/sandboxes/" + b.sandbox.ID
	file := "/cpu.cfs_quota_us"
	if mounts.V2 {
		file = "/cpu.max"
	}
	quota, err := os.ReadFile(group + file)
	must(t, err)
	equal(t, strings.Fields(string(quota))[0], "100000")
	if onMicroVM { // Its one CPU is one thread, which reaches the quota only on an idle host.
		return
	}
	b.start(ramet.Command{Line: "for i in 1 2 3 4; do while :; do :; done & done; wait"})
	eventually(t, "the kernel throttles the sandbox", func() bool {
		stat, err := os.ReadFile(group + "/cpu.stat")
		must(t, err)
		return strings.Contains(string(stat), "nr_throttled") && !strings.Contains(string(stat), "nr_throttled 0")
	})
}

// The sentry's own limits come first, so no sandbox in these tests reaches the kernel's.
func TestKernelBackstop(t *testing.T) {
	const mib = 1 << 20
	dataDir := t.TempDir()
	tree, err := cgroup.Open("", server.CgroupName(dataDir), 512*mib)
	must(t, err)
	t.Cleanup(func() {
		must(t, tree.RemoveIfEmpty())
		equal(t, cgroupsOf(dataDir), nil)
	})
	hold := func(id, size string) cgroup.Group {
		group, err := tree.Create(id, cgroup.Limits{CPUs: 1, MemoryBytes: 64 * mib, Tasks: 8})
		must(t, err)
		t.Cleanup(func() { must(t, group.Destroy()) })
		pid, err := cgroup.Start(group.Dirs(), "/bin/dd", []string{"dd", "if=/dev/zero", "of=/dev/null", "bs=" + size},
			&syscall.ProcAttr{Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{}})
		must(t, err)
		go func() { _, _ = syscall.Wait4(pid, nil, 0, nil) }()
		return group
	}
	modest, greedy := hold("modest", "32M"), hold("greedy", "128M")
	must(t, modest.SetIdle(true))
	must(t, modest.SetIdle(false))
	eventually(t, "the kernel kills what passes its limit", greedy.OOMKilled)
	eventually(t, "the other's use is counted", func() bool { return modest.MemoryInUse() >= 32*mib && modest.CPUTime() > 0 })

	// When a server starts with a smaller budget, it is for the monitor to choose what ends.
	must(t, errorOf(cgroup.Open("", server.CgroupName(dataDir), 16*mib)))
	equal(t, []bool{modest.OOMKilled(), tree.Sandboxes.MemoryInUse() >= 32*mib}, []bool{false, true})
}

func TestMemoryPressurePausesTheLargest(t *testing.T) {
	s := startServer(t, func(o *server.Options) { o.Limits.MemoryMiB, o.Limits.QueueTimeout = 512, time.Second*slowdown })
	small, large := s.box(usual), s.box(usual)
	small.occupy(50)
	large.run("echo kept >file")
	refused(t, errorOf(large.sandbox.Exec(bounded(t), occupying(900))), ramet.SandboxPaused, "short of memory")
	must(t, errorOf(large.sandbox.Pause(bounded(t), ramet.PauseOptions{FilesOnly: true})))
	equal(t, large.run("cat file"), "kept")
	large.remove()
	equal(t, small.run("pgrep -c python3"), "1")

	// Admission goes by what is really used.
	filler := small.occupy(byBackEnd(385, 200))
	eventually(t, "a create is refused for memory", func() bool {
		extra, err := s.Create(bounded(t), usual)
		if err == nil {
			if must(t, extra.Delete(bounded(t))); onMicroVM { // Its kernel's and QEMU's share varies, so this goes in steps.
				small.occupy(20)
			}
			return false
		}
		refused(t, err, ramet.Unavailable, "memory is in use")
		return true
	})
	must(t, small.process(filler).Kill(bounded(t)))
	eventually(t, "there is room again", func() bool { return errorOf(s.Create(bounded(t), usual)) == nil })
}
