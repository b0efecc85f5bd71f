package test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/app/server"
	ramet "ramet/sdk/go"
)

func (b *box) awaitState(state ramet.State) {
	b.t.Helper()
	eventually(b.t, "it is "+string(state), func() bool { return b.describe().State == state })
}

func (b *box) resume() {
	b.t.Helper()
	must(b.t, errorOf(b.sandbox.Resume(bounded(b.t), ramet.ResumeOptions{})))
}

// awaitSave returns once all that was done before the call is in a background save.
func (b *box) awaitSave() {
	b.t.Helper()
	asked := time.Now()
	eventually(b.t, "it is saved", func() bool { return b.describe().SavedAt.After(asked) })
}

// killMachines leaves what a reboot would.
func (s *testServer) killMachines() {
	for _, dir := range processesOf(s.dataDir, "") {
		_ = unix.Kill(pidOf(dir), unix.SIGKILL) // It may have gone with another.
	}
}

// reconnect gives boxes the client of a server that has been started again.
func (s *testServer) reconnect(boxes ...*box) {
	for _, b := range boxes {
		b.sandbox = s.Sandbox(b.sandbox.ID)
	}
}

func TestSandboxThatWasPausedPausesAgain(t *testing.T) {
	s, ctx := startServerProcess(t), bounded(t)
	pausedOnce := func(options ramet.CreateOptions) *box {
		b := s.box(options)
		b.run("echo work >file")
		b.pause()
		b.run("echo more >>file")
		return b
	}
	timed, closed, downed := pausedOnce(usual), pausedOnce(usual), pausedOnce(usual)
	idle := pausedOnce(usual)
	must(t, errorOf(idle.sandbox.SetIdle(ctx, ramet.Idle{After: time.Second, Delete: true})))
	child := timed.fork(1)[0]
	equal(t, []bool{timed.describe().Persistent, child.describe().Persistent}, []bool{true, false})

	must(t, closed.sandbox.Close(ctx))
	must(t, closed.sandbox.Close(ctx))
	for _, b := range []*box{timed, child} {
		must(t, errorOf(b.sandbox.SetTTL(ctx, time.Millisecond)))
	}
	child.awaitState(ramet.Ended)
	timed.awaitState(ramet.Paused)

	must(t, errorOf(downed.sandbox.SetTTL(ctx, time.Second)))
	s.kill()
	time.Sleep(time.Second)
	s.startProcess()
	s.reconnect(timed, closed, downed, idle)
	for _, b := range []*box{timed, closed, downed, idle} {
		b.awaitState(ramet.Paused)
		must(t, errorOf(b.sandbox.SetIdle(ctx, ramet.Idle{})))
		must(t, errorOf(b.sandbox.SetTTL(ctx, time.Hour)))
		equal(t, b.run("cat file"), "work\nmore")
	}
}

func TestUseHoldsOffOnlyADefaultDeadline(t *testing.T) {
	ttl := 2 * time.Second * slowdown
	s := startServer(t, func(o *server.Options) { o.Limits.DefaultTTL = ttl })
	s.box(usual).remove() // The template is then ready, and takes none of the others' time.
	create := func(options ramet.CreateOptions) *box {
		sandbox, err := s.Create(bounded(t), options)
		must(t, err)
		return &box{t: t, server: s, sandbox: sandbox}
	}
	hard, unused, used := create(ramet.CreateOptions{TTL: ttl}), create(ramet.CreateOptions{}), create(ramet.CreateOptions{})
	const line = "until [ -e go ]; do sleep 0.1; done; echo done"
	attach := func(b *box) <-chan ramet.Outcome {
		outcome := make(chan ramet.Outcome, 1)
		go func() {
			result, _ := b.sandbox.Run(bounded(t), line)
			outcome <- result.Outcome
		}()
		return outcome
	}
	cut, held := attach(hard), attach(used)
	equal(t, <-cut, ramet.SandboxLost)
	unused.awaitState(ramet.Ended)
	eventually(t, "its deadline has moved twice", func() bool { return used.describe().ExpiresAt.After(used.sandbox.ExpiresAt.Add(ttl / 4)) })
	used.run("touch go")
	equal(t, <-held, ramet.Exited)
	used.awaitState(ramet.Ended)
	equal(t, used.describe().EndReason, "expired")
}

