// Package guest defines what the host asks of a sandbox's agent, and the answers.
//
// The agent in a running sandbox is older than the server after an upgrade. So
// numbers are never reused, and fields are only added. An older agent ignores a
// field and refuses a method, so what must not be ignored needs a new method.
package guest

import (
	"time"

	"ramet/internal/guest/wire"
)

// The agent's descriptors for the channel. They are not 0 and 1, since programs
// written for containers log to /proc/1/fd/1.
const (
	ChannelInFD  = 3
	ChannelOutFD = 4
)

// The methods. A request is one JSON value; the comments say what follows it.
const (
	MethodPrepare     wire.Tag = iota + 1 // Setup. Once, before the template's snapshot.
	MethodIdentify                        // Identity. After every restore.
	MethodStart                           // Command -> Process, and if it attaches, as MethodAttach
	MethodAttach                          // Attach -> Process, output..., Process
	MethodProcesses                       // Selector -> Process...
	MethodSignal                          // Signal
	MethodResize                          // Resize
	MethodInput                           // Input, data..., end
	MethodRead                            // FileRequest -> FileInfo, data...
	MethodWrite                           // FileRequest, data..., end -> FileInfo
	MethodStat                            // FileRequest -> FileInfo
	MethodList                            // FileRequest -> []FileInfo...
	MethodMakeDir                         // FileRequest -> FileInfo
	MethodMove                            // FileRequest -> FileInfo
	MethodRemove                          // FileRequest
	MethodWatch                           // FileRequest -> FileEvent...
	MethodPack                            // FileRequest -> FileInfo, data...
	MethodUnpack                          // FileRequest, data..., end -> FileInfo
	MethodRunCode                         // Cell, and perhaps data..., end -> as MethodAttach
	MethodContexts                        // ContextRequest -> Context...
	MethodApply                           // nothing, (Edit, output...)..., end
	MethodWarmUp                          // a string of Python, for the interpreter that Setup preloaded
	MethodEnds                            // nothing -> End...
	MethodDial                            // a port number -> true, and then data..., end both ways
	MethodTrust                           // a string of certificates in PEM
	MethodKeepWatch                       // FileRequest
	MethodTakeEvents                      // FileRequest -> FileEvent...
	MethodEndWatch                        // FileRequest
	MethodCancel                          // Cancel
	MethodHasPrograms                     // nothing -> whether any process runs that is not the agent's own
	MethodActive                          // a time -> whether a program runs, or something has changed since
	MethodDropSetuid                      // nothing
)

// The messages within a stream.
const (
	TagValue  wire.Tag = iota + 1 // JSON
	TagData                       // bytes
	TagEnd                        // The data is whole. A stream that closes without it was cut off.
	TagStdout                     // an 8-byte little-endian offset, then bytes
	TagStderr
)

// Setup is what all the sandboxes of a template have in common.
type Setup struct {
	MaxProcesses int `json:"max_processes"`
	Defaults
	// Preload is Python for the default interpreter to have run already.
	Preload string `json:"preload,omitempty"`
	// HookAllPrograms has every command preload the library that reseeds Python and Node. Only a sentry can pick those two out.
	HookAllPrograms bool `json:"hook_all_programs,omitempty"`
}

// DefaultPath is the PATH of an image that sets none.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Defaults are what commands get unless they say otherwise.
type Defaults struct {
	User string `json:"user,omitempty"`
	// Dir is the user's home if it is empty.
	Dir string            `json:"dir,omitempty"`
	Env map[string]string `json:"env,omitempty"`
}

// Identity is what makes a restored copy a sandbox of its own.
type Identity struct {
	Hostname string `json:"hostname"`
	// BootID is empty to keep it.
	BootID string `json:"boot_id"`
	Seed   uint64 `json:"seed"`
	// Diverge has the interpreters seed their generators anew, even those whose seed the code has chosen.
	Diverge bool `json:"diverge,omitempty"`
	// RepeatRandom has programs reseed only the generators of secrets.
	RepeatRandom bool `json:"repeat_random,omitempty"`
	// Renamed means that the machine was not restored, and only takes another name.
	Renamed bool `json:"renamed,omitempty"`
}

