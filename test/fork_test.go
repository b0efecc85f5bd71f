package test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"ramet/internal/app/bench"
	"ramet/internal/app/server"
	ramet "ramet/sdk/go"
)

func TestForkCarriesOnFromTheParentsState(t *testing.T) {
	parent := startServer(t).box(ramet.CreateOptions{Env: map[string]string{"A": "1"}})
	parent.run("echo served >page")
	parent.start(ramet.Command{Line: "python3 -m http.server 8000"})
	terminal := parent.start(ramet.Command{Line: `exec 5<page; rm page; echo again >page; echo up; read -r word; echo "$word $(cat <&5)"`, PTY: &ramet.TerminalSize{Columns: 80, Rows: 24}})
	parent.awaitOutput(terminal, "up")
	parent.await("curl -s localhost:8000/page")
	identities := map[string]bool{}
	for _, b := range append(parent.fork(3), parent) {
		equal(t, b.run("curl -s localhost:8000/page; echo $A; hostname"), "again\n1\n"+b.sandbox.ID)
		must(t, b.process(terminal).Write(bounded(t), []byte(b.sandbox.ID+"\n")))
		contains(t, b.finish(terminal).Stdout, b.sandbox.ID+" served")
		for value := range strings.Lines(b.run("cat /proc/sys/kernel/random/boot_id; od -An -N8 -tx8 /dev/urandom; echo $RANDOM$RANDOM$RANDOM")) {
			identities[value] = true
		}
		equal(t, b.sandbox.ParentID == parent.sandbox.ID, b != parent)
	}
	equal(t, len(identities), 12)
}

func TestForkHasItsIdentityBeforeItsProgramsRun(t *testing.T) {
	parent := startServer(t).box(usual)
	// The clock jumps where the fork was stopped. Right after that, the name must be the new one.
	id := parent.start(ramet.Command{Argv: []string{"python3", "-uc", `
import os, time
print("up")
while True:
    before = time.time()
    time.sleep(0.001)
    if time.time() - before > 1: break
print(os.uname().nodename)`}})
	parent.awaitOutput(id, "up")
	parent.pause()
	parent.server.box(usual).run("sleep 1.2")
	for _, child := range parent.fork(3) {
		equal(t, child.finish(id).Stdout, "up\n"+child.sandbox.ID+"\n")
	}
}

func TestParentsStreamSurvivesForks(t *testing.T) {
	parent := startServer(t).box(usual)
	var output strings.Builder
	exit, err := parent.sandbox.Stream(bounded(t), ramet.Command{Line: "for ((i=0; ; i++)); do echo $i; [ -e stop ] && break; done"}, ramet.Streams{
		Stdout: &output,
		Started: func(*ramet.Process) {
			for range 5 {
				child := parent.fork(1)[0]
				child.run("touch stop")
				must(t, child.sandbox.Delete(bounded(t)))
			}
			parent.run("touch stop")
		},
	})
	must(t, err)
	equal(t, exit.ExitCode, 0)
	for i, line := range strings.Fields(output.String()) {
		equal(t, line, itoa(i))
	}
}

// privateMemory is in MiB. An emulating QEMU's includes the code that it has translated.
func (b *box) privateMemory() float64 {
	return bench.PrivateMemoryOf(processesOf(b.server.dataDir, "sandboxes/"+b.sandbox.ID))
}

func TestForksShareWhatTheyInherit(t *testing.T) {
	parent := startServer(t).box(ramet.CreateOptions{MemoryMiB: 256})
	id := parent.start(ramet.Command{Line: `head -c 100M /dev/urandom >data; python3 -uc 'x = b"x" * (150 << 20); print("up"); input(); print(x.count(b"y")); input(); b"y" * (150 << 20)'`, StdinOpen: true})
	parent.awaitOutput(id, "up")
	sum := parent.run("cksum data")
	children := parent.fork(2)
	for _, child := range children {
		must(t, child.process(id).Write(bounded(t), []byte("\n")))
		child.awaitOutput(id, "0")
		equal(t, child.run("cksum data"), sum)
	}
	between(t, "the own MiB of a child that has read 250", children[0].privateMemory(), 1, byBackEnd(50., 120.))
	// What it inherited counts against its limit.
	must(t, children[0].process(id).Write(bounded(t), []byte("\n")))
	equal(t, children[0].finish(id).Outcome, ramet.OutOfMemory)
}

func TestForkIsRefusedWhileALayerCanBeWritten(t *testing.T) {
	s := startServer(t)
	for _, name := range []string{"/memfd:ramet-sb", s.dataDir + "/scratch/"}[byBackEnd(0, 1):] { // A vmm has no live file of memory.
		parent := s.box(usual)
		parent.run("echo data >file")
		// This stands in for a sentry that has kept a way to write.
		var mappings [][]byte
		for _, fd := range glob(s.sentryOf(parent.sandbox.ID) + "/fd/*") {
			if target, _ := os.Readlink(fd); strings.HasPrefix(target, name) {
				file, err := os.OpenFile(fd, os.O_RDWR, 0)
				must(t, err)
				if mapping, err := unix.Mmap(int(file.Fd()), 0, page, unix.PROT_WRITE, unix.MAP_SHARED); err == nil {
					mappings = append(mappings, mapping)
				}
				must(t, file.Close())
			}
		}
		equal(t, errorOf(parent.sandbox.Fork(bounded(t), ramet.ForkOptions{})) != nil, true)
		contains(t, s.log.String(), "something can still write to it")
		for _, mapping := range mappings {
			must(t, unix.Munmap(mapping))
		}
		equal(t, parent.fork(1)[0].run("cat file"), "data")
	}
}

