package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"regexp"
	"strings"

	"ramet/internal/guest"
	"ramet/internal/guest/client"
	"ramet/internal/sys/errdefs"
)

// maxCellLine is more than our drivers write for one result.
const maxCellLine = 9 << 20

// CellEvent is something that a cell has printed, shown or raised.
type CellEvent struct {
	// Type is stdout, stderr, result, error, or truncated where something is left out.
	Type   string      `json:"type"`
	Text   string      `json:"text"`
	Result *CellResult `json:"result"`
	Error  *CellError  `json:"error"`
	// Position rises among the first two types, and among the others.
	Position int64 `json:"-"`
}

// CellResult is one value in several media types.
type CellResult struct {
	Main      bool                       `json:"main"`
	Truncated bool                       `json:"truncated"`
	Data      map[string]json.RawMessage `json:"data"`
}

// CellError is an exception.
type CellError struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	Traceback string `json:"traceback"`
}

// CellRun is a cell in progress.
type CellRun struct {
	output    *Output
	allowance [2]*client.Allowance
	chunk     client.Chunk
	next      [2]int64
	lines     [2][]byte
	// skipping is set within a line that is too long, or whose beginning is gone.
	skipping [2]bool
	// returned is the allowance of the last event, which its reader holds until it asks for the next.
	returned *client.Allowance
}

var shellName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// RunCode starts a cell. With an idempotency key, starting it a second time finds the first.
func (g *Guest) RunCode(ctx context.Context, cell guest.Cell, idempotencyKey string) (*CellRun, error) {
	if len(cell.Code) > guest.MaxCodeBytes {
		return nil, errdefs.Field("code", "takes %d bytes, and the limit is %d; write a file and read that", len(cell.Code), guest.MaxCodeBytes)
	} else if err := checkEnv(cell.OwnEnv); err != nil {
		return nil, err
	}
	for name := range cell.OwnEnv {
		if !shellName.MatchString(name) {
			return nil, errdefs.Field("env", "%.100q is not a name of letters, digits and underscores", name)
		}
	}
	if cell.Language, cell.Context = guest.FullName(cell.Language), guest.FullName(cell.Context); cell.Context == "" {
		cell.Language = cmp.Or(cell.Language, guest.Python)
	}
	first := cell
	first.Resume = false
	cell.ID, cell.Fingerprint = processID("c", idempotencyKey, first)
	cell.Code, cell.Env = strings.TrimPrefix(cell.Code, "\uFEFF"), g.env // Editors on Windows begin a file with it.
	output, err := g.follow(ctx, Step{Kind: CellStep, Command: cell.Code}, func(ctx context.Context) (*client.Output, error) { return g.Client.RunCode(ctx, cell) })
	return g.asCell(output, err)
}

// RunCodeOrRestart is RunCode for a protocol that has no dead interpreters: it starts one again.
func (g *Guest) RunCodeOrRestart(ctx context.Context, cell guest.Cell) (*CellRun, error) {
	run, err := g.RunCode(ctx, cell, "")
	if !errdefs.Is(err, errdefs.Conflict) {
		return run, err
	}
	id := cmp.Or(cell.Context, cell.Language, guest.Python)
	if _, err := g.Contexts(ctx, guest.ContextRequest{Op: guest.RestartContext, Context: guest.Context{ID: id}}, ""); err != nil {
		return nil, err
	}
	return g.RunCode(ctx, cell, "")
}

// Cancel kills the command, or interrupts the cell, that has an idempotency key. One that has not begun never does.
func (g *Guest) Cancel(ctx context.Context, idempotencyKey string) error {
	var ids guest.Cancel
	ids.Command, _ = processID("p", idempotencyKey, nil)
	ids.Cell, _ = processID("c", idempotencyKey, nil)
	return g.Client.Cancel(ctx, ids)
}

