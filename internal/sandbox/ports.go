package sandbox

import (
	"context"
	"io"
	"time"

	"ramet/internal/network/traffic"
	"ramet/internal/storage/fsdiff"
	"ramet/internal/storage/snapshot"
)

// Runtime makes isolated machines that run the guest agent.
//
// A template is booted once and snapshotted, and every sandbox without GPUs is a
// restore of that snapshot. Machines outlive the server, and the next one recovers them.
type Runtime interface {
	// Offer returns once machines of a kind of isolation can be made, or says why they cannot. The first call on a host may take minutes.
	Offer(ctx context.Context, isolation string) error
	// Boot starts a machine from an EROFS image.
	Boot(ctx context.Context, id, image string, resources Resources) (Machine, error)
	// Prestart starts an empty machine that has done what it can towards a Restore.
	Prestart(ctx context.Context, start StartOptions, resources Resources) (Machine, error)
	// Restore starts a machine from one of this back end's snapshots. Only its agent runs at first.
	Restore(ctx context.Context, start StartOptions, from Snapshot) (Machine, error)
	// Recover returns all that earlier servers left, whole or not. It is called once, first.
	Recover() ([]Machine, error)
}

// SnapshotStore keeps saved machines under names, and reads their files.
type SnapshotStore interface {
	// Put stores a snapshot. Once it has returned, that survives a power cut.
	// room is first told how much more of the disk it needs, and may refuse.
	Put(name string, snapshot Snapshot, filesOnly bool, room func(bytes int64) error) error
	// Load checks a kept snapshot, and returns a errdefs.BadSnapshot error if it cannot run here.
	Load(name string, filesOnly bool) (Snapshot, error)
	// List lists the kept snapshots, half-made ones too.
	List() ([]string, error)
	// Bytes counts what they share once.
	Bytes(names ...string) int64
	// Files returns the disk space of each of a snapshot's files, or nothing unless they are on this host.
	Files(name string) Usage
	Delete(name string) error
	// Tree returns a snapshot's files, which can be read until that is closed.
	Tree(ctx context.Context, snapshot Snapshot) (*fsdiff.Tree, error)
	// ImageOf returns the name of a snapshot's image. That is empty if the image came with an import.
	ImageOf(snapshot Snapshot) string
	// WriteLayer writes what a snapshot has changed over its image, as an OCI layer.
	WriteLayer(ctx context.Context, snapshot Snapshot, w io.Writer) error
	// Changes lists what a kept snapshot has changed over its image, until that is closed.
	Changes(ctx context.Context, name string) (snapshot.Listing, io.Closer, error)
	// Export checks a kept snapshot, and returns the function that writes it with the caller's details.
	Export(ctx context.Context, name string, details []byte, options ExportOptions) (func(io.Writer) error, error)
	// Import keeps an export. room is told how many bytes have come, and may refuse them.
	Import(project, name string, r io.Reader, withMemory bool, room func(total int64) error) (Imported, error)
}

// Imported is what an export says of itself.
type Imported struct {
	Resources Resources
	HasMemory bool
	Details   []byte
}

// StartOptions says how to start a machine.
type StartOptions struct {
	ID string
	// Spawned, if set, is given the machine as soon as its priority can be set.
	Spawned func(Machine)
	// Prestarted, if set, may supply a prestarted machine for a restore to fill. The machine then has that one's id.
	Prestarted func(Resources) Machine
	// Wanted, if set, is the size that a Resize will ask for next.
	Wanted Resources
	// IsCopy is set unless the saved state goes on only here. Pages that are marked MADV_WIPEONFORK are then wiped.
	IsCopy bool
}

// Machine is one isolated machine.
type Machine interface {
	ID() string
	// Channel opens the host's ends of the way to the agent. Reading fails once the machine has died.
	Channel() (fromGuest io.ReadCloser, toGuest io.WriteCloser, err error)
	// NIC returns the host's end of its network, a socket as package nic describes it. The caller closes it.
	NIC() (fd int, err error)
	// Snapshot saves the machine. It copies neither memory nor files.
	Snapshot(ctx context.Context, options SaveOptions) (Snapshot, error)
	// Continue lets the programs of a restored or stopped machine run. Repeating it does no harm.
	Continue(ctx context.Context) error
	// Resize changes all but the guest's own limit of processes. It returns a errdefs.Conflict error, and changes nothing, if the guest does not fit.
	Resize(ctx context.Context, from, to Resources) error
	// Mount leaves the guest with just some volumes. socket is what Volumes.Connect has returned, and is only borrowed.
	// A restored machine has none unless this comes before Continue.
	Mount(ctx context.Context, mounts []Mount, socket int) error
	// LimitDisk has the guest's writes fail with ENOSPC while Host.DiskLeft is below a floor. Not every machine can.
	LimitDisk(ctx context.Context, floor int64) error
	// Measure asks the guest's kernel.
	Measure(ctx context.Context) (Contents, error)
	// SetIdle lets the machine run only on CPU time that no other wants.
	SetIdle(idle bool) error
	// These three are what the machine really costs the host.
	MemoryInUse() Usage
	DiskInUse() Usage
	CPUTime() time.Duration
	// ImageError says why a read of the machine's image has failed since some moment.
	ImageError(since time.Time) error
	// Kill stops the machine's code at once, and does not wait.
	Kill()
	// Destroy kills the machine, and frees all that it held.
	Destroy() (Death, error)
}

