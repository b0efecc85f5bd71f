package backendtest

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"ramet/internal/guest"
	"ramet/internal/guest/client"
	"ramet/internal/guest/wire"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// timeout only decides how soon a test fails that would hang. An emulated microVM needs much of it.
const timeout = 5 * time.Minute

var errTestOver = errors.New("the test has closed the channel")

// host is an open back end.
type host struct {
	backend   Backend
	runtime   sandbox.Runtime
	snapshots sandbox.SnapshotStore
	resources sandbox.Resources
	template  sandbox.Snapshot
}

func openHost(t *testing.T, backend Backend) *host {
	h := &host{
		backend:   backend,
		resources: sandbox.Resources{Isolation: backend.Isolation, CPUs: 1, MemoryMiB: 512, DiskMiB: 1024, MaxProcesses: 256},
	}
	equal(t, len(h.restart(t)), 0)
	must(t, h.runtime.Offer(t.Context(), backend.Isolation))

	booted, err := h.runtime.Boot(bounded(t), newID(), backend.Image, h.resources)
	must(t, err)
	m := h.connect(t, booted, wire.Options{})
	must(t, m.agent.Prepare(bounded(t), h.setup()))
	h.template = m.save(t, sandbox.SaveOptions{Stay: true})
	m.destroy(t)
	return h
}

// restart returns the machines that the next server finds.
func (h *host) restart(t *testing.T) []sandbox.Machine {
	t.Helper()
	h.runtime, h.snapshots = h.backend.Open()
	recovered, err := h.runtime.Recover()
	must(t, err)
	return recovered
}

func (h *host) setup() guest.Setup {
	return guest.Setup{MaxProcesses: h.resources.MaxProcesses, Defaults: guest.Defaults{User: sandbox.DefaultUser}}
}

// start returns a new machine whose programs run.
func (h *host) start(t *testing.T) *machine {
	t.Helper()
	return h.restore(t, h.template)
}

// restore returns a copy whose programs run.
func (h *host) restore(t *testing.T, from sandbox.Snapshot) *machine {
	t.Helper()
	m := h.restoreStopped(t, sandbox.StartOptions{ID: newID()}, from)
	must(t, m.Continue(bounded(t)))
	return m
}

// restoreStopped returns a copy that has its id as its host name, and in which only the agent runs.
func (h *host) restoreStopped(t *testing.T, options sandbox.StartOptions, from sandbox.Snapshot) *machine {
	t.Helper()
	options.IsCopy = true
	restored, err := h.runtime.Restore(bounded(t), options, from)
	must(t, err)
	m := h.connect(t, restored, wire.Options{})
	if !from.HasMemory() {
		must(t, m.agent.Prepare(bounded(t), h.setup()))
	}
	must(t, m.agent.Identify(bounded(t), guest.Identity{Hostname: m.ID(), Seed: 1}))
	return m
}

// store keeps a snapshot until the test ends, and returns its name.
func (h *host) store(t *testing.T, snapshot sandbox.Snapshot) string {
	t.Helper()
	name := h.newSnapshotName(t)
	must(t, h.snapshots.Put(name, snapshot, false, anyRoom))
	return name
}

// newSnapshotName also deletes whatever has that name when the test ends.
func (h *host) newSnapshotName(t *testing.T) string {
	name := "sn" + randomText()
	t.Cleanup(func() { must(t, h.snapshots.Delete(name)) })
	return name
}

func (h *host) load(t *testing.T, name string) sandbox.Snapshot {
	t.Helper()
	snapshot, err := h.snapshots.Load(name, false)
	return closedLater(t, snapshot, err)
}

func closedLater(t *testing.T, snapshot sandbox.Snapshot, err error) sandbox.Snapshot {
	t.Helper()
	must(t, err)
	t.Cleanup(func() { must(t, snapshot.Close()) })
	return snapshot
}

// machine has its agent connected, and is destroyed when its test ends.
type machine struct {
	sandbox.Machine
	agent     *client.Client
	resources sandbox.Resources
	released  bool
}

