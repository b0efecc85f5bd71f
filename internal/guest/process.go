package guest

import (
	"time"

	"ramet/internal/sys/errdefs"
)

// Command starts a process.
type Command struct {
	// ID is chosen by the host. If a process has it already, nothing is started.
	ID string `json:"id"`
	// Fingerprint is set when the caller may repeat the request, and must then match.
	Fingerprint string `json:"fingerprint,omitempty"`

	// Exactly one of Line and Argv is set.
	Line string   `json:"line,omitempty"`
	Argv []string `json:"argv,omitempty"`
	// Login has the shell read the profiles before Line. The command also gets the variables of a login, whatever Defaults.ContainerEnv says.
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

// The outcomes. Only the host reports SandboxLost and ImageUnavailable.
const (
	Exited           Outcome = "exited"
	Signaled         Outcome = "signaled"
	TimedOut         Outcome = "timeout"
	OutOfMemory      Outcome = "out_of_memory"
	SandboxLost      Outcome = "sandbox_lost"
	ImageUnavailable Outcome = "image_unavailable"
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
	// MetImageFailure says that a read of the image has failed meanwhile. It is no outcome, since an older host would refuse that.
	MetImageFailure bool `json:"met_image_failure,omitempty"`
}

// ImageError returns nil unless the outcome is ImageUnavailable. It takes nil too.
func (e *Exit) ImageError() error {
	if e == nil || e.Outcome != ImageUnavailable {
		return nil
	}
	return errdefs.New(errdefs.ImageUnavailable, "%s", e.Detail)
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
