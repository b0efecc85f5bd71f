package native

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"golang.org/x/sys/unix"

	"ramet/internal/project/fairshare"
	"ramet/internal/sandbox"
	"ramet/internal/storage/fsdiff"
	"ramet/internal/sys/errdefs"
)

// What one answer holds.
const (
	maxChanges    = 100_000
	maxPatchBytes = 16 << 20
)

// Ref names a state of files: a sandbox, one of its steps, or a snapshot. An empty one is the template.
type Ref struct {
	Sandbox  string `json:"sandbox,omitempty" maxLength:"63"`
	Step     *int   `json:"step,omitempty" minimum:"0"`
	Snapshot string `json:"snapshot,omitempty" maxLength:"63"`
}

// Selection chooses paths by patterns with *, ** and {a,b}. One that matches a directory takes in all below it.
type Selection struct {
	Paths   []string `json:"paths,omitempty" maxItems:"100" doc:"Each begins with / or **/. Default: all"`
	Exclude []string `json:"exclude,omitempty" maxItems:"100"`
}

func (s Selection) filter() fsdiff.Filter { return fsdiff.Filter{Paths: s.Paths, Excluded: s.Exclude} }

// DiffRequest names two states to compare.
type DiffRequest struct {
	From *Ref `json:"from,omitempty" doc:"Default: the template"`
	To   Ref  `json:"to"`
	Selection
	NoPatches bool `json:"no_patches,omitempty"`
}

// Change is one path that differs.
type Change struct {
	Path    string     `json:"path" doc:"Bytes that are not UTF-8 become U+FFFD"`
	Kind    string     `json:"kind" enum:"added,removed,changed"`
	Old     *FileState `json:"old,omitempty"`
	New     *FileState `json:"new,omitempty"`
	Patch   string     `json:"patch,omitempty" doc:"A unified diff"`
	NoPatch string     `json:"no_patch,omitempty" enum:"binary,too_large" doc:"Why a file's data is not shown: it is not UTF-8 text, or it is past 1 MiB or the answer's 16 MiB"`
}

// FileState is what a diff compares of a file, besides its data.
type FileState struct {
	Type   string `json:"type" enum:"file,directory,symlink,other"`
	Mode   string `json:"mode"`
	UID    uint32 `json:"uid"`
	GID    uint32 `json:"gid"`
	Size   int64  `json:"size"`
	Target string `json:"target,omitempty" doc:"A link's. For a directory, it says that paths below are too long to be listed."`
	Xattrs string `json:"xattrs,omitempty" doc:"Extended attributes and ACLs, one per line"`
}

// Diff lists changes, each directory before what is in it.
type Diff struct {
	Changes   []Change `json:"changes"`
	Truncated bool     `json:"truncated" doc:"There are more than 100,000; narrow the paths"`
}

// MergeRequest names the changes to bring into a sandbox.
type MergeRequest struct {
	From Ref  `json:"from"`
	Base *Ref `json:"base,omitempty" doc:"Default: the last state that both come from"`
	Selection
	DryRun bool `json:"dry_run,omitempty"`
}

// Merge is the result of a merge. With conflicts, nothing was changed.
type Merge struct {
	Merged    bool       `json:"merged" doc:"False after a conflict, and in a dry run"`
	Changes   []Change   `json:"changes" doc:"What the target got, or would get"`
	Conflicts []Conflict `json:"conflicts"`
	Truncated bool       `json:"truncated" doc:"A list has more than 100,000"`
}

// Conflict is a path that cannot be merged.
type Conflict struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

func (s *server) registerDiffs() {
	route(s, withJSON[Diff](s, operation("diff", http.MethodPost, "/diff", http.StatusOK, "Compare the files of two sandboxes, steps or snapshots")), s.diff)
	route(s, operation("merge", http.MethodPost, "/sandboxes/{id}/merge", http.StatusOK, "Bring another sandbox's changes to files into this one"), s.merge)
}

