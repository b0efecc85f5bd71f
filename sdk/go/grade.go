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
	// Timeout is ten minutes by default.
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