func TestLossIsRefusedByNameUntilAResume(t *testing.T) {
	s, ctx := startServerProcess(t), bounded(t)
	b := s.box(ramet.CreateOptions{Name: "work"})
	add := b.remember()
	add(b, "a")
	b.pause()
	equal(t, add(b, "b"), "ab")
	bootID := b.run("cat /proc/sys/kernel/random/boot_id")
	others := make(map[string]*box)
	for _, name := range []string{"e2b", "python", "node", "dashboard", "mcp"} {
		other := s.box(ramet.CreateOptions{Name: name})
		other.run("echo saved >file")
		other.pause()
		other.run("echo later >file")
		others[name] = other
	}
	b.restart(s.killMachines)
	b.awaitState(ramet.Paused)
	for _, other := range others {
		other.awaitState(ramet.Paused)
	}
	equal(t, b.describe().StateLost, true)

	for _, err := range []error{
		errorOf(b.sandbox.Run(ctx, "true")),
		errorOf(b.sandbox.Run(ctx, "true")),
		errorOf(b.sandbox.RunCode(ctx, "1")),
		errorOf(b.files().Stat(ctx, "in")),
		errorOf(b.sandbox.Fork(ctx, ramet.ForkOptions{})),
		errorOf(b.sandbox.Snapshot(ctx, ramet.SnapshotOptions{})),
		errorOf(b.sandbox.Pause(ctx, ramet.PauseOptions{})),
		b.sandbox.Close(ctx),
	} {
		refused(t, err, ramet.StateLost, "went back to its last save")
	}
	contains(t, s.script("/", "ramet exec work true 2>&1; ramet ls"), "Run `ramet resume` with its id or name")
	b.resume()
	equal(t, b.describe().StateLost, false)
	equal(t, add(b, "c"), "ac")
	equal(t, b.run("cat /proc/sys/kernel/random/boot_id") == bootID, false)

	model := &mcpCaller{s: s, key: adminKey, query: "?sandbox=mcp"}
	contains(t, model.send("POST", mcpInitialize), "status 200")
	contains(t, model.call("read_file", `{"path":"file"}`), "Call resume_sandbox")
	contains(t, model.call("resume_sandbox", `{}`), "do again what is missing")
	contains(t, model.call("read_file", `{"path":"file"}`), "saved")
	s.drive([]string{"E2B_ID=" + others["e2b"].sandbox.ID},
		"$TOOLS/clients/bin/python $DATA/loss/client.py e2b",
		"$TOOLS/../sdks/python/bin/python $DATA/loss/client.py ramet",
		"env NODE_PATH=$TOOLS/../sdks/node/node_modules node $DATA/loss/client.cjs")
}

func TestPersistentSandboxIsSavedInTheBackground(t *testing.T) {
	const interval = time.Second
	s := startServerProcess(t, "--save-interval", interval.String())
	b, passing := s.box(ramet.CreateOptions{Persistent: true}), s.box(usual)
	add := b.remember()
	add(b, "a")
	b.run("echo one >file")
	b.awaitSave()

	if !onMicroVM { // Its kernel is never idle.
		// A program wakes once, long after the last request.
		wakes := time.Now().Add(3 * interval)
		b.start(ramet.Command{Line: "mkfifo never; exec 3<>never; read -t 3 <&3; read <&3"})
		eventually(t, "what it has done is saved", func() bool { return b.describe().SavedAt.After(wakes) })
		var last time.Time
		eventually(t, "an idle one is saved no more", func() bool {
			last = b.describe().SavedAt
			time.Sleep(2 * interval)
			return b.describe().SavedAt.Equal(last)
		})
	}
	eventually(t, "only the last save is kept", func() bool { return len(glob(s.dataDir+"/snapshots/sn*")) == 1 })
	equal(t, passing.describe().SavedAt.IsZero(), true)
	contains(t, s.script("/", "ramet info "+b.sandbox.ID), "s ago")

	b.restart(s.killMachines)
	b.awaitState(ramet.Paused)
	refused(t, errorOf(b.sandbox.Run(bounded(t), "true")), ramet.StateLost, "went back to its last save, of 2")
	b.resume()
	equal(t, []string{add(b, "b"), b.run("cat file")}, []string{"ab", "one"})

	// No save is made while no server runs, so one that stops makes the last.
	add(b, "c")
	s.stopNow()
	s.killMachines()
	s.startProcess()
	s.reconnect(b)
	b.awaitState(ramet.Paused)
	b.resume()
	equal(t, add(b, "d"), "abcd")
}

// A server that was started from a shell has none of a unit's variables, and is sent several signals.
func TestShutdownSavesAllHoweverTheServerWasStarted(t *testing.T) {
	programs := t.TempDir()
	s := newTestServer(t)
	s.env = []string{"PATH=" + programs + ":" + os.Getenv("PATH")}
	s.startProcess()
	b := s.box(usual)
	add, want := b.remember(), ""
	for program, answer := range map[string]string{"systemctl": "stopping", "runlevel": "2 6"} {
		want += program
		add(b, program)
		path := filepath.Join(programs, program)
		must(t, os.WriteFile(path, []byte("#!/bin/sh\nsleep 0.2; echo "+answer+"; exit 1\n"), 0o700)) //nolint:gosec // It is to be run.
		for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP} {
			must(t, s.process.Process.Signal(signal))
			time.Sleep(50 * time.Millisecond)
		}
		s.stopNow()
		must(t, os.Remove(path))
		s.killMachines()
		s.startProcess()
		s.reconnect(b)
		b.awaitState(ramet.Running)
		equal(t, add(b, "."), want+".")
		want += "."
	}
	equal(t, b.describe().Persistent, false)
}
