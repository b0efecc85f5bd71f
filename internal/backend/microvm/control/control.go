// Package control is what a vmm says to the init of its guest, as lines of JSON on a serial port.
// The two are built together, and a saved guest runs only under its own vmm, so it needs no version.
package control

import "ramet/internal/backend/protocol"

// The names of the guest's serial ports.
const (
	ControlPort = "control"
	ChannelPort = "channel"
	VolumesPort = "volumes"
	// ImageFailuresPort carries a byte for each read of the image that fails. The init sends the byte back once it has counted the failure.
	ImageFailuresPort = "image-failures"
)

// The serial numbers of the guest's disks.
const (
	ImageDisk = "image"
	OwnDisk   = "disk"
	AgentDisk = "agent"
	ToolsDisk = "tools"
)

// Op names a request.
type Op string

// Each request gets one Reply.
const (
	// Boot starts the agent on the image and the disk.
	Boot Op = "boot"
	// Freeze stops the agent and the programs, and writes their files to the disk.
	Freeze Op = "freeze"
	// Wake follows a restore, or a helper's boot. It lets only the agent run.
	Resume Op = "wake"
	// Continue lets everything run.
	Continue Op = "continue"
	Mount    Op = "mount"
	// Grow has the file system take more of its disk.
	Grow    Op = "grow"
	Measure Op = "measure"
	// List has a helper write the manifest of its disk to the channel.
	List Op = "list"
	// Scrub has a helper discard what its disk holds of deleted files.
	Scrub Op = "scrub"
)

// Request is one. Each has the time, which stands still while a guest is stopped.
type Request struct {
	Op          Op
	UnixNano    int64
	Entropy     []byte           `json:",omitempty"`
	MemoryBytes uint64           `json:",omitempty"`
	DiskBytes   uint64           `json:",omitempty"`
	Mounts      []protocol.Mount `json:",omitempty"`
}

// Reply is as untrusted as the guest.
type Reply struct {
	Error string        `json:",omitempty"`
	Used  protocol.Used `json:",omitzero"`
}
