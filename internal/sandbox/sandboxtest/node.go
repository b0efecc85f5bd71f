package sandboxtest

import (
	"context"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"ramet/internal/database"
	"ramet/internal/fleet/coordinator"
	"ramet/internal/fleet/standalone"
	"ramet/internal/guest"
	"ramet/internal/project/fairshare"
	"ramet/internal/project/quota"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/engine"
	"ramet/internal/sandbox/lifecycle"
	"ramet/internal/storage/spool"
)

// Project is the one that a node's helpers act in.
const Project = "default"

// T is what a node needs of a test. Both *testing.T and *rapid.T have it.
type T interface {
	Helper()
	Cleanup(func())
	Context() context.Context
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Config is what a node's server is started with.
type Config = engine.Config

// Option changes a node's configuration before each start of its server.
type Option func(*Config)

// Node is a server on a fake host. Its helpers fail the test on any error.
type Node struct {
	// Engine is nil while the server is stopped.
	*engine.Engine
	// Coordinator is nil on a single machine.
	Coordinator *coordinator.Coordinator

	// These outlive a restart of the server.
	Faults   *Faults
	Backend  *Backend
	Host     *Host
	Catalog  *Catalog
	Database *database.DB
	Options  []Option

	// These are made anew by each start.
	Gateway *Gateway
	Meter   *Meter
	Quotas  *quota.Tracker

	t   T
	dir string
	// records is the database as this node sees it, without the faults.
	records sandbox.Store
	// member is nil on a single machine.
	member *member
}

// Run runs a test on a new node, with a fake clock.
func Run(t *testing.T, test func(t *testing.T, n *Node), options ...Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		test(t, NewNode(t, options...))
	})
}

// NewNode starts a node. It must be called in a bubble of testing/synctest.
// When the test ends, the node checks that nothing has leaked.
func NewNode(t T, options ...Option) *Node {
	t.Helper()
	return NewNodeOn(t, OpenDatabase(t), options...)
}

// NewNodeOn is NewNode for a test that has other uses for the database.
func NewNodeOn(t T, db *database.DB, options ...Option) *Node {
	t.Helper()
	n := newNode(t, db, options)
	n.Start()
	return n
}

func newNode(t T, records *database.DB, options []Option) *Node {
	faults := new(Faults)
	backend := NewBackend(faults)
	n := &Node{
		Faults: faults, Backend: backend, Host: newHost(backend), Catalog: &Catalog{faults: faults},
		Database: records, Options: options,
		t: t, dir: tempDir(t), records: records.Sandboxes,
	}
	t.Cleanup(n.shutDown)
	return n
}

func (n *Node) shutDown() {
	defer n.Backend.PowerOff()
	if n.Engine == nil {
		return
	}
	defer n.Stop()
	n.Settle()
	n.CheckLeaks()
	n.Stop()
	n.checkLeaksOfStoppedServer()
}

func (n *Node) config() Config {
	disk := fairshare.NewDisk(n.Host.DiskLeft)
	baseImage := func(context.Context) (string, error) { return "/images/base", nil }
	config := Config{
		Runtime:       n.Backend,
		Snapshots:     n.Backend,
		Gateway:       n.Gateway,
		Catalog:       n.Catalog,
		Volumes:       volumes{n.Faults},
		Meter:         n.Meter,
		Store:         faultyStore{n.records, n.Faults},
		Host:          n.Host,
		Log:           slog.New(slog.DiscardHandler),
		Limits:        sandbox.Limits{CPUs: 4, MemoryMiB: 64 << 10, MaxSandboxes: 100, QueueTimeout: 30 * time.Second},
		Quotas:        n.Quotas,
		Disk:          disk,
		Buffers:       fairshare.NewBuffers(256 << 20),
		Spool:         spool.NewDir(n.dir, disk),
		Templates:     map[string]sandbox.Template{sandbox.BaseTemplate: {Image: baseImage}},
		PoolMemoryMiB: 4 << 10,
		SilenceLimit:  10 * time.Second,
	}
	for _, option := range n.Options {
		option(&config)
	}
	config.Cluster = new(standalone.Cluster)
	if n.member != nil {
		n.Coordinator = coordinator.New(coordinator.Config{Fleet: n.member, Records: config.Store, Limits: config.Limits, Log: config.Log})
		config.Cluster = n.Coordinator
	}
	return config
}

