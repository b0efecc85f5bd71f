package e2b

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"ramet/internal/api"
	"ramet/internal/guest"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

func (h *Handler) routeInterpreter() {
	h.Register(h.interpreter, h.insideRoute("POST /execute", "execute", h.execute))
	h.routeContexts()
}

func (h *Handler) execute(c *api.Call, g *sandbox.Guest) error {
	var asked struct {
		Code      string            `json:"code"`
		ContextID string            `json:"context_id"`
		Language  string            `json:"language"`
		EnvVars   map[string]string `json:"env_vars"`
	}
	if err := c.DecodeUpTo(guest.MaxCodeBytes, &asked); err != nil {
		return err
	} else if asked.ContextID != "" && asked.Language != "" {
		return errdefs.Field("language", "does not go with context_id")
	}
	asked.ContextID = plainID(asked.ContextID)
	h.newContexts.forget(c.Sandbox.ID, asked.ContextID)
	cell := guest.Cell{Code: asked.Code, Context: asked.ContextID, Language: strings.ToLower(asked.Language), OwnEnv: asked.EnvVars, Tethered: true, E2B: true}
	if slices.Contains(usualContexts, cell.Context) {
		cell.Context, cell.Language = "", cell.Context
	}
	if language := cmp.Or(cell.Language, guest.Python); cell.Context == "" && slices.Contains(usualContexts, language) {
		cell.OwnEnv = withIdentity(c.Sandbox, cell.OwnEnv)
	}
	run, err := g.RunCodeOrRestart(c.Context(), cell)
	if err != nil {
		return err
	}
	defer run.Close()
	lines := c.StartLines(5*time.Second, `{"type":"keepalive"}`)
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
