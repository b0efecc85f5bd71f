package test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"ramet/internal/app/server"
	ramet "ramet/sdk/go"
)

func TestSandboxesOutliveTheServer(t *testing.T) {
	s := startServerProcess(t)
	b := s.box(ramet.CreateOptions{Env: map[string]string{"KEPT": "yes"}})
	counter := b.start(ramet.Command{Line: "n=41; read; echo $((n + 1))", StdinOpen: true})
	lapses, lapsesLater := s.box(usual), s.box(usual)
	must(t, errorOf(lapses.sandbox.SetTTL(bounded(t), time.Second)))
	must(t, errorOf(lapsesLater.sandbox.SetTTL(bounded(t), 4*time.Second*slowdown)))
	s.kill()
	time.Sleep(time.Second)
	s.startProcess()
	must(t, s.stop())
	s.startProcess()

	equal(t, b.run("echo $KEPT"), "yes")
	must(t, b.process(counter).CloseStdin(bounded(t)))
	equal(t, b.finish(counter).Stdout, "42\n")
	for _, expiring := range []*box{lapses, lapsesLater} {
		equal(t, s.awaitEnd(expiring.sandbox.ID).EndReason, "expired")
	}
	eventually(t, "only the sandbox and the pool are left", func() bool { return len(machinesOf(s.dataDir)) == 2 })
}

func (s *testServer) awaitEnd(id string) (ended *ramet.Sandbox) {
	s.t.Helper()
	eventually(s.t, "sandbox "+id+" ends", func() bool {
		var err error
		ended, err = s.Get(bounded(s.t), id)
		must(s.t, err)
		return ended.State == ramet.Ended
	})
	return ended
}

// The server dies with data in flight both ways, so the next finds the pipes in mid-frame.
func TestStreamsGoOnAfterACrash(t *testing.T) {
	s := startServerProcess(t)
	b := s.box(usual)
	const rounds = 3
	data := randomBytes(rounds<<20/2, 7)
	var echoed syncBuffer
	var streaming sync.WaitGroup
	var exit ramet.Exit
	var err error
	streaming.Go(func() {
		exit, err = b.sandbox.Stream(bounded(t), ramet.Command{Line: "echo >>runs; while head -c 50000 | tee piece && [ -s piece ]; do sleep 0.05; done"},
			ramet.Streams{Stdin: strings.NewReader(string(data)), Stdout: &echoed})
	})
	for round := range rounds {
		var uploading sync.WaitGroup
		uploading.Go(func() { _, _ = b.sandbox.Files().Upload(bounded(t), "cut", randomStream(1<<40, 8), 0) })
		eventually(t, "more has come back", func() bool { return len(echoed.String()) > (round+1)*len(data)/(rounds+2) })
		s.kill()
		uploading.Wait()
		s.startProcess()
	}
	streaming.Wait()
	must(t, err)
	equal(t, []any{exit.ExitCode, echoed.String() == string(data)}, []any{0, true})
	b.await(`[ "$(echo $(ls -A | grep -v '^\.[bp]'; wc -l <runs))" = "piece runs 1" ]`)
}

func TestChurnWithACrashLeavesNothing(t *testing.T) {
	s := startServerProcess(t, "--pool", "4")
	const poolAndSpares = 6
	count := 200 / int(slowdown)
	descriptors := func() int {
		// SQLite opens its connections as it needs them.
		return len(slices.DeleteFunc(openDescriptors(itoa(s.process.Process.Pid)), func(name string) bool { return strings.Contains(name, "ramet.db") }))
	}
	// On a slow host the server is ready before its pool is. It has the image open once for the template, and again while it starts a machine.
	eventually(t, "the pool is full", func() bool {
		started := slices.DeleteFunc(machinesOf(s.dataDir), func(id string) bool { return !s.hasStarted(id) })
		return len(started) == poolAndSpares && strings.Count(strings.Join(openDescriptors(itoa(s.process.Process.Pid)), " "), s.dataDir+"/images/") == 1
	})
	baseline := descriptors()
	done := make(chan error, count)
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			for range count / 4 {
				done <- cycle(bounded(t), s.Client)
			}
		})
	}
	eventually(t, "half are done", func() bool { return len(done) >= count/2 })
	s.kill()
	s.startProcess("--pool", "4")
	workers.Wait()
	for len(done) > 0 {
		must(t, <-done)
	}
	all, err := s.List(bounded(t), ramet.AnyState)
	must(t, err)
	equal(t, len(all), count/4*4) // No create was carried out twice.
	s.Close()
	defer func() {
		t.Log("machines:", machinesOf(s.dataDir), "descriptors:", descriptors(), "at first:", baseline)
	}()
	eventually(t, "the counts are back", func() bool { return len(machinesOf(s.dataDir)) == poolAndSpares && descriptors() <= baseline })
}