// ReadCell returns what is kept of an earlier cell's events.
func (g *Guest) ReadCell(ctx context.Context, id string) (*CellRun, error) {
	return g.asCell(g.Follow(ctx, guest.Attach{ID: id, From: guest.Offsets{-1, -1}, Cell: true}))
}

func (g *Guest) asCell(output *Output, err error) (*CellRun, error) {
	if err != nil {
		return nil, err
	}
	return &CellRun{output: output, allowance: [2]*client.Allowance{g.NewAllowance(), g.NewAllowance()}}, nil
}

// Next returns the next event, or io.EOF after the last.
func (c *CellRun) Next() (CellEvent, error) {
	if c.returned != nil {
		c.returned.Release()
		c.returned = nil
	}
	for {
		if len(c.chunk.Data) == 0 {
			var err error
			if c.chunk, err = c.output.Next(); err != nil {
				return CellEvent{}, err
			}
			if stream := c.chunk.Stream; c.chunk.Offset != c.next[stream] {
				c.next[stream], c.skipping[stream] = c.chunk.Offset, true
			}
		}
		stream := c.chunk.Stream
		part, rest, whole := bytes.Cut(c.chunk.Data, []byte("\n"))
		c.next[stream] += int64(len(c.chunk.Data) - len(rest))
		c.chunk.Data = rest
		if c.skipping[stream] = c.skipping[stream] || len(c.lines[stream])+len(part) > maxCellLine || !c.allowance[stream].Take(len(part)); !c.skipping[stream] {
			c.lines[stream] = append(c.lines[stream], part...)
		}
		if !whole {
			continue
		}
		event := CellEvent{Type: "truncated"}
		if !c.skipping[stream] {
			event = parseCellEvent(c.lines[stream])
		}
		event.Position, c.lines[stream], c.skipping[stream] = c.next[stream], nil, false
		c.returned = c.allowance[stream]
		return event, nil
	}
}

// parseCellEvent trusts nothing: the cell's own code can write the line.
func parseCellEvent(line []byte) (event CellEvent) {
	if json.Unmarshal(bytes.ToValidUTF8(line, []byte("\uFFFD")), &event) == nil {
		switch {
		case event.Type == "stdout" || event.Type == "stderr":
			return CellEvent{Type: event.Type, Text: event.Text}
		case event.Type == "result" && event.Result != nil && len(event.Result.Data) > 0 && len(event.Result.Data) <= 100:
			return CellEvent{Type: event.Type, Result: event.Result}
		case event.Type == "error" && event.Error != nil:
			return CellEvent{Type: event.Type, Error: event.Error}
		}
	}
	return CellEvent{Type: "truncated"}
}

// Process has the cell's context as its Command, and its Exit after the last event.
func (c *CellRun) Process() guest.Process { return c.output.Process }

// Close stops reading. The cell runs on.
func (c *CellRun) Close() {
	c.output.Close()
	for _, allowance := range c.allowance {
		allowance.Release()
	}
}

// CellOutcome names how a cell ended.
func CellOutcome(exit *guest.Exit) string {
	switch {
	case exit.Outcome == guest.Exited && exit.Code == 0:
		return "ok"
	case exit.Outcome == guest.Exited:
		return "error"
	case exit.Outcome == guest.Signaled:
		return "interpreter_died"
	}
	return string(exit.Outcome)
}

// Contexts lists or acts on the sandbox's interpreters.
func (g *Guest) Contexts(ctx context.Context, request guest.ContextRequest, idempotencyKey string) ([]guest.Context, error) {
	if request.Op == guest.CreateContext {
		request.Language = cmp.Or(guest.FullName(request.Language), guest.Python)
		request.ID, _ = processID("x", idempotencyKey, nil)
		if err := checkCommand(&guest.Command{Line: request.Language, Dir: request.Dir, User: request.User}); err != nil {
			return nil, err
		}
	}
	request.ID, request.Env = guest.FullName(request.ID), g.env
	return g.Client.Contexts(ctx, request)
}
