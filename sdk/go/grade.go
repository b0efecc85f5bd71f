package ramet

import (
	"context"
	"net/http"
	"time"
)

// GradeOptions describes a command to run on a trusted snapshot, with only some files of another's work.
type GradeOptions struct {
	Snapshot string `json:"snapshot"`
	// FilesOnly leaves out the snapshot's own processes too.
	FilesOnly bool `json:"files_only,omitempty"`
	Work      Ref  `json:"from"`
	// Paths and Exclude say what the work may change, as in DiffOptions.
	Paths   []string     `json:"paths"`
	Exclude []string     `json:"exclude,omitempty"`
	Hidden  []HiddenFile `json:"files,omitempty"`

	Line string            `json:"command"`
	Env  map[string]string `json:"env,omitempty"`
	Dir  string            `json:"cwd,omitempty"`
	User string            `json:"user,omitempty"`
	// Setup is a line to run first, as User. What it starts in the background goes on.
	Setup string `json:"setup,omitempty"`
	// Grader is a user that alone can read the hidden files, and runs Line in place of User.
	Grader string `json:"grader,omitempty"`
	// Timeout is that of each line, and ten minutes by default.
	Timeout time.Duration `json:"-"`
}

// HiddenFile is added last, at an absolute path.
type HiddenFile struct {
	Path       string `json:"path"`
	Data       []byte `json:"data,omitempty"`
	Executable bool   `json:"executable,omitempty"`
}

// Grade is the command's result, with the first 1,000 of the work's changes that were taken, and were not.
type Grade struct {
	Result
	Truncated    bool     `json:"truncated"`
	Applied      []string `json:"applied"`
	Ignored      []string `json:"ignored"`
	AppliedCount int      `json:"applied_count"`
	IgnoredCount int      `json:"ignored_count"`
	// IgnoredHooks are those of the ignored that hook an interpreter or a test runner. To take one, name it in Paths.
	IgnoredHooks []string `json:"ignored_hooks,omitempty"`
	// SetupFailed says that the result is the setup's, and Line has not run.
	SetupFailed bool `json:"setup_failed,omitempty"`
}

// Grade runs the command in a sandbox of its own, which it then deletes.
func (c *Client) Grade(ctx context.Context, options GradeOptions) (grade Grade, err error) {
	options.Paths = append([]string{}, options.Paths...)
	err = c.call(ctx, request{method: http.MethodPost, path: api + "/grade", json: struct {
		GradeOptions
		Timeout int64 `json:"timeout_ms,omitempty"`
	}{options, milliseconds(options.Timeout)}}, &grade)
	return grade, err
}
