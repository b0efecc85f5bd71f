package protocol

// ControlFD is where a sentry finds its control socket. Its only argument is the number of CPUs.
const ControlFD = 3

// SentryOp names a request to a sentry.
type SentryOp string

// A sentry takes one Boot or Restore, and then any number of the others.
const (
	// OpBoot starts the guest agent on a new kernel. It brings the start files.
	OpBoot SentryOp = "boot"
	// OpRestore continues a saved kernel. It brings the start files, then the state.
	OpRestore SentryOp = "restore"
	// OpSave writes the state to the one file that it brings, and runs on.
	OpSave SentryOp = "save"
)

// The start files, in the order in which they are sent.
const (
	FileRootImage = iota
	FileAgentImage
	FileDisk
	FileChannelIn
	FileChannelOut
	StartFiles
)

// SentryRequest is one request to a sentry.
type SentryRequest struct {
	Version int      `json:"version"`
	Serial  uint64   `json:"serial"`
	Op      SentryOp `json:"op"`

	// For Boot and Restore.
	MemoryBytes uint64 `json:"memory_bytes,omitempty"`
	// For Boot.
	DiskBytes uint64 `json:"disk_bytes,omitempty"`
	MaxFiles  uint64 `json:"max_files,omitempty"`
}

// SentryReply answers the request with the same Serial. A new server may find
// replies that were meant for the one before it.
type SentryReply struct {
	Serial uint64 `json:"serial"`
	Error  string `json:"error,omitempty"`
}
