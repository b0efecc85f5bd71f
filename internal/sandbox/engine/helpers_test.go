package engine_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"ramet/internal/guest"
	"ramet/internal/sandbox"
	. "ramet/internal/sandbox/sandboxtest"
	"ramet/internal/sandbox/snapshots"
)

const mib = 1 << 20

func withPool(size int) Option {
	return func(c *Config) { c.PoolSize = size }
}

func withLimits(edit func(*sandbox.Limits)) Option {
	return func(c *Config) { edit(&c.Limits) }
}

func withMaxSandboxes(count int) Option {
	return withLimits(func(l *sandbox.Limits) { l.MaxSandboxes = count })
}

// fill returns a line that writes so many MiB to a file. Below /dev/shm they take memory, and elsewhere disk.
func fill(file string, sizeMiB int) string {
	return fmt.Sprintf("head -c %d /dev/zero > %s", sizeMiB*mib, file)
}

// mark leaves a word in a sandbox's files and in its memory.
func mark(n *Node, id, word string) {
	n.Shell(id, markLine(word))
}

func markLine(word string) string {
	return fmt.Sprintf("echo %[1]s > mark; echo %[1]s > /dev/shm/mark", word)
}

func hasMark(t *testing.T, n *Node, id, word string) {
	t.Helper()
	Equal(t, n.Shell(id, "cat mark; cat /dev/shm/mark"), word+"\n"+word+"\n")
}

// hasMarkInFilesOnly is for a sandbox that has booted afresh on its files.
func hasMarkInFilesOnly(t *testing.T, n *Node, id, word string) {
	t.Helper()
	output, err := n.TryShell(id, "cat mark; cat /dev/shm/mark")
	Equal(t, output, word+"\n")
	Contains(t, fmt.Sprint(err), "/dev/shm/mark: no such file")
}

// exitOf returns how a command has ended that has failed.
func exitOf(t *testing.T, err error) guest.Exit {
	t.Helper()
	failure, found := errors.AsType[*CommandError](err)
	if !found {
		t.Fatalf("got %#v, want the failure of a command", err)
	}
	return failure.Exit
}

func isRunning(t *testing.T, n *Node, id string) {
	t.Helper()
	Equal(t, n.Record(id).State, sandbox.Running)
}

func isPaused(t *testing.T, n *Node, id string, cause sandbox.Reason) {
	t.Helper()
	record := n.Record(id)
	Equal(t, []any{record.State, record.Cause}, []any{sandbox.Paused, cause})
}

func hasEnded(t *testing.T, n *Node, id string, reason sandbox.Reason) {
	t.Helper()
	record := n.Record(id)
	Equal(t, []any{record.State, record.EndReason}, []any{sandbox.Ended, reason})
}

// outlives checks that a sandbox stays in its state until just before some time from now, and leaves it then.
func outlives(t *testing.T, n *Node, id string, duration time.Duration) {
	t.Helper()
	state := n.Record(id).State
	n.Sleep(duration - time.Millisecond)
	Equal(t, n.Record(id).State, state)
	n.Sleep(time.Second + time.Millisecond) // The paused ones are looked at once a second.
	if n.Record(id).State == state {
		t.Fatalf("the sandbox is still %s after %v", state, duration)
	}
}

// pending is a call that runs beside the test.
type pending[Result any] struct {
	done   chan struct{}
	result Result
	err    error
}

// begin returns once the call has ended, or waits for something.
func begin[Result any](call func() (Result, error)) *pending[Result] {
	p := &pending[Result]{done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.result, p.err = call()
	}()
	synctest.Wait()
	return p
}

func (p *pending[Result]) wait() (Result, error) {
	<-p.done
	return p.result, p.err
}

func (p *pending[Result]) isWaiting() bool {
	synctest.Wait()
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

func beginCreate(t *testing.T, n *Node, project string, request sandbox.CreateRequest) *pending[sandbox.Record] {
	return begin(func() (sandbox.Record, error) { return n.Lifecycle.Create(t.Context(), project, request) })
}

func tryCreate(t *testing.T, n *Node, request sandbox.CreateRequest) error {
	return ErrorOf(n.Lifecycle.Create(t.Context(), Project, request))
}

func takeSnapshot(t *testing.T, n *Node, id, name string) sandbox.SnapshotRecord {
	t.Helper()
	snapshot, err := n.Snapshots.Take(t.Context(), Project, snapshots.Request{SandboxID: id, Name: name})
	Must(t, err)
	return snapshot
}

// grow returns a line that adds so many MiB to a file.
func grow(file string, sizeMiB int) string {
	return fmt.Sprintf("head -c %d /dev/zero >> %s", sizeMiB*mib, file)
}
