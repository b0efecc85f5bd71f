package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	ramet "ramet/sdk/go"
)

type diffInput struct {
	inSandbox
	Step        *int     `json:"step,omitempty" jsonschema:"One of the sandbox's steps, in place of its present state."`
	FromSandbox string   `json:"from_sandbox,omitempty" jsonschema:"Another sandbox to compare with."`
	FromStep    *int     `json:"from_step,omitempty" jsonschema:"A step to compare with: of from_sandbox if that is given, and otherwise of the same sandbox."`
	Paths       []string `json:"paths,omitempty" jsonschema:"Only these files or directories, as patterns that begin with / or **/, such as /home/user/app or **/*.py."`
	Exclude     []string `json:"exclude,omitempty" jsonschema:"Patterns to leave out, such as **/node_modules."`
	NamesOnly   bool     `json:"names_only,omitempty" jsonschema:"List the paths without their patches."`
	paged
}

func (t toolbox) addDiff() {
	addSandboxTool(t, "diff_files", "Compare files", looks,
		"Show which files a sandbox has added, removed or changed, with unified patches. "+
			"By default a fork is compared with its parent as that is now, and any other sandbox with its template.", t.diff)
}

func (t toolbox) diff(ctx context.Context, sandbox *ramet.Sandbox, in diffInput, a *answer) error {
	from, err := t.diffBase(ctx, sandbox, in)
	if err != nil {
		return err
	}
	to := ramet.Ref{Sandbox: sandbox.ID, Step: in.Step}
	if len(in.Paths) == 0 {
		in.Exclude = append(in.Exclude, outputDir)
	}
	diff, err := t.client.Diff(ctx, from, to, ramet.DiffOptions{Paths: in.Paths, Exclude: in.Exclude, NoPatches: in.NamesOnly})
	if err != nil {
		return err
	}
	var text []byte
	for _, change := range diff.Changes {
		text = fmt.Appendf(text, "%s %s%s\n%s", change.Kind, change.Path, remarks(change), change.Patch)
	}
	a.note("Changed paths from %s to %s: %d", describeRef(from), describeRef(to), len(diff.Changes))
	if diff.Truncated {
		a.note("More have changed than can be listed. Narrow the diff with paths or exclude.")
	} else if len(text) > pageBytes && in.Offset == 0 {
		a.note("This is long; paths, exclude and names_only make it shorter.")
	}
	return a.pageOf(text, in.Offset)
}

// diffBase returns the state to compare with. Its zero value is the template.
func (t toolbox) diffBase(ctx context.Context, sandbox *ramet.Sandbox, in diffInput) (ramet.Ref, error) {
	if in.FromSandbox != "" {
		other, err := t.sandboxNamed(ctx, in.FromSandbox)
		if err != nil {
			return ramet.Ref{}, err
		}
		return ramet.Ref{Sandbox: other.ID, Step: in.FromStep}, nil
	}
	if in.FromStep != nil {
		return ramet.Ref{Sandbox: sandbox.ID, Step: in.FromStep}, nil
	}
	described, err := t.client.Get(ctx, sandbox.ID)
	if err != nil {
		return ramet.Ref{}, err
	}
	parent, err := t.sandboxNamed(ctx, described.ParentID)
	if errors.As(err, new(outOfReachError)) { // It has none, or that one's files are not the model's to see.
		return ramet.Ref{}, nil
	}
	if err != nil {
		return ramet.Ref{}, err
	}
	return ramet.Ref{Sandbox: parent.ID}, nil
}

func describeRef(ref ramet.Ref) string {
	if ref.Step != nil {
		return fmt.Sprintf("step %d of %s", *ref.Step, ref.Sandbox)
	}
	return cmp.Or(ref.Sandbox, "the template")
}

// remarks says what a patch does not.
func remarks(change ramet.Change) string {
	state := cmp.Or(change.New, change.Old)
	var notes []string
	if change.Old != nil && change.New != nil {
		before, after := attributes(change.Old), attributes(change.New)
		for i := range before {
			if before[i] != after[i] {
				notes = append(notes, before[i]+" to "+after[i])
			}
		}
		if change.Old.Xattrs != change.New.Xattrs {
			notes = append(notes, "extended attributes")
		}
	}
	if state.Type == "directory" && state.Target != "" {
		notes = append(notes, state.Target)
	}
	if change.NoPatch != "" {
		notes = append(notes, fmt.Sprintf("%s, %d bytes", strings.ReplaceAll(change.NoPatch, "_", " "), state.Size))
	}
	suffix := typeSuffix(state.Type, state.Target)
	if notes == nil {
		return suffix
	}
	return suffix + " (" + strings.Join(notes, "; ") + ")"
}

func attributes(s *ramet.FileState) []string {
	return []string{s.Type, "mode " + s.Mode, fmt.Sprintf("owner %d:%d", s.UID, s.GID)}
}