func cycle(ctx context.Context, client *ramet.Client) error {
	sandbox, err := client.Create(ctx, usual)
	if err != nil {
		return err
	}
	result, err := sandbox.Run(ctx, "ls mark 2>/dev/null; touch mark; hostname")
	if err == nil && result.Stdout != sandbox.ID+"\n" {
		err = fmt.Errorf("sandbox %s is not a fresh one: %+v", sandbox.ID, result)
	}
	if err != nil {
		return err
	}
	return sandbox.Delete(ctx)
}

func (s *testServer) launcher() string {
	s.t.Helper()
	launchers := processesOf(s.dataDir, "launcher")
	i := slices.IndexFunc(launchers, func(dir string) bool { return !strings.Contains(statusOf(dir, "NSpid"), "\t") })
	if i < 0 {
		return ""
	}
	return launchers[i]
}

func TestSandboxesOutliveTheLauncher(t *testing.T) {
	s := startServerProcess(t)
	b := s.box(usual)
	b.run("echo kept >f")
	first := s.launcher()
	must(t, syscall.Kill(pidOf(first), syscall.SIGKILL))
	eventually(t, "another launcher runs", func() bool { return s.launcher() != "" && s.launcher() != first })
	equal(t, s.box(ramet.CreateOptions{CPUs: 1}).run("echo new"), "new")
	s.kill()
	s.startProcess()
	equal(t, b.run("cat f"), "kept")
	// The list of the files that it may hand back has outlived both.
	lists := slices.DeleteFunc(cgroupsOf(s.dataDir), func(root string) bool {
		return errorOf(syscall.Getxattr(root+"/sandboxes/"+b.sandbox.ID, "user.ramet.issued", nil)) != nil
	})
	equal(t, len(lists), 1)
	equal(t, b.fork(1)[0].run("cat f"), "kept")

	// With both gone, as after a reboot, the record says so.
	s.kill()
	must(t, syscall.Kill(pidOf(s.launcher()), syscall.SIGKILL))
	s.startProcess()
	equal(t, s.awaitEnd(b.sandbox.ID).EndReason, "lost")
}

func TestSecondServerIsRefused(t *testing.T) {
	s := startServer(t)
	output, err := exec.Command(binary, "serve", "--data", s.dataDir+"/.", "--listen", "127.0.0.1:0").CombinedOutput()
	equal(t, err != nil, true)
	contains(t, string(output), "another server is using")
	equal(t, s.box(usual).run("echo fine"), "fine")
}

func TestDeadSentryCostsOneSandbox(t *testing.T) {
	s := startServer(t)
	b, neighbour := s.box(usual), s.box(usual)
	exit, err := b.sandbox.Stream(bounded(t), ramet.Command{Line: "sleep 1000"}, ramet.Streams{Started: func(*ramet.Process) {
		must(t, syscall.Kill(pidOf(s.sentryOf(b.sandbox.ID)), syscall.SIGKILL))
	}})
	must(t, err)
	equal(t, exit.Outcome, ramet.SandboxLost)
	equal(t, s.awaitEnd(b.sandbox.ID).EndReason, "lost")
	equal(t, neighbour.run("echo fine"), "fine")

	// Nor is a pool entry that has died handed out.
	var pooled string
	eventually(t, "the pool is full", func() bool {
		ids := slices.DeleteFunc(machinesOf(s.dataDir), func(id string) bool { return id == neighbour.sandbox.ID || id == b.sandbox.ID })
		pooled = strings.Join(ids, "")
		return len(ids) == 1 && s.hasStarted(pooled)
	})
	must(t, syscall.Kill(pidOf(s.sentryOf(pooled)), syscall.SIGKILL))
	eventually(t, "it is dead", func() bool { return len(processesOf(s.dataDir, "sandboxes/"+pooled)) == 0 })
	time.Sleep(100 * time.Millisecond * slowdown)
	equal(t, s.box(usual).run("echo fine"), "fine")
}

