// Package guest defines what the host asks of a sandbox's agent, and the answers.
//
// The agent in a running sandbox is older than the server after an upgrade. So
// numbers are never reused, and fields are only added. An older agent ignores a
// field and refuses a method, so what must not be ignored needs a new method.
package guest

import (
	"ramet/internal/guest/wire"
)

// The agent's descriptors for the channel. They are not 0 and 1, since programs
// written for containers log to /proc/1/fd/1.
const (
	ChannelInFD  = 3
	ChannelOutFD = 4
)

// ImageFailuresFD is an eventfd of the agent's. It counts each read of the image that fails
// because the host could not fetch the data, before the reader gets its error.
const ImageFailuresFD = 5

// The methods. A request is one JSON value; the comments say what follows it.
const (
	MethodPrepare        wire.Tag = iota + 1 // Setup. Once, before the template's snapshot.
	MethodIdentify                           // Identity. After every restore.
	MethodStart                              // Command -> Process, and if it attaches, as MethodAttach
	MethodAttach                             // Attach -> Process, output..., Process
	MethodProcesses                          // Selector -> Process...
	MethodSignal                             // Signal
	MethodResize                             // Resize
	MethodInput                              // Input, data..., end
	MethodRead                               // FileRequest -> FileInfo, data...
	MethodWrite                              // FileRequest, data..., end -> FileInfo
	MethodStat                               // FileRequest -> FileInfo
	MethodList                               // FileRequest -> []FileInfo...
	MethodMakeDir                            // FileRequest -> FileInfo
	MethodMove                               // FileRequest -> FileInfo
	MethodRemove                             // FileRequest
	MethodWatch                              // FileRequest -> FileEvent...
	MethodPack                               // FileRequest -> FileInfo, data...
	MethodUnpack                             // FileRequest, data..., end -> FileInfo
	MethodRunCode                            // Cell, and perhaps data..., end -> as MethodAttach
	MethodContexts                           // ContextRequest -> Context...
	MethodApply                              // nothing, (Edit, output...)..., end
	MethodWarmUp                             // a string of Python, for the interpreter that Setup preloaded
	MethodEnds                               // nothing -> End...
	MethodDial                               // a port number -> true, and then data..., end both ways
	MethodTrust                              // a string of certificates in PEM
	MethodKeepWatch                          // FileRequest
	MethodTakeEvents                         // FileRequest -> FileEvent...
	MethodEndWatch                           // FileRequest
	MethodCancel                             // Cancel
	MethodHasPrograms                        // nothing -> whether any process runs that is not the agent's own
	MethodActive                             // a time -> whether a program runs, or something has changed since
	MethodDropSetuid                         // nothing
	MethodLimitProcesses                     // a number, in place of Setup's. Only before the first command.
	MethodCheckImage                         // nothing. It fails if any read of the image has failed since the boot.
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
	// CoverBootID has the agent mount Identity.BootID over the kernel's. A sentry draws a new one for each copy by itself.
	CoverBootID bool `json:"cover_boot_id,omitempty"`
}

// DefaultPath is the PATH of an image that sets none.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Defaults are what commands get unless they say otherwise.
type Defaults struct {
	User string `json:"user,omitempty"`
	// Dir is the user's home if it is empty.
	Dir string            `json:"dir,omitempty"`
	Env map[string]string `json:"env,omitempty"`
	// ContainerEnv leaves out the variables of a login and the locale, as Docker does. Only images set it, and the templates built on them.
	ContainerEnv bool `json:"container_env,omitempty"`
	// Docker is set if commands find a Docker daemon running, and Stack if containers too.
	// The host starts both whenever a machine boots afresh.
	Docker bool   `json:"docker,omitempty"`
	Stack  *Stack `json:"stack,omitempty"`
}

// Stack is a Compose project among a guest's files.
type Stack struct {
	Dir string `json:"dir"`
	// Files are paths from Dir. Without any, Compose looks for its usual names.
	Files []string `json:"files,omitempty"`
}

// Identity is what makes a restored copy a sandbox of its own.
type Identity struct {
	Hostname string `json:"hostname"`
	// BootID is empty to keep it. It counts only after Setup.CoverBootID.
	BootID string `json:"boot_id"`
	Seed   uint64 `json:"seed"`
	// Diverge has the interpreters seed their generators anew, even those whose seed the code has chosen.
	Diverge bool `json:"diverge,omitempty"`
	// RepeatRandom has programs reseed only the generators of secrets.
	RepeatRandom bool `json:"repeat_random,omitempty"`
	// Renamed means that the machine was not restored, and only takes another name.
	Renamed bool `json:"renamed,omitempty"`
}
