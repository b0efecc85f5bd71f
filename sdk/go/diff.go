package ramet

import (
	"context"
	"net/http"
)

// Ref names a state of files: a sandbox, one of its steps, or a snapshot. Its zero value is the template.
type Ref struct {
	Sandbox  string `json:"sandbox,omitempty"`
	Step     *int   `json:"step,omitempty"`
	Snapshot string `json:"snapshot,omitempty"`
}

// Now names the sandbox's files as they are when it is used.
func (s *Sandbox) Now() Ref { return Ref{Sandbox: s.ID} }

// At names the sandbox's files at one of its steps.
func (s *Sandbox) At(step int) Ref { return Ref{Sandbox: s.ID, Step: &step} }

// DiffOptions narrows a diff.
type DiffOptions struct {
	// Paths and Exclude are patterns that begin with / or **/. One that matches a directory takes in all below it.
	Paths     []string `json:"paths,omitempty"`
	Exclude   []string `json:"exclude,omitempty"`
	NoPatches bool     `json:"no_patches,omitempty"`
}

// Diff lists changes, each directory before what is in it.
type Diff struct {
	Changes   []Change `json:"changes"`
	Truncated bool     `json:"truncated"`
}

// Change is one path that differs.
type Change struct {
	Path string `json:"path"`
	// Kind is added, removed or changed.
	Kind  string     `json:"kind"`
	Old   *FileState `json:"old,omitempty"`
	New   *FileState `json:"new,omitempty"`
	Patch string     `json:"patch,omitempty"`
	// NoPatch is binary or too_large if a file's data is not shown.
	NoPatch string `json:"no_patch,omitempty"`
}

// FileState is what a diff compares of a file, besides its data.
type FileState struct {
	// Type is file, directory, symlink or other.
	Type   string `json:"type"`
	Mode   string `json:"mode"`
	UID    uint32 `json:"uid"`
	GID    uint32 `json:"gid"`
	Size   int64  `json:"size"`
	Target string `json:"target,omitempty"`
	Xattrs string `json:"xattrs,omitempty"`
}

// Diff compares two states. The server does so outside the sandboxes, which cannot hide a change.
func (c *Client) Diff(ctx context.Context, from, to Ref, options DiffOptions) (diff Diff, err error) {
	err = c.call(ctx, request{method: http.MethodPost, path: api + "/diff", repeatable: true, json: struct {
		DiffOptions
		From Ref `json:"from"`
		To   Ref `json:"to"`
	}{options, from, to}}, &diff)
	return diff, err
}

// MergeOptions narrows a merge.
type MergeOptions struct {
	// Base is by default the last state that both come from.
	Base *Ref `json:"base,omitempty"`
	// Paths and Exclude are as in DiffOptions.
	Paths   []string `json:"paths,omitempty"`
	Exclude []string `json:"exclude,omitempty"`
	DryRun  bool     `json:"dry_run,omitempty"`
}

// Merge is the result of a merge. Conflicts are not an error; with any, nothing was changed.
type Merge struct {
	Merged    bool            `json:"merged"`
	Changes   []Change        `json:"changes"`
	Conflicts []MergeConflict `json:"conflicts"`
	Truncated bool            `json:"truncated"`
}

// MergeConflict is a path that cannot be merged.
type MergeConflict struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// Merge brings into the sandbox what another has changed in its files since they parted.
func (s *Sandbox) Merge(ctx context.Context, from Ref, options MergeOptions) (merge Merge, err error) {
	err = s.client.call(ctx, request{method: http.MethodPost, path: s.path() + "/merge", json: struct {
		MergeOptions
		From Ref `json:"from"`
	}{options, from}}, &merge)
	return merge, err
}
