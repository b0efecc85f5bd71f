package podflare

import (
	"cmp"
	"errors"
	"io"
	"strconv"
	"strings"
	"time"

	"ramet/internal/api"
	"ramet/internal/guest"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

const (
	// keepalive is well within the 30 s for which the client waits. It skips empty lines.
	keepalive = 10 * time.Second
	// A longer line is sent in parts, between which the client puts line breaks.
	longestLine = 1 << 20
	// A replay has up to so many of the last events.
	maxReplayed = 1000
)

type event struct {
	Type string `json:"type"`
	Data any    `json:"data"`
	Seq  int    `json:"seq"`
	TS   int64  `json:"ts"`
}

// lineEvents turns output into one event for each line, without its end, as the client expects.
type lineEvents struct {
	send func(event) error
	// at is the time of all events, or zero for the present.
	at      time.Time
	sent    int
	partial map[string]string
	err     error
}

func (l *lineEvents) emit(kind string, data any) {
	if l.err == nil {
		l.err = l.send(event{kind, data, l.sent, cmp.Or(l.at, time.Now()).UnixMilli()})
		l.sent++
	}
}

func (l *lineEvents) print(stream, text string) {
	if l.partial == nil {
		l.partial = make(map[string]string)
	}
	for {
		line, rest, whole := strings.Cut(text, "\n")
		if l.partial[stream] += line; whole || len(l.partial[stream]) >= longestLine {
			l.emit(stream, l.partial[stream])
			delete(l.partial, stream)
		}
		if text = rest; !whole {
			return
		}
	}
}

// finish takes the error that has ended the output. Without an exit, the process is still running.
func (l *lineEvents) finish(err error, exit *guest.Exit, code *int) error {
	if l.err != nil || !errors.Is(err, io.EOF) {
		return cmp.Or(l.err, err)
	}
	for _, stream := range []string{"stdout", "stderr"} {
		if l.partial[stream] != "" {
			l.print(stream, "\n")
		}
	}
	if exit != nil && exit.Detail != "" {
		l.emit("stderr", exit.Detail)
	}
	if exit != nil && exit.Outcome != guest.Exited && exit.Code == 0 {
		code = new(1)
	}
	if exit != nil {
		l.emit("exit", *cmp.Or(code, &exit.Code))
	}
	return l.err
}

func (l *lineEvents) ofCommand(output *sandbox.Output) error {
	output.WholeCharacters = true
	chunk, err := output.Next()
	for ; err == nil && l.err == nil; chunk, err = output.Next() {
		l.print([...]string{guest.Stdout: "stdout", guest.Stderr: "stderr"}[chunk.Stream], string(chunk.Data))
	}
	return l.finish(err, output.Process.Exit, nil)
}

func (l *lineEvents) ofCell(run *sandbox.CellRun) error {
	var code *int
	e, err := run.Next()
	for ; err == nil && l.err == nil; e, err = run.Next() {
		switch {
		case e.Error != nil && e.Error.Name == "SystemExit":
			if n, err := strconv.Atoi(cmp.Or(strings.TrimPrefix(e.Error.Value, "None"), "0")); err == nil {
				code = &n
			} else {
				l.print("stderr", e.Error.Value+"\n")
			}
		case e.Error != nil:
			l.print("stderr", e.Error.Traceback)
		case e.Text != "":
			l.print(e.Type, e.Text)
		}
	}
	return l.finish(err, run.Process().Exit, code)
}

func exec(c *api.Call, g *sandbox.Guest) error {
	var asked struct{ Code, Language string }
	if err := c.DecodeUpTo(guest.MaxCodeBytes, &asked); err != nil {
		return err
	}
	stream := func(produce func(*lineEvents) error) error {
		lines := c.StartLines(keepalive, "")
		defer lines.Close()
		return produce(&lineEvents{send: func(e event) error { return lines.Send(e) }})
	}
	switch cmp.Or(asked.Language, guest.Python) {
	case guest.Python:
		run, err := g.RunCodeOrRestart(c.Context(), guest.Cell{Code: asked.Code, Tethered: true})
		if err != nil {
			return err
		}
		defer run.Close()
		return stream(func(l *lineEvents) error { return l.ofCell(run) })
	case guest.Bash:
		output, err := start(c, g, guest.Command{Line: cmp.Or(asked.Code, ":")})
		if err != nil {
			return err
		}
		defer output.Close()
		return stream(func(l *lineEvents) error { return l.ofCommand(output) })
	}
	return errdefs.Field("language", "must be python or bash")
}

func start(c *api.Call, g *sandbox.Guest, command guest.Command) (*sandbox.Output, error) {
	if err := g.Prepare(&command, "", nil); err != nil {
		return nil, err
	}
	return g.Run(c.Context(), command, nil)
}

// replay reads again what the sandbox has kept of its commands' and cells' output.
func replay(c *api.Call, g *sandbox.Guest) error {
	all, err := g.Select(c.Context(), guest.Selector{WithCells: true})
	allowance := g.NewAllowance()
	defer allowance.Release()
	var last []event
	l := &lineEvents{send: func(e event) error {
		if text, _ := e.Data.(string); !allowance.Take(len(text)) {
			return errdefs.New(errdefs.TooLarge, "the sandbox has kept too much output to replay")
		}
		last = append(last[max(0, len(last)-maxReplayed+1):], e)
		return nil
	}}
	for i := 0; err == nil && i < len(all); i++ {
		if l.at = all[i].StartedAt; !all[i].Terminal {
			err = l.ofEarlier(c, g, all[i])
		}
	}
	if err != nil {
		return err
	}
	lines := c.StartLines(keepalive, "")
	defer lines.Close()
	for i := 0; err == nil && i < len(last); i++ {
		err = lines.Send(last[i])
	}
	return err
}

func (l *lineEvents) ofEarlier(c *api.Call, g *sandbox.Guest, p guest.Process) (err error) {
	var run *sandbox.CellRun
	var output *sandbox.Output
	if p.IsCell {
		if run, err = g.ReadCell(c.Context(), p.ID); err == nil {
			defer run.Close()
			return l.ofCell(run)
		}
	} else if output, err = g.Follow(c.Context(), guest.Attach{ID: p.ID, From: guest.Offsets{-1, -1}}); err == nil {
		defer output.Close()
		return l.ofCommand(output)
	}
	if errdefs.Is(err, errdefs.NotFound) { // It has just been forgotten.
		return nil
	}
	return err
}
