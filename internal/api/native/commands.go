package native

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/guest"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox/session"
)

// Command starts a process.
type Command struct {
	Command   string            `json:"command,omitempty" doc:"A line for bash -c. Give either this or argv."`
	Argv      []string          `json:"argv,omitempty" maxItems:"10000" doc:"A program and its arguments, run without a shell"`
	Env       map[string]string `json:"env,omitempty"`
	Cwd       string            `json:"cwd,omitempty" doc:"Default: the user's home"`
	User      string            `json:"user,omitempty" doc:"USER or USER:GROUP, by name or number. Default: user"`
	Stdin     *string           `json:"stdin,omitempty" doc:"The whole standard input. Default: empty"`
	StdinOpen bool              `json:"stdin_open,omitempty" doc:"Keep the standard input open, to be written through its route"`
	PTY       *TerminalSize     `json:"pty,omitempty" doc:"Run on a terminal, whose output is all stdout"`
	TimeoutMS int64             `json:"timeout_ms,omitempty" minimum:"0" maximum:"2592000000" doc:"If the command still runs by then, it is killed with all that it started. Default: never"`
}

// TerminalSize is the size of a PTY.
type TerminalSize struct {
	Columns uint16 `json:"columns" minimum:"1" maximum:"10000"`
	Rows    uint16 `json:"rows" minimum:"1" maximum:"10000"`
}

// Exit is how a command ended.
type Exit struct {
	Outcome    string `json:"outcome" enum:"exited,signaled,timeout,out_of_memory,sandbox_lost,image_unavailable"`
	ExitCode   int    `json:"exit_code" doc:"128 plus its number for a signal, and -1 if the sandbox was lost"`
	Signal     string `json:"signal,omitempty"`
	Detail     string `json:"detail,omitempty" doc:"Which limit was reached, or why the sandbox was lost"`
	DurationMS int64  `json:"duration_ms"`
}

// ExecResult is a finished command with its output as text.
type ExecResult struct {
	ExecSummary
	Stdout string `json:"stdout" doc:"Bytes that are not UTF-8 become U+FFFD; the streaming form is exact"`
	Stderr string `json:"stderr"`
}

// ExecSummary is the small part of an ExecResult.
type ExecSummary struct {
	ProcessID string `json:"process_id"`
	Exit
	Truncated bool `json:"truncated" doc:"Some output is missing: each holds at most 16 MiB, and a sandbox's answers in progress 64 MiB together"`
}

// Process describes a command, running or ended.
type Process struct {
	ID        string    `json:"id"`
	PID       int       `json:"pid" doc:"Its number inside the sandbox"`
	Command   string    `json:"command" doc:"The first 1,000 characters"`
	User      string    `json:"user"`
	PTY       bool      `json:"pty"`
	StartedAt time.Time `json:"started_at"`
	Exit      *Exit     `json:"exit,omitempty" doc:"Absent while it runs"`
}

// ProcessList is a sandbox's running and recently ended commands, oldest first.
type ProcessList struct {
	Processes []Process `json:"processes"`
}

// OutputEvent is one line of a stream of output. The first is a process, and
// the last an exit, an end (of the output so far) or an error.
type OutputEvent struct {
	Type    string   `json:"type" enum:"process,stdout,stderr,keepalive,exit,end,error"`
	Process *Process `json:"process,omitempty"`
	Offset  *int64   `json:"offset,omitempty" doc:"Where data lies in its output"`
	Data    []byte   `json:"data,omitempty"`
	Exit    *Exit    `json:"exit,omitempty"`
	Error   *Error   `json:"error,omitempty"`
}

// Signal is a signal to send.
type Signal struct {
	Signal string `json:"signal" maxLength:"20" doc:"A name such as SIGTERM, sent to the process's group. SIGKILL ends all that it started."`
}

// StartCommand is the request of each route that starts one.
type StartCommand struct {
	InSandbox
	Repeatable
	Body Command
}

// InProcess is the part of a route that names a process.
type InProcess struct {
	InSandbox
	Process string `path:"process" maxLength:"100"`
}

// Chunking says where a stream's chunks may end.
type Chunking struct {
	Raw bool `query:"raw" doc:"Send every byte at once. Otherwise a chunk never ends inside a UTF-8 character."`
}

// gatheredResult is an ExecResult on its way. It must be closed.
type commandRoutes struct{ *server }

// A command whose node is lost still gets an outcome.
var (
	toCommand       = routing.Rule{Node: routing.SandboxNode, Region: routing.SandboxRegion, IfNodeLost: writeLostResult}
	toCommandStream = routing.Rule{Node: routing.SandboxNode, Region: routing.SandboxRegion, IfNodeLost: writeLostEvent}
)