// Name is empty on a single machine.
func (n *Node) Name() string {
	if n.member == nil {
		return ""
	}
	return n.member.name
}

// Start starts the server, and returns once it has recovered its sandboxes and filled its pool.
func (n *Node) Start() {
	n.t.Helper()
	Must(n.t, n.TryStart())
}

// TryStart is Start for a test that expects a failure. After one, the server is stopped.
func (n *Node) TryStart() error {
	ctx := context.Background()
	quotas, err := quota.Open(ctx, n.Database.Quotas)
	if err != nil {
		return err
	}
	n.Quotas = quotas
	n.Gateway = newGateway(n.Faults)
	n.Meter = newMeter()
	n.Engine, err = engine.Open(ctx, n.config())
	if err != nil {
		return err
	}
	if err := n.Pools.Prepare(ctx); err != nil {
		n.Stop()
		return err
	}
	if n.member != nil {
		n.member.server.Store(&server{n.Coordinator, n.Monitor})
	}
	synctest.Wait()
	return nil
}

// Stop stops the server, and leaves its sandboxes running. It also ends a crash that Faults has made.
func (n *Node) Stop() {
	if n.member != nil {
		n.member.server.Store(nil)
	}
	if n.Engine != nil {
		n.Close()
		n.Engine = nil
	}
	synctest.Wait()
	n.Faults.setCrashed(false)
}

// Crash stops the server without letting it write or remove anything more.
func (n *Node) Crash() {
	n.Faults.setCrashed(true)
	n.Stop()
}

// Restart stops the server and starts it again.
func (n *Node) Restart() {
	n.t.Helper()
	n.Stop()
	n.Start()
}

// Reboot ends the server and all machines at once, and starts the server again.
func (n *Node) Reboot() {
	n.t.Helper()
	n.Crash()
	n.Backend.PowerOff()
	n.Start()
}

