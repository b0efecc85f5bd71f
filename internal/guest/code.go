package guest

import "cmp"

// The languages that need no Jupyter kernel. Any other is a kernel's name.
const (
	Python     = "python"
	JavaScript = "javascript"
	TypeScript = "typescript"
	Bash       = "bash"
)

var languageAliases = map[string]string{"py": Python, "js": JavaScript, "ts": TypeScript, "sh": Bash}

// FullName spells out the alias of a language, or of the context that is named after it.
func FullName(name string) string { return cmp.Or(languageAliases[name], name) }

// Cell is code to run in an interpreter. It is followed like a process whose two
// outputs are lines of JSON: Stdout has the interpreter's results and errors, and
// Stderr what it prints. It has Exited with 0, or with 1 after an error; Signaled
// means that the interpreter died.
type Cell struct {
	// These two are as in a Command.
	ID          string `json:"id"`
	Fingerprint string `json:"fingerprint,omitempty"`

	Code string `json:"code"`
	// CodeFollows as data, since it is too long for one message.
	CodeFollows bool `json:"code_follows,omitempty"`
	// Without a Context, it runs in the one named after its Language, which is started if need be.
	Context   string            `json:"context,omitempty"`
	Language  string            `json:"language,omitempty"`
	Env       map[string]string `json:"env,omitempty"`
	TimeoutMS int64             `json:"timeout_ms,omitempty"`
	// OwnEnv holds only while this cell runs.
	OwnEnv map[string]string `json:"own_env,omitempty"`
	// Resume only follows the cell with this ID, and fails if there is none.
	Resume bool `json:"resume,omitempty"`
	// Tethered has it interrupted if its starter leaves.
	Tethered bool `json:"tethered,omitempty"`
	// E2B asks for results in the forms that E2B's interpreter has.
	E2B bool `json:"e2b,omitempty"`
}

// MaxCodeBytes bounds one cell.
const MaxCodeBytes = 16 << 20

// ContextOp is something to do with interpreters.
type ContextOp string

// The operations. Each but the first two takes an ID.
const (
	ListContexts     ContextOp = "list"
	CreateContext    ContextOp = "create"
	RestartContext   ContextOp = "restart"
	InterruptContext ContextOp = "interrupt"
	DeleteContext    ContextOp = "delete"
)

// ContextRequest acts on interpreters.
type ContextRequest struct {
	Op ContextOp `json:"op"`
	Context
	Env map[string]string `json:"env,omitempty"`
}

// Context is one interpreter, with variables of its own.
type Context struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Dir      string `json:"dir,omitempty"`
	User     string `json:"user,omitempty"`
	// State is "idle", "busy" or "dead".
	State string `json:"state,omitempty"`
	// Number rises with each that is made.
	Number int `json:"number,omitempty"`
}

// MaxContexts is how many one sandbox may have.
const MaxContexts = 32
