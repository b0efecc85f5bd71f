package podflare

import (
	"cmp"
	"time"

	"ramet/internal/api"
	"ramet/internal/guest"
	"ramet/internal/sandbox/session"
	"ramet/internal/sys/errdefs"
)

const (
	// keepalive is well within the 30 s for which the client waits. The client skips empty lines.
	keepalive = 10 * time.Second
	// maxReplayed is how many of the last events a replay has.
	maxReplayed = 1000
)

// oldestKept asks for all the output that the sandbox still has.
var oldestKept = guest.Offsets{-1, -1}

func exec(c *api.Call, sess *session.Session) error {
	var asked struct{ Code, Language string }
	if err := c.DecodeUpTo(guest.MaxCodeBytes, &asked); err != nil {
		return err
	}
	switch cmp.Or(asked.Language, guest.Python) {
	case guest.Python:
		return execPython(c, sess, asked.Code)
	case guest.Bash:
		return execBash(c, sess, asked.Code)
	}
	return errdefs.Field("language", "must be python or bash")
}

func execPython(c *api.Call, sess *session.Session, code string) error {
	run, err := sess.RunCodeOrRestart(c.Context(), guest.Cell{Code: code, Tethered: true})
	if err != nil {
		return err
	}
	defer run.Close()
	lines := c.StartLines(keepalive, "")
	defer lines.Close()
	return eventsTo(lines).sendCell(run)
}

func execBash(c *api.Call, sess *session.Session, code string) error {
	output, err := sess.Stream(c.Context(), session.Request{Command: guest.Command{Line: cmp.Or(code, ":")}})
	if err != nil {
		return err
	}
	defer output.Close()
	lines := c.StartLines(keepalive, "")
	defer lines.Close()
	return eventsTo(lines).sendCommand(output)
}

func eventsTo(lines *api.LineWriter) *lineEvents {
	return &lineEvents{send: func(e event) error { return lines.Send(e) }}
}

// replay reads again what the sandbox has kept of the output of its commands and cells.
func replay(c *api.Call, sess *session.Session) error {
	processes, err := sess.Select(c.Context(), guest.Selector{WithCells: true})
	if err != nil {
		return err
	}
	allowance := sess.NewAllowance()
	defer allowance.Release()
	var last []event
	events := &lineEvents{send: func(e event) error {
		text, _ := e.Data.(string)
		if !allowance.Take(len(text)) {
			return errdefs.New(errdefs.TooLarge, "the sandbox has kept too much output to replay")
		}
		last = append(last[max(0, len(last)-maxReplayed+1):], e)
		return nil
	}}
	for _, process := range processes {
		if process.Terminal {
			continue
		}
		if err := replayProcess(c, sess, process, events); err != nil {
			return err
		}
	}

	lines := c.StartLines(keepalive, "")
	defer lines.Close()
	for _, e := range last {
		if err := lines.Send(e); err != nil {
			return err
		}
	}
	return nil
}

func replayProcess(c *api.Call, sess *session.Session, process guest.Process, events *lineEvents) error {
	events.at = process.StartedAt
	if process.IsCell {
		run, err := sess.ReadCell(c.Context(), process.ID)
		if err != nil {
			return unlessForgotten(err)
		}
		defer run.Close()
		return events.sendCell(run)
	}
	output, err := sess.Follow(c.Context(), guest.Attach{ID: process.ID, From: oldestKept})
	if err != nil {
		return unlessForgotten(err)
	}
	defer output.Close()
	return events.sendCommand(output)
}

// unlessForgotten drops the error for a process that the sandbox has forgotten since it was listed.
func unlessForgotten(err error) error {
	if errdefs.Is(err, errdefs.NotFound) {
		return nil
	}
	return err
}