var nodeTypes = map[uint32]string{unix.S_IFREG: "file", unix.S_IFDIR: "directory", unix.S_IFLNK: "symlink"}

func describeNode(n *fsdiff.Node) *FileState {
	if n == nil {
		return nil
	}
	return &FileState{cmp.Or(nodeTypes[n.Type()], "other"), fmt.Sprintf("%04o", n.Mode&0o7777), n.UID, n.GID, n.Size, n.Target, n.Xattrs}
}

func describeChanges(changes []fsdiff.Change) []Change {
	described := make([]Change, min(len(changes), maxChanges))
	for i := range described {
		c := changes[i]
		described[i] = Change{Path: c.Path, Kind: "changed", Old: describeNode(c.Old), New: describeNode(c.New)}
		if c.Old == nil {
			described[i].Kind = "added"
		} else if c.New == nil {
			described[i].Kind = "removed"
		}
	}
	return described
}

// sizeOf is about the memory that changes take without their patches.
func sizeOf(changes []Change) (bytes int64) {
	const fixedSize = 256
	for _, change := range changes {
		bytes += int64(fixedSize + len(change.Path))
		for _, state := range []*FileState{change.Old, change.New} {
			if state != nil {
				bytes += int64(len(state.Target) + len(state.Xattrs))
			}
		}
	}
	return bytes
}

func (s *server) diff(ctx context.Context, in *struct{ Body DiffRequest }) (*huma.StreamResponse, error) {
	var answer Diff
	err := s.Sandboxes.Diff(ctx, keyOf(ctx).Project, sandbox.Ref(orZero(in.Body.From)), sandbox.Ref(in.Body.To), in.Body.filter(), func(ctx context.Context, changes []fsdiff.Change) error {
		hold := holdOf(ctx)
		answer = Diff{describeChanges(changes), len(changes) > maxChanges}
		if !hold.Take(sizeOf(answer.Changes)) {
			return fairshare.Full(errdefs.RateLimited)
		}
		for i, room := 0, maxPatchBytes; i < len(answer.Changes) && !in.Body.NoPatches && ctx.Err() == nil; i++ {
			patch, omitted, err := changes[i].Patch(room)
			if err != nil {
				return err
			}
			if !hold.Take(int64(len(patch))) {
				return fairshare.Full(errdefs.RateLimited)
			}
			answer.Changes[i].Patch, answer.Changes[i].NoPatch, room = patch, string(omitted), room-len(patch)
		}
		return ctx.Err()
	})
	return streamedJSON(func(w jsonWriter) {
		w.raw(fmt.Sprintf(`{"truncated":%t,"changes":`, answer.Truncated))
		list(w, answer.Changes)
		w.raw("}")
	}), err
}

func (s *server) merge(ctx context.Context, in *struct {
	InSandbox
	Body MergeRequest
}) (*body[Merge], error) {
	result, err := s.Sandboxes.Merge(ctx, keyOf(ctx).Project, sandbox.MergeRequest{
		Target: in.ID, Source: sandbox.Ref(in.Body.From), Base: (*sandbox.Ref)(in.Body.Base), Filter: in.Body.filter(), DryRun: in.Body.DryRun,
	})
	answer := Merge{
		Merged: len(result.Conflicts) == 0 && !in.Body.DryRun, Changes: describeChanges(result.Changes), Conflicts: []Conflict{},
		Truncated: max(len(result.Changes), len(result.Conflicts)) > maxChanges,
	}
	if !holdOf(ctx).Take(sizeOf(answer.Changes)) { // The merge has happened, so it is not refused.
		answer.Changes = []Change{}
		answer.Truncated = true
	}
	for _, conflict := range result.Conflicts[:min(len(result.Conflicts), maxChanges)] {
		answer.Conflicts = append(answer.Conflicts, Conflict(conflict))
	}
	return &body[Merge]{answer}, err
}