// Command starts a process.
type Command struct {
	// ID is chosen by the host. If a process has it already, nothing is started.
	ID string `json:"id"`
	// Fingerprint is set when the caller may repeat the request, and must then match.
	Fingerprint string `json:"fingerprint,omitempty"`

	// Exactly one of Line and Argv is set.
	Line string   `json:"line,omitempty"`
	Argv []string `json:"argv,omitempty"`
	// Login has the shell read the profiles before Line.
	Login bool              `json:"login,omitempty"`
	Env   map[string]string `json:"env,omitempty"`
	Dir   string            `json:"dir,omitempty"`
	User  string            `json:"user,omitempty"`
	// Stdin keeps the standard input open for MethodInput. Otherwise it is empty.
	Stdin     bool          `json:"stdin,omitempty"`
	Terminal  *TerminalSize `json:"terminal,omitempty"`
	TimeoutMS int64         `json:"timeout_ms,omitempty"`
	// Attach follows the output from its first byte, so that none can be missed.
	Attach bool `json:"attach,omitempty"`
	// Tag is a name to find it by, and Note is kept for the caller while it runs.
	Tag  string `json:"tag,omitempty"`
	Note string `json:"note,omitempty"`
}

// TerminalSize is the size of a PTY.
type TerminalSize struct {
	Columns uint16 `json:"columns"`
	Rows    uint16 `json:"rows"`
}

// Outcome is how a command ended.
type Outcome string

// The outcomes. Only the host reports SandboxLost.
const (
	Exited      Outcome = "exited"
	Signaled    Outcome = "signaled"
	TimedOut    Outcome = "timeout"
	OutOfMemory Outcome = "out_of_memory"
	SandboxLost Outcome = "sandbox_lost"
)

// Process describes a command, running or ended.
type Process struct {
	ID  string `json:"id"`
	PID int    `json:"pid"`
	// Command is the beginning of the line or of the arguments, for people to read.
	Command   string    `json:"command"`
	User      string    `json:"user"`
	Terminal  bool      `json:"terminal,omitempty"`
	StartedAt time.Time `json:"started_at"`
	Exit      *Exit     `json:"exit,omitempty"`
	Tag       string    `json:"tag,omitempty"`
	// These two are set only in a list.
	Note   string `json:"note,omitempty"`
	IsCell bool   `json:"is_cell,omitempty"`
}

// Exit is the end of a command.
type Exit struct {
	Outcome Outcome `json:"outcome"`
	// Code follows the shell: 128 plus the number for a signal.
	Code    int       `json:"code"`
	Signal  string    `json:"signal,omitempty"`
	Detail  string    `json:"detail,omitempty"`
	EndedAt time.Time `json:"ended_at"`
	// Count is a cell's number in its interpreter, from 1.
	Count int `json:"count,omitempty"`
}

// End tells of a command or a cell whose starter was not there to see it end.
type End struct {
	Process
	Cell bool `json:"cell,omitempty"`
	// Code is the beginning of a cell's.
	Code string `json:"code,omitempty"`
}

// Selector names one process by its ID, or else all that match the rest.
type Selector struct {
	ID        string `json:"id,omitempty"`
	PID       int    `json:"pid,omitempty"`
	Tag       string `json:"tag,omitempty"`
	Running   bool   `json:"running,omitempty"`
	WithCells bool   `json:"with_cells,omitempty"`
}

// The two outputs of a process, as indexes. A terminal has only Stdout.
const (
	Stdout = iota
	Stderr
)

// Offsets is a position in both outputs.
type Offsets [2]int64

// Attach reads a process's output.
type Attach struct {
	ID string `json:"id"`
	// From is where to begin. A negative offset means the oldest output still kept.
	From Offsets `json:"from"`
	// Follow waits for more output until the process ends.
	Follow bool `json:"follow,omitempty"`
	// FromNow takes the place of From, and skips all output so far.
	FromNow bool `json:"from_now,omitempty"`
	// Cell says that the ID may be a cell's.
	Cell bool `json:"cell,omitempty"`
}