func (s commandRoutes) register() {
	register(s, inGuest(s, exec), route{
		ID: "exec", Pattern: "POST /sandboxes/{id}/exec", Status: http.StatusOK,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: toCommand,
		Response: jsonResponse[ExecResult],
		Summary:  "Run a command to its end",
	})
	register(s, inGuest(s, s.execStream), route{
		ID: "execStream", Pattern: "POST /sandboxes/{id}/exec/stream", Status: http.StatusOK,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: toCommandStream,
		Response: eventsResponse[OutputEvent],
		Summary:  "Run a command, and stream its exact output",
	})
	register(s, inGuest(s, startProcess), route{
		ID: "startProcess", Pattern: "POST /sandboxes/{id}/processes", Status: http.StatusCreated,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Summary: "Start a command in the background",
	})
	register(s, inGuest(s, listProcesses), route{
		ID: "listProcesses", Pattern: "GET /sandboxes/{id}/processes", Status: http.StatusOK,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Summary: "List the running and recently ended commands",
	})
	register(s, inGuest(s, getProcess), route{
		ID: "getProcess", Pattern: "GET /sandboxes/{id}/processes/{process}", Status: http.StatusOK,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Summary: "Describe a command",
	})
	register(s, inGuest(s, s.readOutput), route{
		ID: "readOutput", Pattern: "GET /sandboxes/{id}/processes/{process}/output", Status: http.StatusOK,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: toCommandStream,
		Response: eventsResponse[OutputEvent],
		Summary:  "Read or follow a command's output",
	})
	register(s, inGuest(s, writeInput), route{
		ID: "writeInput", Pattern: "POST /sandboxes/{id}/processes/{process}/stdin", Status: http.StatusNoContent,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Upload: octetStream, MayStall: true,
		Summary: "Write to a command's standard input",
	})
	register(s, inGuest(s, signalProcess), route{
		ID: "signalProcess", Pattern: "POST /sandboxes/{id}/processes/{process}/signal", Status: http.StatusNoContent,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Summary: "Signal or kill a command",
	})
	register(s, inGuest(s, resizeProcess), route{
		ID: "resizeProcess", Pattern: "POST /sandboxes/{id}/processes/{process}/resize", Status: http.StatusNoContent,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Summary: "Resize a command's terminal",
	})
}

func exec(ctx context.Context, sess *session.Session, in *StartCommand) (*huma.StreamResponse, error) {
	result, err := sess.Exec(ctx, in.Body.request(in.Repeatable))
	if err != nil {
		return nil, err
	}
	return streamedJSON(func(w jsonWriter) {
		defer result.Close()
		w.raw("{")
		w.inner(summaryOf(result))
		w.outputs(result)
		w.raw("}")
	}), nil
}

type execStreamInput struct {
	InSandbox
	Repeatable
	Chunking
	Body Command
}

func (s commandRoutes) execStream(ctx context.Context, sess *session.Session, in *execStreamInput) (*huma.StreamResponse, error) {
	output, err := sess.Stream(ctx, in.Body.request(in.Repeatable))
	if err != nil {
		return nil, err
	}
	return s.streamOutput(ctx, output, in.Chunking), nil
}

func startProcess(ctx context.Context, sess *session.Session, in *StartCommand) (*body[*Process], error) {
	process, err := sess.Spawn(ctx, in.Body.request(in.Repeatable))
	return reply(describeProcess(process)), err
}

func listProcesses(ctx context.Context, sess *session.Session, _ *InSandbox) (*body[ProcessList], error) {
	processes, err := sess.Processes(ctx, "")
	if err != nil {
		return nil, err
	}
	described := api.Map(processes, func(p guest.Process) Process { return *describeProcess(p) })
	return reply(ProcessList{Processes: described}), nil
}

func getProcess(ctx context.Context, sess *session.Session, in *InProcess) (*body[*Process], error) {
	found, err := sess.Processes(ctx, in.Process)
	if err != nil {
		return nil, err
	}
	return reply(describeProcess(found[0])), nil
}

type readOutputInput struct {
	InProcess
	Chunking
	Follow       bool  `query:"follow" doc:"Wait for more output until the command ends"`
	StdoutOffset int64 `query:"stdout_offset" minimum:"-1" default:"-1" doc:"Where to begin. Default: at the oldest output kept"`
	StderrOffset int64 `query:"stderr_offset" minimum:"-1" default:"-1"`
}

func (s commandRoutes) readOutput(ctx context.Context, sess *session.Session, in *readOutputInput) (*huma.StreamResponse, error) {
	output, err := sess.Follow(ctx, guest.Attach{ID: in.Process, Follow: in.Follow, From: guest.Offsets{in.StdoutOffset, in.StderrOffset}})
	if err != nil {
		return nil, err
	}
	return s.streamOutput(ctx, output, in.Chunking), nil
}