// Root in a sandbox can take the agent's descriptors, and so speak for it.
const stealChannel = `import ctypes, os
libc = ctypes.CDLL(None, use_errno=True)
channel = libc.syscall(438, os.pidfd_open(1), 4, 0)
assert channel >= 0, ctypes.get_errno()
`

func TestMisbehavingGuestCostsOnlyItself(t *testing.T) {
	s := startServer(t, func(o *server.Options) { o.SilenceLimit = 2 * time.Second * slowdown })
	neighbour := s.box(usual)
	for script, cause := range map[string]string{
		stealChannel + "os.write(channel, b'garbage' * 10)":                                                                          "protocol",
		stealChannel + "os.set_blocking(channel, True)\nwhile True: os.write(channel, bytes(65536))":                                 "protocol",
		"import os, ctypes, time\nfor t in os.listdir('/proc/1/task'): ctypes.CDLL(None).ptrace(16, int(t), 0, 0)\ntime.sleep(1000)": "stopped answering",
	} {
		b := s.box(usual)
		result := b.exec(ramet.Command{Argv: []string{"python3", "-c", "import time; time.sleep(0.1)\n" + script + "\ntime.sleep(1000)"}, User: "root"})
		if result.Outcome != ramet.SandboxLost {
			t.Fatalf("%s: %+v", script, result)
		}
		ended := s.awaitEnd(b.sandbox.ID)
		equal(t, ended.EndReason, "guest_failed")
		contains(t, ended.EndDetail, cause)
		equal(t, neighbour.run("echo fine"), "fine")
	}
	// A command that is merely quiet for longer than the limit is left alone.
	equal(t, neighbour.run(fmt.Sprintf("sleep %d; echo done", 3*slowdown)), "done")
}

func TestSentryIsJailed(t *testing.T) {
	s := startServer(t)
	b, other := s.box(usual), s.box(usual)
	sentry := s.sentryOf(b.sandbox.ID)
	for field, want := range map[string]string{"Seccomp": "2", "NoNewPrivs": "1", "CapEff": "0000000000000000", "CapPrm": "0000000000000000", "Groups": ""} {
		equal(t, field+" "+statusOf(sentry, field), field+" "+want)
	}
	uid := statusOf(sentry, "Uid")
	equal(t, strings.HasPrefix(uid, "0\t") || uid == statusOf(s.sentryOf(other.sandbox.ID), "Uid"), false)
	for _, kind := range []string{"net", "pid", "ipc"} {
		theirs, err := os.Readlink(sentry + "/ns/" + kind)
		must(t, err)
		ours, _ := os.Readlink("/proc/self/ns/" + kind)
		equal(t, theirs == ours, false)
	}
	equal(t, s.script("/", "cd "+sentry+"/root; echo *"), byBackEnd("proc sentry", "agent.erofs dev etc firmware initrd lib lib64 proc tools.erofs usr vmlinuz"))
	for _, name := range glob(sentry + "/fd/*") {
		if info, err := os.Stat(name); err == nil && info.IsDir() {
			t.Fatalf("the sentry holds a directory: %s", name)
		}
	}
	const couldNotConnect = 7
	equal(t, b.exec(ramet.Command{Line: "curl -s " + s.url + "/healthz"}).ExitCode, couldNotConnect)
}

func TestSandboxesShareNoIdentity(t *testing.T) {
	s := startServer(t)
	seen := make(map[string]bool)
	for range 4 {
		for value := range strings.FieldsSeq(s.box(usual).run(`echo $RANDOM$RANDOM$RANDOM $HOSTNAME; cat /proc/sys/kernel/random/boot_id; od -An -N8 -tx8 /dev/urandom`)) {
			if seen[value] {
				t.Fatalf("two sandboxes have %s", value)
			}
			seen[value] = true
		}
	}
	equal(t, len(seen), 16)
}