func TestLayersStayFewAtAnyDepth(t *testing.T) {
	s := startServer(t)
	b := s.box(usual)
	const depth = 70
	for i := range depth {
		b.run("head -c 100k /dev/zero >file" + itoa(i))
		parent := b
		b = parent.fork(1)[0]
		must(t, parent.sandbox.Delete(bounded(t)))
	}
	equal(t, b.run("cat file* | wc -c"), itoa(depth*100<<10))
	if open := len(glob(s.sentryOf(b.sandbox.ID) + "/fd/*")); open > 60 {
		t.Fatalf("the sentry has %d files open", open)
	}
}

func TestForkIsAllOrNothingAndRepeatable(t *testing.T) {
	s := startServer(t, func(o *server.Options) { o.Limits.MaxSandboxes, o.Limits.QueueTimeout = 3, patience/20 })
	parent := s.box(usual)
	fork := func(count int) ([]*ramet.Sandbox, error) {
		return parent.sandbox.Fork(bounded(t), ramet.ForkOptions{Count: count, IdempotencyKey: "once"})
	}
	s.httpJSON(400, "POST", "/sandboxes/"+parent.sandbox.ID+"/fork", `{"count":101}`)
	s.httpJSON(503, "POST", "/sandboxes/"+parent.sandbox.ID+"/fork", `{"count":3}`)
	first, err := fork(2)
	must(t, err)
	again, err := fork(2)
	must(t, err)
	equal(t, again, first)
	refused(t, errorOf(fork(1)), ramet.Conflict, "Idempotency-Key")
}

func TestTokenOpensOnlyItsOwnSandbox(t *testing.T) {
	s := startServer(t)
	parent := s.box(ramet.CreateOptions{Name: "parent"})
	child := parent.fork(1)[0]
	holder := s.clientWith(parent.sandbox.AccessToken)
	parent.pause()
	for _, name := range []string{"parent", parent.sandbox.ID} {
		equal(t, (&box{t: t, sandbox: holder.Sandbox(name)}).run("hostname"), parent.sandbox.ID)
	}
	refused(t, errorOf(holder.Sandbox(child.sandbox.ID).Run(bounded(t), "true")), ramet.PermissionDenied, "only")
	refused(t, errorOf(holder.Sandbox("parent").Fork(bounded(t), ramet.ForkOptions{})), ramet.PermissionDenied, "only")
	refused(t, errorOf(holder.List(bounded(t), ramet.Running)), ramet.PermissionDenied, "only")
	forged := s.clientWith(strings.Replace(parent.sandbox.AccessToken, parent.sandbox.ID, child.sandbox.ID, 1))
	refused(t, errorOf(forged.Sandbox(child.sandbox.ID).Run(bounded(t), "true")), ramet.Unauthenticated, "token")
	parent.remove()
	refused(t, errorOf(holder.Sandbox(parent.sandbox.ID).Run(bounded(t), "true")), ramet.Unauthenticated, "token")
	holder.Close()
	forged.Close()
}

func TestDeadSpareIsNotUsed(t *testing.T) {
	s := startServer(t, withSpares)
	parent := s.box(usual)
	eventually(t, "the pool is full", func() bool { return len(machinesOf(s.dataDir)) == 4 })
	for _, id := range machinesOf(s.dataDir) {
		if id != parent.sandbox.ID {
			eventually(t, "it has started", func() bool { return s.hasStarted(id) })
			must(t, unix.Kill(pidOf(s.sentryOf(id)), unix.SIGKILL))
			eventually(t, "it is dead", func() bool { return processesOf(s.dataDir, "sandboxes/"+id) == nil })
		}
	}
	equal(t, parent.fork(1)[0].run("echo fine"), "fine")
}

func TestPressureFallsOnTheProjectWithTheMostInItsForks(t *testing.T) {
	s := startServer(t, func(o *server.Options) { o.Limits.MemoryMiB = byBackEnd(700, 1100) })
	hold := func(b *box, mib int) {
		b.start(ramet.Command{Line: "python3 -c 'import time; x = b\"x\" * (" + itoa(mib) + " << 20); open(\"up\", \"w\"); time.sleep(1000)'"})
		b.await("rm up")
	}
	parent := s.box(usual)
	for range 3 { // In parts, since a microVM's save has what is new twice for a moment.
		hold(parent, 150)
		parent.fork(1)[0].remove()
	}
	children := parent.fork(3)
	parent.remove() // No cgroup that is left has been charged for the layers.
	sandbox, err := s.tenant().Create(bounded(t), usual)
	must(t, err)
	other := &box{t: t, server: s, sandbox: sandbox}
	defer other.remove()
	hold(other, byBackEnd(250, 400))
	eventually(t, "a fork is paused", func() bool {
		return slices.ContainsFunc(children, func(b *box) bool { return strings.Contains(b.describe().Notice, "short of memory") })
	})
	equal(t, other.run("pgrep -c python3"), "1")
}
