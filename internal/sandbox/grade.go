package sandbox

import (
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"ramet/internal/guest"
	"ramet/internal/storage/fsdiff"
	"ramet/internal/sys/errdefs"
)

// GradeRequest asks for a command to be run on a trusted snapshot with some of another sandbox's files.
type GradeRequest struct {
	Snapshot  string
	FilesOnly bool
	Work      Ref
	Permitted fsdiff.Filter
	Hidden    []HiddenFile
	// Command is the line that gives the verdict, and Timeout is that of each line.
	Command guest.Command
	Timeout time.Duration
	// Setup is a line to run first, as Command's user.
	Setup string
	// Grader, if set, is the only user that can read the hidden files, and runs Command.
	Grader string
}

// HiddenFile is added last, so that it replaces any of the work's.
type HiddenFile struct {
	Path string
	Mode uint32
	Data []byte
}

// Grading says which of the work's changes were taken.
type Grading struct {
	// Hooks are those of Ignored that were permitted, but not named.
	Applied, Ignored, Hooks []string
}

// DefaultGradeTimeout bounds a command that gives none.
const DefaultGradeTimeout = 10 * time.Minute

// Grade prepares a new sandbox, has run use it, and deletes it.
func (m *Manager) Grade(ctx context.Context, project string, request GradeRequest, run func(*Guest) error) (grading Grading, err error) {
	if len(request.Permitted.Paths) == 0 {
		return grading, errdefs.Field("paths", "must name what the work may change")
	}
	if err := request.Permitted.Check(); err != nil {
		return grading, err
	}
	var g *Guest
	var record Record
	defer func() {
		if record.ID != "" {
			_ = m.Delete(context.WithoutCancel(ctx), project, record.ID) // Its time to live ends it otherwise.
		}
	}()
	err = m.compare(ctx, project, func(c *comparison) error {
		changes, err := c.planGrading(request, &grading)
		if err != nil {
			return err
		}
		record, err = m.create(c.ctx, project, CreateRequest{
			Snapshot: request.Snapshot, FilesOnly: request.FilesOnly, TTL: min(2*request.Timeout+compareTimeout, MaxTTL), Network: Network{Disabled: true},
		})
		if err != nil {
			return err
		}
		if g, err = m.Guest(c.ctx, project, record.ID); err != nil {
			return err
		}
		if err := g.dropSetuid(c.ctx); err != nil {
			return err
		}
		return g.apply(c.ctx, changes)
	})
	if err != nil {
		return grading, err
	}
	return grading, g.Explain(run(g))
}

func (c *comparison) planGrading(request GradeRequest, grading *Grading) ([]fsdiff.Change, error) {
	trusted, err := c.open("snapshot", Ref{Snapshot: request.Snapshot})
	if err != nil {
		return nil, err
	}
	work, err := c.open("from", request.Work)
	if err != nil {
		return nil, err
	}
	origin, err := c.Snapshot(c.ctx, c.project, request.Snapshot)
	if err != nil {
		return nil, err
	}
	origin.Defaults = setupFor(origin.Resources, origin.Defaults).Defaults
	grader, err := request.graderIn(trusted, origin.Defaults)
	if err != nil {
		return nil, err
	}
	runner, err := request.runnerIn(trusted, origin.Origin)
	if err != nil {
		return nil, err
	}
	plan, left, err := fsdiff.Transplant(c.ctx, trusted, work, request.Permitted, runner)
	if err != nil {
		return nil, err
	}
	taken := plan.Changes()
	for _, file := range request.Hidden {
		if !path.IsAbs(file.Path) || path.Clean(file.Path) != file.Path || len(file.Path) > fsdiff.MaxPathBytes || strings.ContainsRune(file.Path, 0) {
			return nil, errdefs.Field("files", "%.200q is not a plain, absolute path", file.Path)
		}
		if possible, err := plan.AddFile(file.Path, file.Mode, file.Data); err != nil {
			return nil, err
		} else if !possible {
			return nil, errdefs.Field("files", "in the snapshot, %.200q is a directory, or lies below a file or a link", file.Path)
		}
		if grader != nil {
			plan.Reserve(file.Path, *grader)
		}
	}
	grading.Ignored, grading.Hooks = left.All, left.Hooks
	for _, change := range taken {
		if plan.Has(change) {
			grading.Applied = append(grading.Applied, change.Path)
		} else {
			grading.Ignored = append(grading.Ignored, change.Path)
		}
	}
	slices.Sort(grading.Ignored)
	return plan.Changes(), nil
}
