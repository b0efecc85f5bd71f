package ramet

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"time"
)

// Command describes a process to start. Set either Line or Argv.
type Command struct {
	// Line is run by bash -c.
	Line string `json:"command,omitempty"`
	// Argv is a program and its arguments, run without a shell.
	Argv []string          `json:"argv,omitempty"`
	Env  map[string]string `json:"env,omitempty"`
	// Dir defaults to the user's home.
	Dir string `json:"cwd,omitempty"`
	// User is USER or USER:GROUP, by name or number. It defaults to user.
	User string `json:"user,omitempty"`
	// PTY runs the command on a terminal, whose output is all Stdout.
	PTY *TerminalSize `json:"pty,omitempty"`
	// StdinOpen keeps the standard input open for Process.Write.
	StdinOpen bool `json:"stdin_open,omitempty"`
	// Timeout is when to kill the command and all that it started.
	Timeout time.Duration `json:"-"`
	// IdempotencyKey makes a second start with it find the first one's process.
	IdempotencyKey string `json:"-"`
}

// TerminalSize is the size of a PTY.
type TerminalSize struct {
	Columns int `json:"columns"`
	Rows    int `json:"rows"`
}

// Outcome is how a command ended.
type Outcome string

// The outcomes.
const (
	Exited      Outcome = "exited"
	Signaled    Outcome = "signaled"
	TimedOut    Outcome = "timeout"
	OutOfMemory Outcome = "out_of_memory"
	SandboxLost Outcome = "sandbox_lost"
	// ImageFailed means that the server could not fetch a part of the image meanwhile. It is not the program's fault.
	ImageFailed Outcome = "image_unavailable"
)

// Exit is the end of a command. A command that fails is not an error.
type Exit struct {
	Outcome Outcome `json:"outcome"`
	// ExitCode is 128 plus its number for a signal, and -1 if the sandbox was lost.
	ExitCode int    `json:"exit_code"`
	Signal   string `json:"signal,omitempty"`
	// Detail says which limit was reached, or why the sandbox was lost.
	Detail     string `json:"detail,omitempty"`
	DurationMS int64  `json:"duration_ms"`
}

// Result is a finished command with all of its output, byte for byte.
type Result struct {
	Exit
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
}

// Streams connects a command to the caller. Each may be nil.
type Streams struct {
	// Stdin is read by a goroutine, which stays until a Read in progress returns.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Started is called with the process before any of its output.
	Started func(*Process)
}

func (c Command) request(path string) request {
	return request{method: http.MethodPost, path: path, idempotencyKey: cmp.Or(c.IdempotencyKey, newIdempotencyKey()), json: struct {
		Command
		Timeout int64 `json:"timeout_ms,omitempty"`
	}{c, milliseconds(c.Timeout)}}
}

// Cancel kills the command, or interrupts the cell, that has an IdempotencyKey. One that has not begun never does.
func (s *Sandbox) Cancel(ctx context.Context, idempotencyKey string) error {
	return s.client.call(ctx, request{method: http.MethodPost, path: s.path() + "/cancel", json: map[string]string{"idempotency_key": idempotencyKey}, repeatable: true}, nil)
}

// Run runs a shell line to its end.
func (s *Sandbox) Run(ctx context.Context, line string) (Result, error) {
	return s.Exec(ctx, Command{Line: line})
}

// Exec runs a command to its end, and gathers its output in memory.
func (s *Sandbox) Exec(ctx context.Context, command Command) (Result, error) {
	var stdout, stderr bytes.Buffer
	exit, err := s.Stream(ctx, command, Streams{Stdout: &stdout, Stderr: &stderr})
	return Result{Exit: exit, Stdout: stdout.String(), Stderr: stderr.String()}, err
}

// Stream runs a command to its end, and passes its output on as it comes. If
// ctx ends first, the command runs on until Cancel. If output was missed, it
// returns both the outcome and an OutputDropped error.
func (s *Sandbox) Stream(ctx context.Context, command Command, streams Streams) (Exit, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	command.StdinOpen = command.StdinOpen || streams.Stdin != nil
	r := command.request(s.path() + "/exec/stream")
	r.query = url.Values{"raw": {"true"}}
	reader := &outputReader{sandbox: s, outputs: [2]io.Writer{streams.Stdout, streams.Stderr}, follow: true, started: func(p *Process) {
		if streams.Started != nil {
			streams.Started(p)
		}
		if streams.Stdin != nil {
			go func() {
				readErr, err := p.feed(ctx, streams.Stdin)
				if Is(err, Conflict) || Is(err, SandboxEnded) || Is(err, NotFound) {
					return // A command need not read all of its input.
				} else if err = cmp.Or(readErr, err); err != nil {
					cancel(err)
				}
			}()
		}
	}}
	exit, err := reader.read(ctx, r)
	if exit == nil {
		return Exit{}, cmp.Or(context.Cause(ctx), err, errors.New("the server gave no outcome"))
	}
	return *exit, err
}
