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
	"ramet/internal/sandbox/session"
	"ramet/internal/sys/errdefs"
)

type interpreterRoutes struct{ *Handler }

func (h interpreterRoutes) register() {
	h.Register(h.interpreter, h.insideRoute("POST /execute", "execute", h.execute))
	h.contextRoute("GET /contexts", "listContexts", h.listContexts)
	h.contextRoute("POST /contexts", "createContext", h.createContext)
	h.contextRoute("DELETE /contexts/{id}", "deleteContext", deleteContext)
	h.contextRoute("POST /contexts/{id}/restart", "restartContext", restartContext)
}

type execution struct {
	Code      string            `json:"code"`
	ContextID string            `json:"context_id"`
	Language  string            `json:"language"`
	EnvVars   map[string]string `json:"env_vars"`
}

func (e execution) cell(record *sandbox.Record) guest.Cell {
	cell := guest.Cell{
		Code:     e.Code,
		Context:  plainID(e.ContextID),
		Language: strings.ToLower(e.Language),
		OwnEnv:   e.EnvVars,
		Tethered: true,
		E2B:      true,
	}
	if slices.Contains(defaultContexts, cell.Context) { // The id of such a context is its language.
		cell.Language = cell.Context
		cell.Context = ""
	}
	if cell.Context == "" && slices.Contains(defaultContexts, cmp.Or(cell.Language, guest.Python)) {
		cell.OwnEnv = withIdentity(record, cell.OwnEnv)
	}
	return cell
}

func (h interpreterRoutes) execute(c *api.Call, sess *session.Session) error {
	var asked execution
	if err := c.DecodeUpTo(guest.MaxCodeBytes, &asked); err != nil {
		return err
	}
	if asked.ContextID != "" && asked.Language != "" {
		return errdefs.Field("language", "does not go with context_id")
	}
	h.newContexts.forget(c.Sandbox.ID, plainID(asked.ContextID))
	run, err := sess.RunCodeOrRestart(c.Context(), asked.cell(c.Sandbox))
	if err != nil {
		return err
	}
	defer run.Close()
	lines := c.StartLines(5*time.Second, `{"type":"keepalive"}`)
	defer lines.Close()
	for {
		event, err := run.Next()
		if errors.Is(err, io.EOF) {
			return sendEndOfCell(lines, run.Process().Exit)
		}
		if err != nil {
			return err
		}
		if lines.Send(describeCellEvent(event)) != nil {
			return nil // The client has gone.
		}
	}
}

// sendEndOfCell ignores failures to send, which only mean that the client has gone.
func sendEndOfCell(lines *api.LineWriter, exit *guest.Exit) error {
	if exit == nil || exit.Outcome == guest.SandboxLost {
		return errGone
	}
	if exit.Outcome == guest.ImageUnavailable {
		_ = lines.Send(object{"type": "error", "name": "ImageUnavailable", "value": exit.Detail, "traceback": ""})
	} else if exit.Outcome != guest.Exited {
		name := "InterpreterDied"
		if exit.Outcome == guest.OutOfMemory {
			name = "MemoryError"
		}
		_ = lines.Send(object{"type": "error", "name": name, "value": exit.Detail + "; the context's variables are gone", "traceback": ""})
	}
	_ = lines.Send(object{"type": "number_of_executions", "execution_count": exit.Count})
	_ = lines.Send(object{"type": "end_of_execution"})
	return nil
}

var resultFields = map[string]string{
	"text/plain":             "text",
	"text/html":              "html",
	"text/markdown":          "markdown",
	"image/svg+xml":          "svg",
	"image/png":              "png",
	"image/jpeg":             "jpeg",
	"application/pdf":        "pdf",
	"text/latex":             "latex",
	"application/json":       "json",
	"application/javascript": "javascript",
	"e2b/data":               "data",
	"e2b/chart":              "chart",
}

func describeCellEvent(event session.CellEvent) object {
	switch event.Type {
	case "result":
		return describeResult(event.Result)
	case "error":
		return object{"type": "error", "name": event.Error.Name, "value": event.Error.Value, "traceback": event.Error.Traceback}
	case "truncated":
		event = session.CellEvent{Type: "stderr", Text: "[some output is left out, since it is too large]\n"}
	}
	return object{"type": event.Type, "text": event.Text, "timestamp": time.Now().UTC()}
}

func describeResult(result *session.CellResult) object {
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
	_ = json.Unmarshal(result.Data["text/plain"], &text) // The cell's own code can write anything there.
	if text == "" {
		delete(described, "text")
	} else {
		described["text"] = unquoted(text)
	}
	return described
}

// unquoted removes the quotes around the representation of a string, as E2B does.
func unquoted(text string) string {
	last := len(text) - 1
	if last > 0 && text[0] == text[last] && (text[0] == '\'' || text[0] == '"') {
		return text[1:last]
	}
	return text
}