func (h *host) connect(t *testing.T, started sandbox.Machine, options wire.Options) *machine {
	t.Helper()
	m := &machine{Machine: started, resources: h.resources}
	t.Cleanup(func() { m.destroy(t) })
	fromGuest, toGuest, err := started.Channel()
	must(t, err)
	options.SilenceLimit = timeout
	m.agent, err = client.Connect(bounded(t), fromGuest, toGuest, options)
	must(t, err)
	return m
}

// release lets go of a machine and leaves it running, as a server does that stops.
func (m *machine) release() {
	m.released = true
	if m.agent != nil {
		m.agent.Close(errTestOver)
	}
}

func (m *machine) destroy(t *testing.T) {
	t.Helper()
	if m.released {
		return
	}
	m.release()
	death, err := m.Destroy()
	must(t, err)
	equal(t, death.OutOfMemory, false)
}

// save returns a snapshot that is closed when the test ends.
func (m *machine) save(t *testing.T, options sandbox.SaveOptions) sandbox.Snapshot {
	t.Helper()
	snapshot, err := m.trySave(t, options)
	return closedLater(t, snapshot, err)
}

func (m *machine) trySave(t *testing.T, options sandbox.SaveOptions) (sandbox.Snapshot, error) {
	unquiesce, err := m.agent.Quiesce()
	if err != nil {
		return nil, err
	}
	defer unquiesce()
	options.Resources = m.resources
	return m.Snapshot(bounded(t), options)
}

// result is how a command has ended.
type result struct {
	Stdout, Stderr string
	Outcome        guest.Outcome
	Code           int
}

// run returns the output of a line that must succeed. The line may use only what the fake shell has.
func (m *machine) run(t *testing.T, line string) string {
	t.Helper()
	ended := m.exec(t, line)
	if ended.Outcome != guest.Exited || ended.Code != 0 {
		t.Fatalf("%s: %+v", line, ended)
	}
	return ended.Stdout
}

func (m *machine) exec(t *testing.T, line string) result {
	t.Helper()
	output, err := m.agent.Run(bounded(t), guest.Command{ID: "p" + randomText(), Line: line})
	must(t, err)
	return readToEnd(t, output)
}

// background returns the id of the process that it starts.
func (m *machine) background(t *testing.T, line string) string {
	t.Helper()
	process, err := m.agent.Start(bounded(t), guest.Command{ID: "p" + randomText(), Line: line})
	must(t, err)
	return process.ID
}

func (m *machine) await(t *testing.T, processID string) result {
	t.Helper()
	output, err := m.agent.Attach(bounded(t), guest.Attach{ID: processID, Follow: true})
	must(t, err)
	return readToEnd(t, output)
}

func readToEnd(t *testing.T, output *client.Output) result {
	t.Helper()
	defer output.Close()
	var printed [2]string
	for {
		chunk, err := output.Next()
		if err == io.EOF {
			break
		}
		must(t, err)
		printed[chunk.Stream] += string(chunk.Data)
	}
	exit := output.Process.Exit
	return result{Stdout: printed[guest.Stdout], Stderr: printed[guest.Stderr], Outcome: exit.Outcome, Code: exit.Code}
}

// mark leaves a word in the machine's files and in its memory.
func (m *machine) mark(t *testing.T, word string) {
	t.Helper()
	m.run(t, "echo "+word+" > mark; echo "+word+" > /dev/shm/mark")
}

// marks returns the word in the machine's files, and then the one in its memory, if that has one.
func (m *machine) marks(t *testing.T) []string {
	t.Helper()
	return strings.Fields(m.exec(t, "cat mark; cat /dev/shm/mark").Stdout)
}

func newID() string { return "sb" + randomText() }

func randomText() string { return strings.ToLower(rand.Text()[:22]) }

func anyRoom(int64) error { return nil }

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[Value any](t *testing.T, got, want Value) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("mismatch (-want +got):\n%s", diff)
	}
}

func atLeast(t *testing.T, what string, got, least int64) {
	t.Helper()
	if got < least {
		t.Fatalf("%s is %d, and should be at least %d", what, got, least)
	}
}

func refused(t *testing.T, err error, code errdefs.Code) {
	t.Helper()
	if !errdefs.Is(err, code) {
		t.Fatalf("got %#v, want an error of class %s", err, code)
	}
}
