package ramet

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// Process is a command in a sandbox. Its fields are as of the call that returned it.
type Process struct {
	ID string `json:"id"`
	// PID is its number inside the sandbox.
	PID       int       `json:"pid"`
	Command   string    `json:"command"`
	User      string    `json:"user"`
	PTY       bool      `json:"pty"`
	StartedAt time.Time `json:"started_at"`
	// Exit is nil while it runs.
	Exit *Exit `json:"exit,omitempty"`

	sandbox *Sandbox
}

func (s *Sandbox) processCall(ctx context.Context, r request) (*Process, error) {
	p := &Process{sandbox: s}
	if err := s.client.call(ctx, r, p); err != nil {
		return nil, err
	}
	return p, nil
}

// Start starts a command in the background.
func (s *Sandbox) Start(ctx context.Context, command Command) (*Process, error) {
	return s.processCall(ctx, command.request(s.path()+"/processes"))
}

// Process describes a command that is running or has recently ended.
func (s *Sandbox) Process(ctx context.Context, id string) (*Process, error) {
	return s.processCall(ctx, request{method: http.MethodGet, path: (&Process{ID: id, sandbox: s}).path()})
}

// Processes lists the running and recently ended commands, oldest first.
func (s *Sandbox) Processes(ctx context.Context) ([]*Process, error) {
	var list struct {
		Processes []*Process `json:"processes"`
	}
	err := s.client.call(ctx, request{method: http.MethodGet, path: s.path() + "/processes"}, &list)
	for _, p := range list.Processes {
		p.sandbox = s
	}
	return list.Processes, err
}

func (p *Process) path() string { return p.sandbox.path() + "/processes/" + segment(p.ID) }

// OutputOptions says which output to read, and where to put it.
type OutputOptions struct {
	// Either may be nil.
	Stdout, Stderr io.Writer
	// Follow waits for more output until the command ends.
	Follow bool
	// From is where to begin. Without it, that is the oldest output still kept.
	From *Offsets
}

// Offsets is a position in a command's two outputs, in bytes.
type Offsets struct{ Stdout, Stderr int64 }

// Output reads the command's output. The exit is nil if it is still running.
func (p *Process) Output(ctx context.Context, options OutputOptions) (*Exit, error) {
	reader := &outputReader{
		sandbox: p.sandbox, process: p, outputs: [2]io.Writer{options.Stdout, options.Stderr}, follow: options.Follow, next: [2]int64{-1, -1},
	}
	if options.From != nil {
		reader.next = [2]int64{options.From.Stdout, options.From.Stderr}
	}
	return reader.read(ctx, reader.resume())
}

// Wait returns once the command has ended.
func (p *Process) Wait(ctx context.Context) (Exit, error) {
	exit, err := p.Output(ctx, OutputOptions{Follow: true})
	if exit == nil {
		return Exit{}, err
	}
	return *exit, err
}

// Write adds to the command's standard input.
func (p *Process) Write(ctx context.Context, data []byte) error {
	return p.sandbox.client.call(ctx, request{method: http.MethodPost, path: p.path() + "/stdin", data: data}, nil)
}

// CloseStdin ends the command's standard input.
func (p *Process) CloseStdin(ctx context.Context) error {
	return p.sandbox.client.call(ctx, request{method: http.MethodPost, path: p.path() + "/stdin", query: url.Values{"close": {"true"}}, repeatable: !p.PTY}, nil)
}

// Feed copies r to the command's standard input, after what Write has sent, and then ends that.
// Unlike Write, it gets over a lost connection: a second Feed skips as much as the first has delivered.
func (p *Process) Feed(ctx context.Context, r io.Reader) error { return cmp.Or(p.feed(ctx, r)) }

func (p *Process) feed(ctx context.Context, r io.Reader) (readErr, sendErr error) {
	buffer := make([]byte, 1<<20)
	for offset := 0; ; {
		n, readErr := r.Read(buffer)
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return readErr, nil
		}
		query := url.Values{"offset": {strconv.Itoa(offset)}, "close": {strconv.FormatBool(readErr != nil)}}
		err := p.sandbox.client.call(ctx, request{method: http.MethodPost, path: p.path() + "/stdin", query: query, data: buffer[:n], repeatable: true, feed: true}, nil)
		if offset += n; err != nil || readErr != nil {
			return nil, err
		}
	}
}

// Signal sends a signal, such as "SIGTERM", to the command's process group.
func (p *Process) Signal(ctx context.Context, name string) error {
	return p.sandbox.client.call(ctx, request{
		method: http.MethodPost, path: p.path() + "/signal", json: map[string]string{"signal": name}, repeatable: name == "SIGKILL",
	}, nil)
}

// Kill ends the command and all that it started.
func (p *Process) Kill(ctx context.Context) error { return p.Signal(ctx, "SIGKILL") }

// Resize changes the size of the command's terminal.
func (p *Process) Resize(ctx context.Context, size TerminalSize) error {
	return p.sandbox.client.call(ctx, request{method: http.MethodPost, path: p.path() + "/resize", json: size, repeatable: true}, nil)
}
