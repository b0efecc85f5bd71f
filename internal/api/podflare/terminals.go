package podflare

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"ramet/internal/api"
	"ramet/internal/guest"
	"ramet/internal/sandbox/session"
	"ramet/internal/sys/errdefs"
)

func attachTerminal(c *api.Call, sess *session.Session) error {
	output, err := sess.Follow(c.Context(), guest.Attach{ID: c.PathValue("pty"), From: oldestKept, Follow: true})
	if err != nil {
		return err
	}
	return sendTerminal(c, output)
}

func writeTerminal(c *api.Call, sess *session.Session) error {
	var asked struct {
		Data []byte `json:"data_b64"`
	}
	if err := c.Decode(&asked); err != nil {
		return err
	}
	return c.ReplyNoContent(sess.Input(c.Context(), guest.Input{ID: c.PathValue("pty")}, bytes.NewReader(asked.Data)))
}

func resizeTerminal(c *api.Call, sess *session.Session) error {
	var asked size
	if err := c.Decode(&asked); err != nil {
		return err
	}
	return c.ReplyNoContent(sess.Resize(c.Context(), guest.Resize{ID: c.PathValue("pty"), Size: asked.terminal()}))
}

func killTerminal(c *api.Call, sess *session.Session) error {
	return c.ReplyNoContent(sess.Signal(c.Context(), guest.Signal{ID: c.PathValue("pty"), Name: "KILL"}))
}

type size struct{ Cols, Rows uint16 }

func (s size) terminal() guest.TerminalSize {
	return guest.TerminalSize{Columns: cmp.Or(s.Cols, 80), Rows: cmp.Or(s.Rows, 24)}
}

func startTerminal(c *api.Call, sess *session.Session) error {
	var asked struct {
		ShellCmd, Cwd string
		Argv          []string
		Env           [][2]string
		size
	}
	if err := c.Decode(&asked); err != nil {
		return err
	}
	command := guest.Command{
		Line:     asked.ShellCmd,
		Login:    true,
		Argv:     asked.Argv,
		Dir:      asked.Cwd,
		Env:      make(map[string]string),
		Stdin:    true,
		Terminal: new(asked.terminal()),
	}
	for _, pair := range asked.Env {
		command.Env[pair[0]] = pair[1]
	}
	output, err := sess.Stream(c.Context(), session.Request{Command: command})
	if errdefs.Is(err, errdefs.Invalid) || errdefs.Is(err, errdefs.CommandNotFound) {
		// The client shows the cause of a failure only if it comes in this form.
		c.RecordError(err)
		return c.Reply(http.StatusOK, object{"type": "pty_error", "message": err.Error()})
	}
	if err != nil {
		return err
	}
	return sendTerminal(c, output)
}

// sendTerminal streams a terminal's output until its process ends, and closes the output.
func sendTerminal(c *api.Call, output *session.Output) error {
	defer output.Close()
	lines := c.StartLines(keepalive, "")
	defer lines.Close()
	if err := lines.Send(object{"type": "pty_ready", "session_id": output.Process.ID}); err != nil {
		return err
	}
	for {
		chunk, err := output.Next()
		if errors.Is(err, io.EOF) && output.Process.Exit != nil {
			return lines.Send(object{"type": "pty_exit", "data": output.Process.Exit.Code})
		}
		if err != nil {
			return err
		}
		if err := lines.Send(object{"type": "pty_data", "data_b64": chunk.Data, "seq": chunk.Offset}); err != nil {
			return err
		}
	}
}

func listTerminals(c *api.Call, sess *session.Session) error {
	running, err := sess.Select(c.Context(), guest.Selector{Running: true})
	if err != nil {
		return err
	}
	listed := []object{}
	for _, p := range running {
		if p.Terminal {
			listed = append(listed, object{"pty_id": p.ID, "cmd_label": p.Command, "created_at_ms": p.StartedAt.UnixMilli()})
		}
	}
	return c.Reply(http.StatusOK, listed)
}

// longestRead bounds the time for which a read waits for output.
const longestRead = 30 * time.Second

// readTerminal waits for the output that follows an offset.
func readTerminal(c *api.Call, sess *session.Session) error {
	asked := struct {
		Since     int64  `json:"since_seq"`
		MaxBytes  uint32 `json:"max_bytes"`
		TimeoutMS uint32 `json:"timeout_ms"`
	}{MaxBytes: 64 << 10}
	if err := c.Decode(&asked); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(c.Context())
	defer cancel()
	request := guest.Attach{ID: c.PathValue("pty"), From: guest.Offsets{max(0, asked.Since), -1}, Follow: asked.TimeoutMS > 0}
	output, err := sess.Follow(ctx, request)
	if errdefs.Is(err, errdefs.OutputDropped) {
		request.From[guest.Stdout] = -1
		output, err = sess.Follow(ctx, request)
	}
	if err != nil {
		return err
	}
	defer output.Close()
	if request.Follow {
		timer := time.AfterFunc(min(time.Duration(asked.TimeoutMS)*time.Millisecond, longestRead), cancel)
		defer timer.Stop()
	}
	answer := object{"data_b64": "", "next_seq": asked.Since, "exit_code": nil}
	chunk, err := output.Next()
	switch {
	case err == nil:
		data := chunk.Data[:min(len(chunk.Data), int(asked.MaxBytes))]
		answer["data_b64"] = data
		answer["next_seq"] = chunk.Offset + int64(len(data))
	case errors.Is(err, io.EOF) && output.Process.Exit != nil:
		answer["exit_code"] = output.Process.Exit.Code
	case !errors.Is(err, io.EOF) && ctx.Err() == nil:
		return err
	}
	return c.Reply(http.StatusOK, answer)
}
