package native

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/guest"
	"ramet/internal/guest/client"
	"ramet/internal/sandbox"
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
	Outcome    string `json:"outcome" enum:"ok,error,timeout,interpreter_died,out_of_memory,sandbox_lost"`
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

func (in *RunCell) run(ctx context.Context, g *sandbox.Guest) (*sandbox.CellRun, error) {
	cell := guest.Cell{Code: in.Body.Code, Language: in.Body.Language, Context: in.Body.Context, TimeoutMS: in.Body.TimeoutMS, Resume: in.Resume}
	return g.RunCode(ctx, cell, in.IdempotencyKey)
}

func (s *server) registerCode() {
	inGuest(s, withJSON[Execution](s, operation("runCode", http.MethodPost, "/code", http.StatusOK, "Run a cell of code to its end")), runCode)
	inGuest(s, withEvents[CellEvent](s, operation("runCodeStream", http.MethodPost, "/code/stream", http.StatusOK, "Run a cell of code, and stream what it shows")), s.streamCode)
	inGuest(s, operation("cancel", http.MethodPost, "/cancel", http.StatusNoContent, "Kill a command, interrupt a cell, or keep either from starting"),
		func(ctx context.Context, g *sandbox.Guest, in *struct {
			InSandbox
			Body Cancel
		}) (*struct{}, error) {
			return nil, g.Cancel(ctx, in.Body.IdempotencyKey)
		})
	inGuest(s, operation("listContexts", http.MethodGet, "/contexts", http.StatusOK, "List the interpreters"),
		func(ctx context.Context, g *sandbox.Guest, _ *InSandbox) (*body[ContextList], error) {
			found, err := g.Contexts(ctx, guest.ContextRequest{Op: guest.ListContexts}, "")
			list := ContextList{Contexts: []Context{}}
			for _, c := range found {
				list.Contexts = append(list.Contexts, Context{c.ID, c.Language, c.State})
			}
			return &body[ContextList]{list}, err
		})
	inGuest(s, operation("createContext", http.MethodPost, "/contexts", http.StatusCreated, "Start another interpreter"),
		func(ctx context.Context, g *sandbox.Guest, in *struct {
			InSandbox
			Repeatable
			Body *CreateContext
		}) (*body[Context], error) {
			asked := orZero(in.Body)
			wanted := guest.Context{Language: asked.Language, Dir: asked.Cwd, User: asked.User}
			return oneContext(g.Contexts(ctx, guest.ContextRequest{Op: guest.CreateContext, Context: wanted}, in.IdempotencyKey))
		})
	act := func(op guest.ContextOp) func(context.Context, *sandbox.Guest, *InContext) (*body[Context], error) {
		return func(ctx context.Context, g *sandbox.Guest, in *InContext) (*body[Context], error) {
			return oneContext(g.Contexts(ctx, guest.ContextRequest{Op: op, Context: guest.Context{ID: in.Context}}, ""))
		}
	}
	inGuest(s, operation("restartContext", http.MethodPost, "/contexts/{context}/restart", http.StatusOK, "Start an interpreter afresh, without its variables"), act(guest.RestartContext))
	inGuest(s, operation("interruptContext", http.MethodPost, "/contexts/{context}/interrupt", http.StatusOK, "Interrupt the running cell, and keep the variables"), act(guest.InterruptContext))
	inGuest(s, operation("deleteContext", http.MethodDelete, "/contexts/{context}", http.StatusNoContent, "End an interpreter with all that it started"),
		func(ctx context.Context, g *sandbox.Guest, in *InContext) (*struct{}, error) {
			_, err := act(guest.DeleteContext)(ctx, g, in)
			return nil, err
		})
}

// InContext is the part of a route that names an interpreter.
type InContext struct {
	InSandbox
	Context string `path:"context" maxLength:"100"`
}

func oneContext(found []guest.Context, err error) (*body[Context], error) {
	if err != nil {
		return nil, err
	}
	return &body[Context]{Context{found[0].ID, found[0].Language, found[0].State}}, nil
}

