package native

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/guest"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/session"
)

// Cell is code to run in an interpreter that keeps its state.
type Cell struct {
	Code      string `json:"code"`
	Language  string `json:"language,omitempty" maxLength:"100" doc:"python, javascript, typescript, bash, or the name of an installed Jupyter kernel. Default: python"`
	Context   string `json:"context,omitempty" maxLength:"100" doc:"Default: the one named after the language, which is started on first use"`
	TimeoutMS int64  `json:"timeout_ms,omitempty" minimum:"0" maximum:"2592000000" doc:"If the cell still runs or waits by then, it is interrupted. Default: never"`
}

// CellEnd is how a cell ended.
type CellEnd struct {
	Outcome    string `json:"outcome" enum:"ok,error,timeout,interpreter_died,out_of_memory,sandbox_lost,image_unavailable"`
	Detail     string `json:"detail,omitempty"`
	Context    string `json:"context"`
	DurationMS int64  `json:"duration_ms"`
}

// CellResult is one value that a cell has shown.
type CellResult struct {
	Main      bool           `json:"main" doc:"It is the value of the last expression"`
	Truncated bool           `json:"truncated" doc:"Its text is cut, or a form is left out, to stay within 8 MiB"`
	Data      map[string]any `json:"data" doc:"By media type: text, base64 for images, or JSON"`
}

// CellError is an exception.
type CellError struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	Traceback string `json:"traceback"`
}

// Execution is a finished cell.
type Execution struct {
	ExecutionSummary
	Stdout  string       `json:"stdout"`
	Stderr  string       `json:"stderr"`
	Results []CellResult `json:"results"`
}

// ExecutionSummary is the small part of an Execution.
type ExecutionSummary struct {
	CellEnd
	Error     *CellError `json:"error,omitempty"`
	Truncated bool       `json:"truncated" doc:"Something is missing: each output holds at most 16 MiB, and a sandbox's answers in progress 64 MiB together"`
}

// CellEvent is one line of a cell's stream. The last is an end or a failure.
type CellEvent struct {
	Type     string      `json:"type" enum:"stdout,stderr,result,error,truncated,keepalive,end,failure"`
	Position int64       `json:"position,omitempty" doc:"Rises among stdout and stderr events, and among result and error events. A repeated request sends the same ones."`
	Text     string      `json:"text,omitempty"`
	Result   *CellResult `json:"result,omitempty"`
	Error    *CellError  `json:"error,omitempty"`
	End      *CellEnd    `json:"end,omitempty"`
	Failure  *Error      `json:"failure,omitempty" doc:"Why the stream cannot go on; the cell may"`
}

// CreateContext is the request for an interpreter.
type CreateContext struct {
	Language string `json:"language,omitempty" maxLength:"100" doc:"Default: python"`
	Cwd      string `json:"cwd,omitempty" doc:"Default: the user's home"`
	User     string `json:"user,omitempty" doc:"Default: user"`
}

// Context is one interpreter, with variables of its own.
type Context struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	State    string `json:"state" enum:"idle,busy,dead"`
}

// ContextList is a sandbox's interpreters.
type ContextList struct {
	Contexts []Context `json:"contexts"`
}

// Cancel names a command or a cell, for a caller that may not have its id.
type Cancel struct {
	IdempotencyKey string `json:"idempotency_key" minLength:"1" maxLength:"255" doc:"The Idempotency-Key that it was sent with"`
}

// RunCell is the request of both routes that run one.
type RunCell struct {
	InSandbox
	Repeatable
	Resume bool `query:"resume" doc:"Only find the cell with this Idempotency-Key, and never start it"`
	Body   Cell
}

// InContext is the part of a route that names an interpreter.
type InContext struct {
	InSandbox
	Context string `path:"context" maxLength:"100"`
}

type codeRoutes struct{ *server }

func (s codeRoutes) register() {
	register(s, inGuest(s, runCode), route{
		ID: "runCode", Pattern: "POST /sandboxes/{id}/code", Status: http.StatusOK,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Response: jsonResponse[Execution],
		Summary:  "Run a cell of code to its end",
	})
	register(s, inGuest(s, s.runCodeStream), route{
		ID: "runCodeStream", Pattern: "POST /sandboxes/{id}/code/stream", Status: http.StatusOK,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Response: eventsResponse[CellEvent],
		Summary:  "Run a cell of code, and stream what it shows",
	})
	register(s, inGuest(s, cancel), route{
		ID: "cancel", Pattern: "POST /sandboxes/{id}/cancel", Status: http.StatusNoContent,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Summary: "Kill a command, interrupt a cell, or keep either from starting",
	})
	register(s, inGuest(s, listContexts), route{
		ID: "listContexts", Pattern: "GET /sandboxes/{id}/contexts", Status: http.StatusOK,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Summary: "List the interpreters",
	})
	register(s, inGuest(s, createContext), route{
		ID: "createContext", Pattern: "POST /sandboxes/{id}/contexts", Status: http.StatusCreated,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Summary: "Start another interpreter",
	})
	register(s, inGuest(s, restartContext), route{
		ID: "restartContext", Pattern: "POST /sandboxes/{id}/contexts/{context}/restart", Status: http.StatusOK,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Summary: "Start an interpreter afresh, without its variables",
	})
	register(s, inGuest(s, interruptContext), route{
		ID: "interruptContext", Pattern: "POST /sandboxes/{id}/contexts/{context}/interrupt", Status: http.StatusOK,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Summary: "Interrupt the running cell, and keep the variables",
	})
	register(s, inGuest(s, deleteContext), route{
		ID: "deleteContext", Pattern: "DELETE /sandboxes/{id}/contexts/{context}", Status: http.StatusNoContent,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Summary: "End an interpreter with all that it started",
	})
}

