package sandbox

import (
	"cmp"
	"context"
	"io"
	"time"

	"ramet/internal/guest"
)

// SnapshotRecord is what is stored of a named snapshot. Its ID is also its name in the SnapshotStore.
type SnapshotRecord struct {
	ID, Project, Name string
	// SandboxID is empty for an import.
	SandboxID string
	Origin
	Resources
	HasMemory bool
	// Bytes includes what the snapshot shares with others.
	Bytes     int64
	CreatedAt time.Time
	// These two are only reported by a store. Cursor is the After of the next page, and outlasts the snapshot.
	Archived bool
	Cursor   string
	// Replaces is the id of a snapshot that a store deletes as it inserts this one.
	Replaces string
}

// ForkPoint is the lineage of a sandbox that is created from the snapshot.
func (s *SnapshotRecord) ForkPoint() ForkPoint {
	return ForkPoint{Parent: cmp.Or(s.SandboxID, s.ID), Snapshot: s.ID, At: s.CreatedAt}
}

// Origin is what a sandbox takes from a snapshot besides its machine. It travels in an export.
type Origin struct {
	Template string            `json:"template"`
	Image    string            `json:"image,omitempty"`
	Defaults guest.Defaults    `json:"defaults,omitzero"`
	Env      map[string]string `json:"env,omitempty"`
	Egress   Egress            `json:"network,omitzero"`
}

// Origin returns what a snapshot of the sandbox keeps of its record.
func (r *Record) Origin() Origin {
	return Origin{Template: r.Template, Image: r.Image, Defaults: r.Defaults, Env: r.Env, Egress: r.Network.Egress()}
}

// SavedFiles are the files of a saved machine, as changes over its image. They can be read until Close is called.
type SavedFiles struct {
	Origin
	// ImageName is a name in the directory of images. It is empty if the image came with an import.
	ImageName string
	// WriteLayer writes the changes as an OCI layer.
	WriteLayer func(ctx context.Context, w io.Writer) error
	Close      func()
}

// ExportOptions say what an export holds. By default that is the snapshot's files and its image.
type ExportOptions struct {
	WithoutImage  bool
	WithVariables bool
	// WithMemory implies WithVariables, since the agent and each program remember those.
	WithMemory bool
}

// Content says how much of a saved machine is stored or loaded.
type Content bool

// The contents.
const (
	WithMemory Content = false
	FilesOnly  Content = true
)

// Ref names a state of files. Its zero value is the template of the state that it is compared with.
type Ref struct {
	// Step, if set, is one of Sandbox's.
	Sandbox  string
	Step     *int
	Snapshot string
}

// IsTemplate reports whether it is the zero value.
func (r Ref) IsTemplate() bool {
	return r == Ref{}
}