// Signal signals a process's group. SIGKILL ends all that the process started.
type Signal struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

// Cancel kills a command and interrupts a cell, by their ids. If neither is known, neither may start later.
type Cancel struct {
	Command string `json:"command"`
	Cell    string `json:"cell"`
}

// Resize changes the size of a process's terminal.
type Resize struct {
	ID   string       `json:"id"`
	Size TerminalSize `json:"size"`
}

// Input writes to a process's standard input.
type Input struct {
	ID string `json:"id"`
	// Offset is where in the input the data belongs. What the process has already
	// been given is skipped, which makes the request safe to repeat.
	Offset *int64 `json:"offset,omitempty"`
	// Feed makes Offset count only the bytes of requests that have it.
	Feed bool `json:"feed,omitempty"`
	// Close ends the input after the data.
	Close bool `json:"close,omitempty"`
}

// FileRequest is the request of every file method. Each acts with the user's
// permissions, and takes a relative path from Defaults.Dir.
type FileRequest struct {
	Path string `json:"path"`
	User string `json:"user,omitempty"`

	Offset      int64   `json:"offset,omitempty"`      // Read
	Mode        *uint32 `json:"mode,omitempty"`        // Write, MakeDir
	Exclusive   bool    `json:"exclusive,omitempty"`   // Write
	Destination string  `json:"destination,omitempty"` // Move
	Recursive   bool    `json:"recursive,omitempty"`   // List, Remove, Watch
	Depth       int     `json:"depth,omitempty"`       // List, in place of Recursive
	Watcher     string  `json:"watcher,omitempty"`     // the id of a watch that the agent keeps

	// Privileged acts as root, and gives what it makes to the user.
	Privileged bool `json:"privileged,omitempty"`
	// Detailed asks for the Details of each file, and for the file of each event.
	Detailed bool `json:"detailed,omitempty"`
	// Metadata replaces that of the file which a Detailed Write writes.
	Metadata map[string]string `json:"metadata,omitempty"`
}

// FileType is the kind of a file.
type FileType string

// The kinds.
const (
	Regular   FileType = "file"
	Directory FileType = "directory"
	Symlink   FileType = "symlink"
	OtherFile FileType = "other"
)

// FileInfo describes a file. For a symbolic link, it describes the link.
type FileInfo struct {
	Path       string    `json:"path"`
	Type       FileType  `json:"type"`
	Size       int64     `json:"size"`
	Mode       uint32    `json:"mode"`
	Owner      string    `json:"owner"`
	Group      string    `json:"group"`
	ModifiedAt time.Time `json:"modified_at"`
	Target     string    `json:"target,omitempty"`
	Details    `json:"details,omitzero"`
}

// Details are what it takes more work to know of a file.
type Details struct {
	// A symbolic link leads to Resolved in the end, unless that is empty.
	Resolved     string   `json:"resolved,omitempty"`
	ResolvedType FileType `json:"resolved_type,omitempty"`
	// Metadata are the extended attributes below MetadataPrefix.
	Metadata map[string]string `json:"metadata,omitempty"`
	// Only a volume gives this.
	AccessedAt time.Time `json:"-"`
	// An agent gives this only for a Stat.
	ChangedAt time.Time `json:"changed_at,omitzero"`
}

// A file's metadata lies where E2B's programs expect it, and has at most so many bytes.
const (
	MetadataPrefix   = "user.e2b."
	MaxMetadataBytes = 4096
)

// Limits on the watches that an agent keeps, and on the events that each holds.
const (
	MaxKeptWatches = 64
	MaxKeptEvents  = 10000
)

// FileEvent is a change under a watched path.
type FileEvent struct {
	// Type is "ready" once, and then "create", "write", "remove", "rename" or "chmod".
	Type string `json:"type"`
	Path string `json:"path"`
	// Name is the path from the watched one.
	Name string    `json:"name,omitempty"`
	File *FileInfo `json:"file,omitempty"`
}