type stdinInput struct {
	InProcess
	Upload
	Offset int64 `query:"offset" minimum:"-1" default:"-1" doc:"Where in the input the body belongs, which makes the request safe to repeat. Default: at the end"`
	Close  bool  `query:"close" doc:"End the input after the body"`
	Feed   bool  `header:"Ramet-Feed" doc:"The offset counts only the bytes that were sent with this header, so that other writes do not disturb it"`
}

func writeInput(ctx context.Context, sess *session.Session, in *stdinInput) (*empty, error) {
	request := guest.Input{ID: in.Process, Close: in.Close, Feed: in.Feed}
	if in.Offset >= 0 {
		request.Offset = &in.Offset
	}
	allowance := sess.NewAllowance()
	defer allowance.Release()
	return nil, api.ReadAhead(ctx, in.data, allowance, func(ctx context.Context, data io.Reader) error {
		return sess.Input(ctx, request, data)
	})
}

type signalProcessInput struct {
	InProcess
	Body Signal
}

func signalProcess(ctx context.Context, sess *session.Session, in *signalProcessInput) (*empty, error) {
	return nil, sess.Signal(ctx, guest.Signal{ID: in.Process, Name: in.Body.Signal})
}

type resizeProcessInput struct {
	InProcess
	Body TerminalSize
}

func resizeProcess(ctx context.Context, sess *session.Session, in *resizeProcessInput) (*empty, error) {
	return nil, sess.Resize(ctx, guest.Resize{ID: in.Process, Size: guest.TerminalSize(in.Body)})
}

func (s commandRoutes) streamOutput(ctx context.Context, output *session.Output, chunking Chunking) *huma.StreamResponse {
	return eventStream(func(send func(any) error) {
		defer output.Close()
		output.WholeCharacters = !chunking.Raw
		event := OutputEvent{Type: "process", Process: describeProcess(output.Process)}
		for send(event) == nil {
			chunk, err := output.Next()
			if err != nil {
				_ = send(s.lastOutputEvent(ctx, output.Process, err)) // The client may have gone.
				return
			}
			event = OutputEvent{Type: streamNames[chunk.Stream], Offset: &chunk.Offset, Data: chunk.Data}
		}
	})
}

var streamNames = [...]string{guest.Stdout: "stdout", guest.Stderr: "stderr"}

// lastOutputEvent takes the error that has ended a process's output.
func (s commandRoutes) lastOutputEvent(ctx context.Context, process guest.Process, err error) OutputEvent {
	if !errors.Is(err, io.EOF) {
		return OutputEvent{Type: "error", Error: s.publicError(ctx, err)}
	}
	if process.Exit == nil {
		return OutputEvent{Type: "end"}
	}
	return OutputEvent{Type: "exit", Exit: describeProcess(process).Exit}
}

var nodeLost = Exit{Outcome: string(guest.SandboxLost), ExitCode: -1, Detail: "its node was lost"}

func writeLostResult(w http.ResponseWriter, begun bool) {
	if begun {
		panic(http.ErrAbortHandler) // Half of a JSON value cannot be completed.
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(ExecResult{ExecSummary: ExecSummary{Exit: nodeLost}}) // The client may have gone.
}

func writeLostEvent(w http.ResponseWriter, begun bool) {
	if !begun {
		api.StartStream(w, api.NDJSON)
	}
	_ = json.NewEncoder(w).Encode(OutputEvent{Type: "exit", Exit: &nodeLost}) // The client may have gone.
}

func describeProcess(p guest.Process) *Process {
	described := &Process{ID: p.ID, PID: p.PID, Command: p.Command, User: p.User, PTY: p.Terminal, StartedAt: p.StartedAt}
	if p.Exit != nil {
		described.Exit = &Exit{
			Outcome: string(p.Exit.Outcome), ExitCode: p.Exit.Code, Signal: p.Exit.Signal, Detail: p.Exit.Detail,
			DurationMS: max(0, p.Exit.EndedAt.Sub(p.StartedAt).Milliseconds()),
		}
	}
	return described
}

func summaryOf(result *session.Result) ExecSummary {
	return ExecSummary{ProcessID: result.Process.ID, Exit: *describeProcess(result.Process).Exit, Truncated: result.Truncated}
}

func (c Command) request(repeatable Repeatable) session.Request {
	return session.Request{
		Command: guest.Command{
			Line:      c.Command,
			Argv:      c.Argv,
			Env:       c.Env,
			Dir:       c.Cwd,
			User:      c.User,
			Stdin:     c.StdinOpen,
			Terminal:  (*guest.TerminalSize)(c.PTY),
			TimeoutMS: c.TimeoutMS,
		},
		Stdin:          c.Stdin,
		IdempotencyKey: repeatable.IdempotencyKey,
	}
}
