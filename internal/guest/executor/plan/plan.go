// Package plan defines what the server asks of the executor in the sandbox of a build's step.
//
// The server brings its own executor to each step, so the two are always of the same version.
package plan

import (
	"time"
)

// These are paths in the step's sandbox.
const (
	Program = "/ramet-executor"
	// File has the plan as JSON. It is in memory, since a plan may hold secrets.
	File = "/dev/shm/plan"
)

// If the executor itself fails, it ends with FailureCode. Its output then ends with FailureMark and an errdefs.Error in JSON.
const (
	FailureCode = 125
	FailureMark = "\x00ramet-executor: "
)

// Plan has either a command or some actions.
type Plan struct {
	// Root is the directory with the files that the operation changes.
	Root    string
	Command *Command
	Actions []Action
}

// Command runs with Plan.Root as its root.
type Command struct {
	Argv []string
	// Env has NAME=VALUE. Of two entries with one name the later counts. They are bytes, since a secret need not be UTF-8.
	Env [][]byte
	// LoginEnv adds USER, LOGNAME, SHELL and LANG, unless Env has them.
	LoginEnv bool
	// Dir is the user's home if it is empty.
	Dir      string
	User     string
	Hostname string
	// Mounts are made in their order.
	Mounts []Mount
}

// Mount has one of Bind, Tmpfs, Secret and SSH.
type Mount struct {
	// Target is an absolute path within the root.
	Target   string
	ReadOnly bool

	Bind   *Source
	Tmpfs  *Tmpfs
	Secret *Secret
	SSH    *SSH
}

// Source is a path within a directory of the sandbox. No link in it leads out of that directory.
type Source struct {
	Root, Path string
}

// Tmpfs has the kernel's default size if Bytes is zero.
type Tmpfs struct {
	Bytes int64
}

// Access is the owner and the permissions of a file.
type Access struct {
	UID, GID, Mode uint32
}

// Secret is a file in memory.
type Secret struct {
	Access
	Data []byte
}

// SSH is the socket of an agent.
type SSH struct {
	Access
	// Keys are private keys in PEM.
	Keys []string
}

// Action has one of Copy, MakeDir, MakeFile, Symlink and Remove.
type Action struct {
	// Path is what the action makes or removes, within Plan.Root.
	Path string
	// Owner and Time are optional.
	Owner *Owner
	Time  *time.Time

	Copy     *Copy
	MakeDir  *MakeDir
	MakeFile *MakeFile
	Symlink  *Symlink
	Remove   *Remove
}

// Owner may lack either part.
type Owner struct {
	User, Group *Account
}

// Account has an ID, or else a Name from the files that are in Root before the first action.
type Account struct {
	ID         uint32
	Name, Root string
}

// Copy has the fields of BuildKit's FileActionCopy.
type Copy struct {
	Source
	// Mode is nil to keep the files' own. SymbolicMode takes its place, and is written as for chmod(1).
	Mode         *int
	SymbolicMode string

	FollowLinks, DirContents, Unpack, MakeParents, AlwaysReplace bool
	Wildcard, AllowNoMatch                                       bool
	Include, Exclude, Required                                   []string
}

// MakeDir leaves an existing directory as it is.
type MakeDir struct {
	Mode        uint32
	MakeParents bool
}

// MakeFile replaces an existing file.
type MakeFile struct {
	Mode uint32
	Data []byte
}

// Symlink makes a symbolic link.
type Symlink struct {
	Target string
}

// Remove also removes a directory with all that is in it.
type Remove struct {
	Wildcard, AllowMissing bool
}
