package native

import (
	"cmp"
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/guest"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/compare"
	"ramet/internal/storage/fsdiff"
)

const maxGradedPaths = 1000

// GradeRequest runs a command on a trusted snapshot, with only some files of another's work.
type GradeRequest struct {
	Snapshot  string            `json:"snapshot" minLength:"1" maxLength:"63" doc:"The trusted state to start from"`
	FilesOnly bool              `json:"files_only,omitempty" doc:"Leave out the snapshot's own processes too"`
	From      Ref               `json:"from" doc:"The work"`
	Paths     []string          `json:"paths" minItems:"1" maxItems:"100" doc:"Patterns for what the work may change. A file that hooks an interpreter or a test runner is taken only if one spells out its name."`
	Exclude   []string          `json:"exclude,omitempty" maxItems:"100"`
	Files     []HiddenFile      `json:"files,omitempty" maxItems:"1000" doc:"Added last"`
	Command   string            `json:"command" minLength:"1" doc:"A line for bash -c"`
	Env       map[string]string `json:"env,omitempty"`
	Cwd       string            `json:"cwd,omitempty"`
	User      string            `json:"user,omitempty"`
	Setup     string            `json:"setup,omitempty" doc:"A line to run first, as user. What it starts in the background goes on. If it fails, its result is the answer."`
	Grader    string            `json:"grader,omitempty" maxLength:"100" doc:"A user, by name or number, that alone can read the files, and runs the command in place of user"`
	TimeoutMS int64             `json:"timeout_ms,omitempty" minimum:"1" maximum:"86400000" doc:"For each line. Default: ten minutes"`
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
	SetupFailed bool `json:"setup_failed,omitempty" doc:"The result is the setup's, and the command has not run"`
}

// GradedPaths has the first 1,000 of each list.
type GradedPaths struct {
	Applied      []string `json:"applied"`
	Ignored      []string `json:"ignored" doc:"Changes outside the permitted paths, links, special files and hooks"`
	Hooks        []string `json:"ignored_hooks,omitempty" doc:"Those of the ignored that are permitted, but hook an interpreter or a test runner. To take one, name it in paths."`
	AppliedCount int      `json:"applied_count"`
	IgnoredCount int      `json:"ignored_count"`
}

type gradeRoutes struct{ *server }

func (s gradeRoutes) register() {
	register(s, s.grade, route{
		ID: "grade", Pattern: "POST /grade", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: toStatesInBody,
		Response: jsonResponse[Grade],
		Summary:  "Run a command on a trusted snapshot with the permitted files of some work",
	})
}

func (s gradeRoutes) grade(ctx context.Context, in *body[GradeRequest]) (*huma.StreamResponse, error) {
	grading, err := s.Comparisons.Grade(ctx, projectOf(ctx), in.Body.request())
	if err != nil {
		return nil, err
	}
	return streamedJSON(func(w jsonWriter) {
		defer grading.Result.Close()
		w.raw("{")
		w.inner(summaryOf(grading.Result))
		w.raw(",")
		w.inner(describeGradedPaths(grading))
		if grading.SetupFailed {
			w.raw(`,"setup_failed":true`)
		}
		w.outputs(grading.Result)
		w.raw("}")
	}), nil
}

func (r GradeRequest) request() compare.GradeRequest {
	request := compare.GradeRequest{
		Snapshot:  r.Snapshot,
		FilesOnly: r.FilesOnly,
		Work:      sandbox.Ref(r.From),
		Permitted: fsdiff.Filter{Paths: r.Paths, Excluded: r.Exclude},
		Command:   guest.Command{Line: r.Command, Env: r.Env, Dir: r.Cwd, User: r.User},
		Setup:     r.Setup,
		Grader:    r.Grader,
		Timeout:   cmp.Or(milliseconds(r.TimeoutMS), compare.DefaultGradeTimeout),
	}
	for _, file := range r.Files {
		hidden := compare.HiddenFile{Path: file.Path, Data: file.Data, Mode: 0o644}
		if file.Executable {
			hidden.Mode = 0o755
		}
		request.Hidden = append(request.Hidden, hidden)
	}
	return request
}

func describeGradedPaths(grading compare.Grading) GradedPaths {
	first := func(paths []string) []string { return append([]string{}, paths[:min(len(paths), maxGradedPaths)]...) }
	return GradedPaths{
		Applied:      first(grading.Applied),
		Ignored:      first(grading.Ignored),
		Hooks:        first(grading.Hooks),
		AppliedCount: len(grading.Applied),
		IgnoredCount: len(grading.Ignored),
	}
}
