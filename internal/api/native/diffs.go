package native

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"golang.org/x/sys/unix"

	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/project/fairshare"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/compare"
	"ramet/internal/storage/fsdiff"
	"ramet/internal/sys/errdefs"
)

// These bound one response.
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

var nodeTypes = map[uint32]string{unix.S_IFREG: "file", unix.S_IFDIR: "directory", unix.S_IFLNK: "symlink"}

type diffRoutes struct{ *server }

var (
	toStatesInBody      = routing.Rule{Node: routing.AnyNode, Region: routing.BodyRegion}
	toSandboxWithStates = routing.Rule{Node: routing.SandboxNode, Region: routing.SandboxRegion, States: peekStates}
)

func (s diffRoutes) register() {
	register(s, s.diff, route{
		ID: "diff", Pattern: "POST /diff", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: toStatesInBody,
		Response: jsonResponse[Diff],
		Summary:  "Compare the files of two sandboxes, steps or snapshots",
	})
	register(s, s.merge, route{
		ID: "merge", Pattern: "POST /sandboxes/{id}/merge", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: toSandboxWithStates,
		Summary: "Bring another sandbox's changes to files into this one",
	})
}

// peekStates returns the states that the body of a rollback or a merge names. It leaves the body to be read again.
func peekStates(r *http.Request) []sandbox.Ref {
	const maxPeek = 1 << 20
	var peeked bytes.Buffer
	var named struct {
		RollBack
		From, Base Ref
	}
	decoder := json.NewDecoder(io.TeeReader(io.LimitReader(r.Body, maxPeek), &peeked))
	_ = decoder.Decode(&named) // The node that serves the request says what is wrong with it.
	r.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(&peeked, r.Body), r.Body}
	return []sandbox.Ref{{Snapshot: named.Snapshot}, sandbox.Ref(named.From), sandbox.Ref(named.Base)}
}

func (s diffRoutes) diff(ctx context.Context, in *body[DiffRequest]) (*huma.StreamResponse, error) {
	from := sandbox.Ref(orZero(in.Body.From))
	to := sandbox.Ref(in.Body.To)
	hold := stateOf(ctx).hold
	var diff Diff
	err := s.Comparisons.Diff(ctx, projectOf(ctx), from, to, in.Body.filter(), func(ctx context.Context, changes []fsdiff.Change) error {
		diff = Diff{Changes: describeChanges(changes), Truncated: len(changes) > maxChanges}
		if !hold.Take(sizeOf(diff.Changes)) {
			return fairshare.Full(errdefs.RateLimited)
		}
		if in.Body.NoPatches {
			return ctx.Err()
		}
		return addPatches(ctx, diff.Changes, changes, hold)
	})
	if err != nil {
		return nil, err
	}
	return streamedJSON(func(w jsonWriter) {
		w.raw(fmt.Sprintf(`{"truncated":%t,"changes":`, diff.Truncated))
		writeArray(w, diff.Changes)
		w.raw("}")
	}), nil
}

// addPatches gives each described change its patch, for as long as they fit in one response.
func addPatches(ctx context.Context, described []Change, changes []fsdiff.Change, hold *fairshare.Hold) error {
	bytesLeft := maxPatchBytes
	for i := range described {
		if ctx.Err() != nil {
			break
		}
		patch, omitted, err := changes[i].Patch(bytesLeft)
		if err != nil {
			return err
		}
		if !hold.Take(int64(len(patch))) {
			return fairshare.Full(errdefs.RateLimited)
		}
		described[i].Patch = patch
		described[i].NoPatch = string(omitted)
		bytesLeft -= len(patch)
	}
	return ctx.Err()
}

type mergeInput struct {
	InSandbox
	Body MergeRequest
}

func (s diffRoutes) merge(ctx context.Context, in *mergeInput) (*body[Merge], error) {
	result, err := s.Comparisons.Merge(ctx, projectOf(ctx), compare.MergeRequest{
		Target: in.ID,
		Source: sandbox.Ref(in.Body.From),
		Base:   (*sandbox.Ref)(in.Body.Base),
		Filter: in.Body.filter(),
		DryRun: in.Body.DryRun,
	})
	if err != nil {
		return nil, err
	}
	merge := Merge{
		Merged:    len(result.Conflicts) == 0 && !in.Body.DryRun,
		Changes:   describeChanges(result.Changes),
		Conflicts: []Conflict{},
		Truncated: max(len(result.Changes), len(result.Conflicts)) > maxChanges,
	}
	if !stateOf(ctx).hold.Take(sizeOf(merge.Changes)) { // The merge has happened, so it is not refused.
		merge.Changes = []Change{}
		merge.Truncated = true
	}
	for _, conflict := range result.Conflicts[:min(len(result.Conflicts), maxChanges)] {
		merge.Conflicts = append(merge.Conflicts, Conflict(conflict))
	}
	return reply(merge), nil
}

func describeNode(n *fsdiff.Node) *FileState {
	if n == nil {
		return nil
	}
	return &FileState{
		Type: cmp.Or(nodeTypes[n.Type()], "other"), Mode: fmt.Sprintf("%04o", n.Mode&0o7777),
		UID: n.UID, GID: n.GID, Size: n.Size, Target: n.Target, Xattrs: n.Xattrs,
	}
}

func (s Selection) filter() fsdiff.Filter { return fsdiff.Filter{Paths: s.Paths, Excluded: s.Exclude} }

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