func (s codeRoutes) runCodeStream(ctx context.Context, sess *session.Session, in *RunCell) (*huma.StreamResponse, error) {
	run, err := sess.RunCode(ctx, in.cell(), in.IdempotencyKey)
	if err != nil {
		return nil, err
	}
	return eventStream(func(send func(any) error) {
		defer run.Close()
		for {
			event, err := run.Next()
			if err != nil {
				_ = send(s.lastCellEvent(ctx, run, err)) // The client may have gone.
				return
			}
			if send(describeEvent(event)) != nil {
				return
			}
		}
	}), nil
}

// lastCellEvent takes the error that has ended a cell's events.
func (s codeRoutes) lastCellEvent(ctx context.Context, run *session.CellRun, err error) CellEvent {
	if !errors.Is(err, io.EOF) {
		return CellEvent{Type: "failure", Failure: s.publicError(ctx, err)}
	}
	if run.Process().Exit == nil {
		return CellEvent{Type: "failure", Failure: s.publicError(ctx, session.ErrNoOutcome)}
	}
	return CellEvent{Type: "end", End: new(describeEnd(run.Process()))}
}

type cancelInput struct {
	InSandbox
	Body Cancel
}

func cancel(ctx context.Context, sess *session.Session, in *cancelInput) (*empty, error) {
	return nil, sess.Cancel(ctx, in.Body.IdempotencyKey)
}

func listContexts(ctx context.Context, sess *session.Session, _ *InSandbox) (*body[ContextList], error) {
	found, err := sess.Contexts(ctx, guest.ContextRequest{Op: guest.ListContexts}, "")
	return reply(ContextList{Contexts: api.Map(found, describeContext)}), err
}

type createContextInput struct {
	InSandbox
	Repeatable
	Body *CreateContext
}

func createContext(ctx context.Context, sess *session.Session, in *createContextInput) (*body[Context], error) {
	options := orZero(in.Body)
	wanted := guest.Context{Language: options.Language, Dir: options.Cwd, User: options.User}
	return replyContext(sess.Contexts(ctx, guest.ContextRequest{Op: guest.CreateContext, Context: wanted}, in.IdempotencyKey))
}

func (in *InContext) request(op guest.ContextOp) guest.ContextRequest {
	return guest.ContextRequest{Op: op, Context: guest.Context{ID: in.Context}}
}

func restartContext(ctx context.Context, sess *session.Session, in *InContext) (*body[Context], error) {
	return replyContext(sess.Contexts(ctx, in.request(guest.RestartContext), ""))
}

func interruptContext(ctx context.Context, sess *session.Session, in *InContext) (*body[Context], error) {
	return replyContext(sess.Contexts(ctx, in.request(guest.InterruptContext), ""))
}

func deleteContext(ctx context.Context, sess *session.Session, in *InContext) (*empty, error) {
	_, err := sess.Contexts(ctx, in.request(guest.DeleteContext), "")
	return nil, err
}

func replyContext(found []guest.Context, err error) (*body[Context], error) {
	if err != nil {
		return nil, err
	}
	return reply(describeContext(found[0])), nil
}

func describeContext(c guest.Context) Context {
	return Context{ID: c.ID, Language: c.Language, State: c.State}
}

func (in *RunCell) cell() guest.Cell {
	return guest.Cell{Code: in.Body.Code, Language: in.Body.Language, Context: in.Body.Context, TimeoutMS: in.Body.TimeoutMS, Resume: in.Resume}
}

func describeEvent(event session.CellEvent) CellEvent {
	described := CellEvent{Type: event.Type, Position: event.Position, Text: event.Text, Error: (*CellError)(event.Error)}
	if event.Result != nil {
		described.Result = new(describeValue(event.Result))
	}
	return described
}

func describeValue(value *session.CellResult) CellResult {
	described := CellResult{Main: value.Main, Truncated: value.Truncated, Data: make(map[string]any)}
	for mediaType, data := range value.Data {
		described.Data[mediaType] = data
	}
	return described
}

// describeEnd takes a cell's process, which must have ended.
func describeEnd(p guest.Process) CellEnd {
	return CellEnd{Outcome: sandbox.CellOutcome(p.Exit), Detail: p.Exit.Detail, Context: p.Command, DurationMS: describeProcess(p).Exit.DurationMS}
}

func runCode(ctx context.Context, sess *session.Session, in *RunCell) (*huma.StreamResponse, error) {
	execution, err := sess.ExecCode(ctx, in.cell(), in.IdempotencyKey)
	if err != nil {
		return nil, err
	}
	return streamedJSON(func(w jsonWriter) {
		defer execution.Close()
		w.raw("{")
		w.inner(ExecutionSummary{CellEnd: describeEnd(execution.Process), Error: (*CellError)(execution.Error), Truncated: execution.Truncated})
		w.outputs(&execution.Result)
		w.raw(`,"results":`)
		writeArray(w, api.Map(execution.Values, describeValue))
		w.raw("}")
	}), nil
}