// Sleep lets time pass, and returns once all that was due has been done.
func (*Node) Sleep(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

// Settle sleeps until the background work has ended: storing steps and fork points, and removing unused ones.
func (n *Node) Settle() { n.Sleep(5 * time.Second) }

// Create makes a sandbox.
func (n *Node) Create(request sandbox.CreateRequest) sandbox.Record {
	n.t.Helper()
	record, err := n.Lifecycle.Create(n.t.Context(), Project, request)
	Must(n.t, err)
	return record
}

// Fork makes one child of a sandbox.
func (n *Node) Fork(id string) sandbox.Record {
	n.t.Helper()
	children, err := n.Branches.Fork(n.t.Context(), Project, sandbox.ForkRequest{ParentID: id, Count: 1})
	Must(n.t, err)
	return children[0]
}

// Pause pauses a sandbox with its memory.
func (n *Node) Pause(id string) sandbox.Record {
	n.t.Helper()
	record, err := n.Lifecycle.Pause(n.t.Context(), Project, id, sandbox.WithMemory)
	Must(n.t, err)
	return record
}

// Resume resumes a sandbox, and so accepts any loss of its state.
func (n *Node) Resume(id string) sandbox.Record {
	n.t.Helper()
	record, err := n.Lifecycle.Resume(n.t.Context(), Project, id, lifecycle.ResumeRequest{})
	Must(n.t, err)
	return record
}

// Delete deletes a sandbox.
func (n *Node) Delete(id string) {
	n.t.Helper()
	Must(n.t, n.Lifecycle.Delete(n.t.Context(), Project, id))
}

// Record returns what the database has of a sandbox, also of one that has been deleted.
func (n *Node) Record(id string) sandbox.Record {
	n.t.Helper()
	record, err := n.records.SandboxOfAnyProject(context.Background(), id)
	Must(n.t, err)
	return record
}

// Records returns the sandboxes of all projects that have not ended.
func (n *Node) Records() []sandbox.Record {
	n.t.Helper()
	records, err := n.records.Sandboxes(context.Background(), sandbox.Query{Live: true})
	Must(n.t, err)
	return records
}

// Machine returns the one that runs a sandbox.
func (n *Node) Machine(id string) *Machine {
	n.t.Helper()
	machine := n.Backend.Machine(n.Record(id).MachineID)
	if machine == nil {
		n.t.Fatalf("sandbox %s has no machine", id)
	}
	return machine
}

// Shell runs a line of the fake shell in a sandbox, and returns its standard output.
func (n *Node) Shell(id, line string) string {
	n.t.Helper()
	output, err := n.TryShell(id, line)
	Must(n.t, err)
	return output
}

// TryShell is Shell for a test that expects a failure. A command's own failure is a *CommandError.
func (n *Node) TryShell(id, line string) (string, error) {
	ctx := n.t.Context()
	session, err := n.Sessions.Open(ctx, Project, id)
	if err != nil {
		return "", err
	}
	command := guest.Command{Line: line}
	if err := session.Prepare(&command, "", nil); err != nil {
		return "", err
	}
	output, err := session.Run(ctx, command, nil)
	if err != nil {
		return "", err
	}
	defer output.Close()

	var printed [2]string
	for {
		chunk, err := output.Next()
		if err == io.EOF {
			break
		}
		if err != nil {
			return "", err
		}
		printed[chunk.Stream] += string(chunk.Data)
	}
	if output.Process.Exit.Code != 0 {
		return printed[guest.Stdout], &CommandError{Exit: *output.Process.Exit, Stderr: printed[guest.Stderr]}
	}
	return printed[guest.Stdout], nil
}

// Background starts a line of the fake shell, and does not wait for its end.
func (n *Node) Background(id, line string) guest.Process {
	n.t.Helper()
	session, err := n.Sessions.Open(n.t.Context(), Project, id)
	Must(n.t, err)
	command := guest.Command{Line: line}
	Must(n.t, session.Prepare(&command, "", nil))
	process, err := session.Start(n.t.Context(), command)
	Must(n.t, err)
	return process
}

// CommandError says that a command has not ended well.
type CommandError struct {
	guest.Exit
	Stderr string
}

func (e *CommandError) Error() string {
	return string(e.Outcome) + ": " + e.Detail + e.Stderr
}

// emptyDatabase is the file of a database with no records. Copying it is much faster than migrating.
var emptyDatabase = sync.OnceValues(func() ([]byte, error) {
	dir, err := os.MkdirTemp("", "sandboxtest")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // It is temporary.

	file := filepath.Join(dir, "ramet.db")
	store, err := database.Open(context.Background(), file)
	if err != nil {
		return nil, err
	}
	if err := store.Close(); err != nil {
		return nil, err
	}
	return os.ReadFile(file)
})

// OpenDatabase returns an empty SQLite database that lasts for one test.
func OpenDatabase(t T) *database.DB {
	t.Helper()
	content, err := emptyDatabase()
	Must(t, err)
	file := filepath.Join(tempDir(t), "ramet.db")
	Must(t, os.WriteFile(file, content, 0o600))
	store, err := database.Open(context.Background(), file)
	Must(t, err)
	t.Cleanup(func() { Must(t, store.Close()) })
	return store
}

func tempDir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "sandboxtest")
	Must(t, err)
	t.Cleanup(func() { Must(t, os.RemoveAll(dir)) })
	return dir
}
