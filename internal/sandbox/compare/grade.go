package compare

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"ramet/internal/guest"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/admission"
	"ramet/internal/sandbox/checkpoint"
	"ramet/internal/sandbox/session"
	"ramet/internal/storage/fsdiff"
	"ramet/internal/sys/errdefs"
)

// DefaultGradeTimeout bounds a command that gives none.
const DefaultGradeTimeout = 10 * time.Minute

// GradeRequest asks for a command to be run on a trusted snapshot with some of another sandbox's files.
type GradeRequest struct {
	Snapshot  string
	FilesOnly bool
	Work      sandbox.Ref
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

// HiddenFile is added last, so that it replaces any file of the work's.
type HiddenFile struct {
	Path string
	Mode uint32
	Data []byte
}

// Grading is the verdict, and says which of the work's changes were taken.
type Grading struct {
	// Result is the command's, or with SetupFailed the setup's. The caller must close it.
	Result      *session.Result
	SetupFailed bool
	// Hooks are those of Ignored that were permitted, but not named.
	Applied, Ignored, Hooks []string
}

// Grade prepares a new sandbox, runs the setup and the command in it, and deletes it.
func (s *Service) Grade(ctx context.Context, project string, request GradeRequest) (Grading, error) {
	if len(request.Permitted.Paths) == 0 {
		return Grading{}, errdefs.Field("paths", "must name what the work may change")
	}
	if err := request.Permitted.Check(); err != nil {
		return Grading{}, err
	}
	var created []sandbox.Record
	defer func() { s.Lifecycle.DeleteAll(created...) }()

	var grading Grading
	var prepared *session.Session
	err := s.compare(ctx, project, func(ctx context.Context, c *comparison) error {
		changes, err := c.planGrading(ctx, request, &grading)
		if err != nil {
			return err
		}
		record, err := s.Lifecycle.CreateHere(ctx, project, request.createRequest(), admission.Wait)
		if err != nil {
			return err
		}
		created = append(created, record)
		prepared, err = s.Sessions.Open(ctx, project, record.ID)
		if err != nil {
			return err
		}
		if err := dropSetuid(ctx, prepared); err != nil {
			return err
		}
		if record.Defaults.Docker {
			if err := restrictDocker(ctx, prepared); err != nil {
				return err
			}
		}
		return apply(ctx, prepared, changes)
	})
	if err != nil {
		return grading, err
	}
	err = request.run(ctx, prepared, &grading)
	return grading, prepared.Explain(err)
}

// run fills in the result. The command does not run after a setup that has failed.
func (r GradeRequest) run(ctx context.Context, prepared *session.Session, grading *Grading) error {
	command := r.Command
	command.TimeoutMS = r.Timeout.Milliseconds()
	if r.Setup != "" {
		setup := command
		setup.Line = r.Setup
		result, err := prepared.Exec(ctx, session.Request{Command: setup})
		if err != nil {
			return err
		}
		if !result.Succeeded() {
			grading.Result = result
			grading.SetupFailed = true
			return nil
		}
		result.Close()
	}
	command.User = cmp.Or(r.Grader, command.User)
	result, err := prepared.Exec(ctx, session.Request{Command: command})
	grading.Result = result
	return err
}

func (r GradeRequest) createRequest() sandbox.CreateRequest {
	return sandbox.CreateRequest{
		Snapshot:  r.Snapshot,
		FilesOnly: r.FilesOnly,
		TTL:       min(2*r.Timeout+checkpoint.InspectTimeout, sandbox.MaxTTL),
		Network:   sandbox.Network{Disabled: true},
	}
}

// planGrading returns the changes to make in the trusted snapshot, and fills in which of the work's are among them.
func (c *comparison) planGrading(ctx context.Context, request GradeRequest, grading *Grading) ([]fsdiff.Change, error) {
	trusted, err := c.open(ctx, "snapshot", sandbox.Ref{Snapshot: request.Snapshot})
	if err != nil {
		return nil, err
	}
	work, err := c.open(ctx, "from", request.Work)
	if err != nil {
		return nil, err
	}
	origin, err := c.Snapshots.Get(ctx, c.project, request.Snapshot)
	if err != nil {
		return nil, err
	}
	origin.Defaults = sandbox.GuestSetup(origin.Resources, origin.Defaults).Defaults
	grader, err := request.graderIn(trusted, origin.Defaults)
	if err != nil {
		return nil, err
	}
	runner, err := request.runnerIn(trusted, origin.Origin)
	if err != nil {
		return nil, err
	}

	plan, left, err := fsdiff.Transplant(ctx, trusted, work, request.Permitted, runner)
	if err != nil {
		return nil, err
	}
	taken := plan.Changes()
	for _, file := range request.Hidden {
		if err := addHidden(plan, file, grader); err != nil {
			return nil, err
		}
	}
	grading.Ignored = left.All
	grading.Hooks = left.Hooks
	for _, change := range taken {
		if plan.Has(change) {
			grading.Applied = append(grading.Applied, change.Path)
		} else { // A hidden file has replaced it.
			grading.Ignored = append(grading.Ignored, change.Path)
		}
	}
	slices.Sort(grading.Ignored)
	return plan.Changes(), nil
}

// addHidden makes a file readable only for the grader, unless that is nil.
func addHidden(plan *fsdiff.Plan, file HiddenFile, grader *fsdiff.Account) error {
	if !path.IsAbs(file.Path) || path.Clean(file.Path) != file.Path || len(file.Path) > fsdiff.MaxPathBytes || strings.ContainsRune(file.Path, 0) {
		return errdefs.Field("files", "%.200q is not a plain, absolute path", file.Path)
	}
	possible, err := plan.AddFile(file.Path, file.Mode, file.Data)
	if err != nil {
		return err
	}
	if !possible {
		return errdefs.Field("files", "in the snapshot, %.200q is a directory, or lies below a file or a link", file.Path)
	}
	if grader != nil {
		plan.Reserve(file.Path, *grader)
	}
	return nil
}
