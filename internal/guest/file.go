package guest

import (
	"time"
)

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
