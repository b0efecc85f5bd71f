package native

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/sandbox"
	"ramet/internal/tree"
)

const maxGradedPaths = 1000

// GradeRequest runs a command on a trusted snapshot, with only some files of another's work.
type GradeRequest struct {
	Snapshot  string            `json:"snapshot" minLength:"1" maxLength:"63" doc:"The trusted state to start from"`
	FilesOnly bool              `json:"files_only,omitempty" doc:"Leave out the snapshot's own processes too"`
	From      Ref               `json:"from" doc:"The work"`
	Paths     []string          `json:"paths" minItems:"1" maxItems:"100" doc:"Patterns for what the work may change"`
	Exclude   []string          `json:"exclude,omitempty" maxItems:"100"`
	Files     []HiddenFile      `json:"files,omitempty" maxItems:"1000" doc:"Added last"`
	Command   string            `json:"command" minLength:"1" doc:"A line for bash -c"`
	Env       map[string]string `json:"env,omitempty"`
	Cwd       string            `json:"cwd,omitempty"`
	User      string            `json:"user,omitempty"`
	TimeoutMS int64             `json:"timeout_ms,omitempty" minimum:"1" maximum:"86400000" doc:"Default: ten minutes"`
}

// HiddenFile is a file that the work has not seen.
type HiddenFile struct {
	Path       string `json:"path" doc:"Absolute"`
	Data       []byte `json:"data,omitempty"`
	Executable bool   `json:"executable,omitempty"`
}

// Grade is the command's result, and what it ran on.
type Grade struct {
	ExecResult
	GradedPaths
}

// GradedPaths has the first 1,000 of each list.
type GradedPaths struct {
	Applied      []string `json:"applied"`
	Ignored      []string `json:"ignored" doc:"Changes outside the permitted paths, links and special files"`
	AppliedCount int      `json:"applied_count"`
	IgnoredCount int      `json:"ignored_count"`
}

func (s *server) registerGrades() {
	route(s, withJSON[Grade](s, operation("grade", http.MethodPost, "/grade", http.StatusOK, "Run a command on a trusted snapshot with the permitted files of some work")), s.grade)
}

func (s *server) grade(ctx context.Context, in *struct{ Body GradeRequest }) (*huma.StreamResponse, error) {
	asked := in.Body
	request := sandbox.GradeRequest{
		Snapshot: asked.Snapshot, FilesOnly: asked.FilesOnly, Work: sandbox.Ref(asked.From), Permitted: tree.Filter{Paths: asked.Paths, Excluded: asked.Exclude},
		Timeout: cmp.Or(time.Duration(asked.TimeoutMS)*time.Millisecond, sandbox.DefaultGradeTimeout),
	}
	for _, file := range asked.Files {
		hidden := sandbox.HiddenFile{Path: file.Path, Data: file.Data, Mode: 0o644}
		if file.Executable {
			hidden.Mode = 0o755
		}
		request.Hidden = append(request.Hidden, hidden)
	}
	var result *ExecResult
	grading, err := s.Sandboxes.Grade(ctx, caller(ctx).Project, request, func(g *sandbox.Guest) (err error) {
		command := Command{Command: asked.Command, Env: asked.Env, Cwd: asked.Cwd, User: asked.User, TimeoutMS: request.Timeout.Milliseconds()}
		result, err = gatherResult(ctx, g, &StartCommand{Body: command}, g.NewAllowance()) // It ends with the sandbox.
		return err
	})
	first := func(paths []string) []string { return append([]string{}, paths[:min(len(paths), maxGradedPaths)]...) }
	return piecemeal(func(w jsonWriter) {
		w.raw("{")
		w.inner(result.ExecSummary)
		w.raw(",")
		w.inner(GradedPaths{first(grading.Applied), first(grading.Ignored), len(grading.Applied), len(grading.Ignored)})
		w.outputs(result.Stdout, result.Stderr)
		w.raw("}")
	}), err
}