// Gateway is the sandboxes' way out. A machine that is not attached reaches nothing.
type Gateway interface {
	// Check refuses settings that a project cannot have.
	Check(ctx context.Context, project string, old, wanted Network) error
	// BindSecrets does what Network.BindsSecrets asks for. It comes after all else that could refuse the request.
	BindSecrets(ctx context.Context, project string, wanted Network) error
	// Seal returns the settings as they are stored, with the values of the headers encrypted.
	Seal(project string, network Network) Network
	// Certificates returns what a guest must trust besides its own, in PEM.
	Certificates(network Network) string
	// Attach connects a new machine, and Reattach one that an earlier server has left running.
	Attach(record Record, machine Machine)
	Reattach(record Record, machine Machine)
	// Update returns once a changed record is in force for its machine.
	Update(record Record)
	Detach(machineID string)
	// MeterPort records a connection to one of a machine's ports, or its failure, and holds it to the limits.
	MeterPort(machineID string, port uint16, connection traffic.Stream, failure error) traffic.Stream
	Traffic(ctx context.Context, sandboxID string) ([]traffic.Entry, error)
}

// Volumes are file systems that outlive sandboxes.
type Volumes interface {
	// Resolve finds the volume that a mount names, and completes the mount.
	Resolve(ctx context.Context, project string, mount *Mount) error
	// Connect opens just some mounts to a machine, for as long as that lives.
	// It returns a socket for the caller to hand over and close, or -1 if the machine needs no new one.
	Connect(machineID, project string, mounts []Mount) (socket int, err error)
	// Disconnect cuts a machine that is ending off from its volumes, and returns once its file locks are free.
	Disconnect(machineID string)
	// Sync returns once all that has been written to some mounts would survive a power cut.
	Sync(mounts []Mount) error
}

// Meter adds up what sandboxes use. It must not wait for anything.
type Meter interface {
	Read(reading Reading)
}

// Reading is what a machine has used so far. The other fields hold from now until its next reading.
type Reading struct {
	MachineID string
	At        time.Time
	CPUTime   time.Duration
	// Last is set if the machine is no longer the sandbox's.
	Last bool

	SandboxID, Project string
	Resources
	DiskBytes int64
}

// Contents are what a guest holds, as it sees that itself.
type Contents struct {
	MemoryBytes, DiskBytes, Files int64
	// Activity stays the same for as long as no program runs. It is zero if the machine cannot tell.
	Activity uint64
	// DiskStamp is that of its last save, and DiskWritten says that its files have changed since. Neither is set if the machine cannot tell.
	DiskStamp   uint64
	DiskWritten bool
}

// Usage are bytes, by what holds them. Machines that share a layer have the same key for it.
type Usage map[string]int64

// Total adds up the bytes.
func (u Usage) Total() (total int64) {
	for _, bytes := range u {
		total += bytes
	}
	return total
}

// SaveOptions says how to save a machine.
type SaveOptions struct {
	Resources Resources
	// Stay leaves the machine stopped.
	Stay bool
}

// Death is what is known of how a destroyed machine ended.
type Death struct {
	OutOfMemory bool
	// Cause is a few words, if it knows why it has ended.
	Cause string
	// Log is the beginning of what its kernel and agent printed. The guest may have written it.
	Log string
}

// Snapshot is a saved machine.
type Snapshot interface {
	Resources() Resources
	// HasMemory is false if it has only files, on which a machine boots afresh.
	HasMemory() bool
	// DiskStamp is the same for two that have the same files by descent. It is zero if that cannot be told.
	DiskStamp() uint64
	// DiskInUse has the same keys as a machine's. It is empty once the snapshot is closed.
	DiskInUse() Usage
	// Clone returns a handle that is closed by itself. It copies no data.
	Clone(filesOnly bool) (Snapshot, error)
	Close() error
}

// Host measures the machine that the sandboxes share.
type Host interface {
	// MemoryLeft is how much more the sandboxes may take. Below zero, some must go.
	MemoryLeft() int64
	// DiskLeft is the same for the disk.
	DiskLeft() int64
	// CPUTime is what all the sandboxes have used.
	CPUTime() time.Duration
}

// Catalog has the projects' own images and templates.
type Catalog interface {
	// Find pulls an image if need be. The image stays on the disk until release is called.
	Find(ctx context.Context, project string, source Source) (_ TemplateSpec, release func(), err error)
	// Peek returns what is known without fetching anything, which may be nothing.
	Peek(ctx context.Context, project string, source Source) TemplateSpec
}

// Ownership says which node may change a sandbox. It is the part of engine.Cluster that most packages need.
//
// Each record names that one node. The node gives the sandbox up only while it is paused and all its snapshots
// are shared, and otherwise loses it only with its lease. On a single machine the node's name is empty.
type Ownership interface {
	// Node is this node's name.
	Node() string
	// LeaseInDoubt reports whether the node has lately failed to renew its lease. No caller can then
	// extend a time, and the sandboxes may be frozen, so their clocks do not count.
	LeaseInDoubt() bool
	// Draining reports whether the node takes no more sandboxes.
	Draining() bool
	// Claim makes this node the owner of a sandbox that is paused and has none. It returns the record, whoever owns it.
	Claim(ctx context.Context, record Record) (Record, error)
	// Share returns once any node can load a stored snapshot, and the fork points of the sandbox that it is of.
	Share(of Record, snapshot string) error
	// ShareWithSteps is Share, and also takes the sandbox's steps.
	ShareWithSteps(of Record, snapshot string) error
}
