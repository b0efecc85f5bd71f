package e2b

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"ramet/internal/access"
	"ramet/internal/api"
	"ramet/internal/api/ports"
	"ramet/internal/fault"
	"ramet/internal/guest"
	"ramet/internal/sandbox"
)

func (h *Handler) routeInterpreter() {
	h.interpreter.Handle("POST /execute", h.Serve(h.insideRoute("execute", execute)))
	onContexts := func(pattern, operation string, handle func(*api.Call, *sandbox.Guest) error) {
		route := h.insideRoute(operation, handle)
		route.Identify = func(r *http.Request) (api.Caller, error) {
			return h.identifyInside(r, func(record sandbox.Record) (access.Grant, error) {
				return h.Access.Verify(record, cmp.Or(r.Header.Get(tokenHeader), r.Header.Get(ports.TrafficHeader)), access.Grant.AccessToken, access.Grant.TrafficToken)
			})
		}
		h.interpreter.Handle(pattern, h.Serve(route))
	}
	act := func(op guest.ContextOp) func(*api.Call, *sandbox.Guest) error {
		return func(c *api.Call, g *sandbox.Guest) error {
			_, err := g.Contexts(c.Context(), guest.ContextRequest{Op: op, Context: guest.Context{ID: c.Path("id")}}, "")
			if err != nil && (!fault.Is(err, fault.NotFound) || !slices.Contains(usualContexts, c.Path("id"))) {
				return err
			}
			return c.Reply(http.StatusOK, object{})
		}
	}
	onContexts("GET /contexts", "listContexts", listContexts)
	onContexts("POST /contexts", "createContext", createContext)
	onContexts("DELETE /contexts/{id}", "deleteContext", act(guest.DeleteContext))
	onContexts("POST /contexts/{id}/restart", "restartContext", act(guest.RestartContext))
}

// usualContexts are always there for E2B. Here they start on their first use.
var usualContexts = []string{guest.Python, guest.JavaScript}

func describeContext(c *api.Call, found guest.Context) object {
	return object{"id": found.ID, "language": found.Language, "cwd": cmp.Or(found.Dir, c.Only.Defaults.Dir, "/home/"+sandbox.DefaultUser)}
}

func listContexts(c *api.Call, g *sandbox.Guest) error {
	all, err := g.Contexts(c.Context(), guest.ContextRequest{Op: guest.ListContexts}, "")
	if err != nil {
		return err
	}
	for _, id := range usualContexts {
		if !slices.ContainsFunc(all, func(other guest.Context) bool { return other.ID == id }) {
			all = append(all, guest.Context{ID: id, Language: id})
		}
	}
	slices.SortStableFunc(all, func(a, b guest.Context) int { return a.Number - b.Number })
	return c.Reply(http.StatusOK, api.Each(all, func(found guest.Context) object { return describeContext(c, found) }))
}

func createContext(c *api.Call, g *sandbox.Guest) error {
	var asked struct{ Language, Cwd string }
	if err := c.Decode(&asked); err != nil {
		return err
	}
	request := guest.ContextRequest{Op: guest.CreateContext, Context: guest.Context{Language: strings.ToLower(asked.Language), Dir: asked.Cwd}}
	made, err := g.Contexts(c.Context(), request, "")
	if fault.Is(err, fault.PermissionDenied) { // E2B's interpreters may be in any directory.
		request.User = "root"
		made, err = g.Contexts(c.Context(), request, "")
	}
	if err != nil {
		return err
	}
	return c.Reply(http.StatusOK, describeContext(c, made[0]))
}

func execute(c *api.Call, g *sandbox.Guest) error {
	var asked struct {
		Code      string            `json:"code"`
		ContextID string            `json:"context_id"`
		Language  string            `json:"language"`
		EnvVars   map[string]string `json:"env_vars"`
	}
	if err := c.DecodeUpTo(guest.MaxCodeBytes, &asked); err != nil {
		return err
	} else if asked.ContextID != "" && asked.Language != "" {
		return fault.Field("language", "does not go with context_id")
	}
	cell := guest.Cell{Code: asked.Code, Context: asked.ContextID, Language: strings.ToLower(asked.Language), OwnEnv: asked.EnvVars, Tethered: true, E2B: true}
	if slices.Contains(usualContexts, cell.Context) {
		cell.Context, cell.Language = "", cell.Context
	}
	if language := cmp.Or(cell.Language, guest.Python); cell.Context == "" && slices.Contains(usualContexts, language) {
		cell.OwnEnv = withIdentity(c.Only, cell.OwnEnv)
	}
	run, err := g.RunCodeOrRestart(c.Context(), cell)
	if err != nil {
		return err
	}
	defer run.Close()
	lines := c.Lines(5*time.Second, `{"type":"keepalive"}`)
	defer lines.Close()
	event, err := run.Next()
	for ; err == nil; event, err = run.Next() {
		if lines.Send(describeCellEvent(event)) != nil {
			return nil
		}
	}
	exit := run.Process().Exit
	if !errors.Is(err, io.EOF) {
		return err
	} else if exit == nil || exit.Outcome == guest.SandboxLost {
		return errGone
	} else if exit.Outcome != guest.Exited {
		name := map[bool]string{false: "InterpreterDied", true: "MemoryError"}[exit.Outcome == guest.OutOfMemory]
		_ = lines.Send(object{"type": "error", "name": name, "value": exit.Detail + "; the context's variables are gone", "traceback": ""}) // The client may have gone.
	}
	_ = lines.Send(object{"type": "number_of_executions", "execution_count": exit.Count})
	_ = lines.Send(object{"type": "end_of_execution"})
	return nil
}

var resultFields = map[string]string{
	"text/plain": "text", "text/html": "html", "text/markdown": "markdown", "image/svg+xml": "svg", "image/png": "png", "image/jpeg": "jpeg", "application/pdf": "pdf",
	"text/latex": "latex", "application/json": "json", "application/javascript": "javascript", "e2b/data": "data", "e2b/chart": "chart",
}

func describeCellEvent(event sandbox.CellEvent) object {
	switch event.Type {
	case "result":
		return describeResult(event.Result)
	case "error":
		return object{"type": "error", "name": event.Error.Name, "value": event.Error.Value, "traceback": event.Error.Traceback}
	case "truncated":
		event = sandbox.CellEvent{Type: "stderr", Text: "[some output is left out, since it is too large]\n"}
	}
	return object{"type": event.Type, "text": event.Text, "timestamp": time.Now().UTC()}
}

func describeResult(result *sandbox.CellResult) object {
	extra := object{}
	described := object{"type": "result", "is_main_result": result.Main, "extra": extra}
	for mediaType, value := range result.Data {
		if field, known := resultFields[mediaType]; known {
			described[field] = value
		} else {
			extra[mediaType] = value
		}
	}
	var text string
	if _ = json.Unmarshal(result.Data["text/plain"], &text); text == "" { // The cell's own code can write anything there.
		delete(described, "text")
	} else if last := len(text) - 1; last > 0 && text[0] == text[last] && (text[0] == '\'' || text[0] == '"') {
		described["text"] = text[1:last] // E2B gives a string without its quotes.
	}
	return described
}