func describeEvent(event sandbox.CellEvent) CellEvent {
	described := CellEvent{Type: event.Type, Position: event.Position, Text: event.Text, Error: (*CellError)(event.Error)}
	if result := event.Result; result != nil {
		described.Result = &CellResult{Main: result.Main, Truncated: result.Truncated, Data: make(map[string]any)}
		for mediaType, value := range result.Data {
			described.Result.Data[mediaType] = value
		}
	}
	return described
}

func endOf(run *sandbox.CellRun) (*CellEnd, error) {
	p := run.Process()
	if p.Exit == nil {
		return nil, errNoOutcome
	}
	return &CellEnd{Outcome: sandbox.CellOutcome(p.Exit), Detail: p.Exit.Detail, Context: p.Command, DurationMS: describeProcess(p).Exit.DurationMS}, nil
}

func (s *server) streamCode(ctx context.Context, g *sandbox.Guest, in *RunCell) (*huma.StreamResponse, error) {
	run, err := in.run(ctx, g)
	return eventStream(func(send func(any) error) {
		defer run.Close()
		event, err := run.Next()
		for ; err == nil; event, err = run.Next() {
			if send(describeEvent(event)) != nil {
				return
			}
		}
		last := CellEvent{Type: "end"}
		if errors.Is(err, io.EOF) {
			last.End, err = endOf(run)
		}
		if err != nil {
			last = CellEvent{Type: "failure", Failure: s.publicError(ctx, err)}
		}
		_ = send(last) // Nobody is left to tell.
	}), err
}

func runCode(ctx context.Context, g *sandbox.Guest, in *RunCell) (*huma.StreamResponse, error) {
	run, err := in.run(ctx, g)
	if err != nil {
		return nil, err
	}
	defer run.Close()
	allowance, printed := g.NewAllowance(), newOutputs(g)
	release := func() {
		allowance.Release()
		printed.close()
	}
	execution, err := gatherExecution(run, allowance, printed)
	if err != nil {
		release()
		return nil, err
	}
	return streamedJSON(func(w jsonWriter) {
		defer release()
		w.raw("{")
		w.inner(execution.ExecutionSummary)
		w.outputs(printed)
		w.raw(`,"results":`)
		list(w, execution.Results)
		w.raw("}")
	}), nil
}

// gatherExecution leaves the two outputs in printed.
func gatherExecution(run *sandbox.CellRun, allowance *client.Allowance, printed outputs) (*Execution, error) {
	var execution Execution
	text := map[string]*sandbox.Gathered{"stdout": printed[guest.Stdout], "stderr": printed[guest.Stderr]}
	full := make(map[string]bool)
	event, err := run.Next()
	for ; err == nil; event, err = run.Next() {
		if gathered := text[event.Type]; gathered != nil {
			// An event is kept whole or not at all, so no character is cut.
			full[event.Type] = full[event.Type] || len(event.Text) > gathered.Room() || !gathered.Add([]byte(event.Text))
			execution.Truncated = execution.Truncated || full[event.Type]
			continue
		}
		size := 0
		if event.Result != nil {
			for mediaType, value := range event.Result.Data {
				size += len(mediaType) + len(value) + 512 // for the room that it takes
			}
		}
		full[event.Type] = full[event.Type] || event.Type == "truncated" || !allowance.Take(size)
		switch {
		case full[event.Type]:
			execution.Truncated = true
		case event.Result != nil:
			execution.Results, execution.Truncated = append(execution.Results, *describeEvent(event).Result), execution.Truncated || event.Result.Truncated
		default:
			execution.Error = (*CellError)(event.Error)
		}
	}
	if !errors.Is(err, io.EOF) {
		return nil, err
	}
	end, err := endOf(run)
	if err != nil {
		return nil, err
	}
	execution.CellEnd = *end
	return &execution, nil
}
