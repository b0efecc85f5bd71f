package ramet

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode/utf8"
)

// Cell is code for an interpreter that keeps its state between calls.
type Cell struct {
	Code string `json:"code"`
	// Language is python (the default), javascript, typescript, bash, or the name of a Jupyter kernel.
	Language string `json:"language,omitempty"`
	// Context is by default the one named after the language, which starts on first use.
	Context string `json:"context,omitempty"`
	// Timeout is when to interrupt the cell. The context keeps its state.
	Timeout time.Duration `json:"-"`
	// IdempotencyKey makes a second run with it find the first one's cell.
	IdempotencyKey string `json:"-"`

	// Each of these that is set gets its part as it comes. The Execution has it too.
	Stdout   io.Writer        `json:"-"`
	Stderr   io.Writer        `json:"-"`
	OnResult func(CellResult) `json:"-"`
	// StreamOnly keeps those three parts out of the Execution, so that a cell can print without bound.
	StreamOnly bool `json:"-"`
}

// The outcomes of a cell, besides TimedOut, OutOfMemory, SandboxLost and ImageFailed.
const (
	CellOK          Outcome = "ok"
	CellFailed      Outcome = "error"
	InterpreterDied Outcome = "interpreter_died"
)

// Execution is a finished cell. One that raises an exception is not an error.
type Execution struct {
	Outcome    Outcome      `json:"outcome"`
	Detail     string       `json:"detail,omitempty"`
	Context    string       `json:"context"`
	DurationMS int64        `json:"duration_ms"`
	Stdout     string       `json:"stdout"`
	Stderr     string       `json:"stderr"`
	Results    []CellResult `json:"results"`
	Error      *CellError   `json:"error,omitempty"`
	// Truncated says that something was too large, or was missed while the server was away.
	Truncated bool `json:"truncated"`
}

// Text returns the value of the cell's last expression, if it had one.
func (e Execution) Text() string {
	for _, result := range e.Results {
		if result.Main {
			return result.Text()
		}
	}
	return ""
}

// CellError is an exception.
type CellError struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	Traceback string `json:"traceback"`
}

// CellResult is one value that a cell has shown, by media type.
type CellResult struct {
	// Main is set for the value of the last expression.
	Main      bool                       `json:"main"`
	Truncated bool                       `json:"truncated"`
	Data      map[string]json.RawMessage `json:"data"`
}

// form returns the zero value for one that is missing, or of another shape.
func form[Value any](r CellResult, mediaType string) (value Value) {
	if json.Unmarshal(r.Data[mediaType], &value) != nil {
		return *new(Value)
	}
	return value
}

// Text is always there.
func (r CellResult) Text() string { return form[string](r, "text/plain") }

// HTML is empty if the value has no such form.
func (r CellResult) HTML() string { return form[string](r, "text/html") }

// PNG is nil unless the value is a figure or an image.
func (r CellResult) PNG() []byte { return form[[]byte](r, "image/png") }

// DataFrame is nil unless the value is one.
func (r CellResult) DataFrame() *DataFrame {
	return form[*DataFrame](r, "application/vnd.ramet.dataframe+json")
}

// DataFrame holds up to the first 1,000 rows. NaN and infinity are nil.
type DataFrame struct {
	Columns   []any   `json:"columns"`
	Index     []any   `json:"index"`
	Rows      [][]any `json:"data"`
	TotalRows int     `json:"total_rows"`
}

// RunCode runs Python in the default context.
func (s *Sandbox) RunCode(ctx context.Context, code string) (Execution, error) {
	return s.RunCell(ctx, Cell{Code: code})
}

// RunCell runs a cell to its end. If ctx ends first, the cell runs on until Cancel.
func (s *Sandbox) RunCell(ctx context.Context, cell Cell) (Execution, error) {
	if !utf8.ValidString(cell.Code) { // JSON would turn it into other code.
		return Execution{}, &Error{Code: InvalidArgument, Field: "code", Message: "code: is not UTF-8"}
	}
	r := request{method: http.MethodPost, path: s.path() + "/code/stream", idempotencyKey: cmp.Or(cell.IdempotencyKey, newIdempotencyKey()), json: struct {
		Cell
		Timeout int64 `json:"timeout_ms,omitempty"`
	}{cell, milliseconds(cell.Timeout)}}
	reader := &cellReader{cell: cell, Execution: Execution{Results: []CellResult{}}}
	for b := new(backoff); ; {
		response, err := s.client.once(ctx, r)
		if err == nil {
			// From now on a sandbox that lacks the cell has been rewound, and must not run it again.
			r.query, b.opened = url.Values{"resume": {"true"}}, time.Now()
			before := reader.textAt + reader.resultsAt
			err = reader.consume(response.Body)
			if _ = response.Body.Close(); reader.textAt+reader.resultsAt != before {
				*b = backoff{}
			}
		}
		if err != nil {
			if err = s.client.wait(ctx, b, err); err == nil {
				continue
			}
		}
		if reader.Stdout, reader.Stderr = reader.printed[0].String(), reader.printed[1].String(); err != nil {
			err = cmp.Or(ctx.Err(), err)
		}
		return reader.Execution, err
	}
}

// cellReader passes over what a repeated request sends again.
type cellReader struct {
	Execution
	cell              Cell
	printed           [2]strings.Builder
	textAt, resultsAt int64
}

func (c *cellReader) consume(body io.Reader) error {
	for decoder := json.NewDecoder(body); ; {
		event := struct {
			Type     string      `json:"type"`
			Position int64       `json:"position"`
			Text     string      `json:"text"`
			Result   *CellResult `json:"result"`
			Error    *CellError  `json:"error"`
			End      *Execution  `json:"end"`
			Failure  *Error      `json:"failure"`
		}{End: &c.Execution}
		if err := decoder.Decode(&event); err != nil {
			return connectionError(err)
		}
		var err error
		switch {
		case event.Type == "stdout" && event.Position > c.textAt:
			c.textAt, err = event.Position, c.print(0, c.cell.Stdout, event.Text)
		case event.Type == "stderr" && event.Position > c.textAt:
			c.textAt, err = event.Position, c.print(1, c.cell.Stderr, event.Text)
		case event.Result != nil && event.Position > c.resultsAt:
			c.resultsAt, c.Truncated = event.Position, c.Truncated || event.Result.Truncated
			if !c.cell.StreamOnly {
				c.Results = append(c.Results, *event.Result)
			}
			if c.cell.OnResult != nil {
				c.cell.OnResult(*event.Result)
			}
		case event.Error != nil:
			c.Error = event.Error
		case event.Type == "truncated":
			c.Truncated = true
		case event.Failure != nil:
			return event.Failure
		case event.Type == "end":
			_, _ = io.Copy(io.Discard, body) // So that the connection can be used again.
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (c *cellReader) print(stream int, also io.Writer, text string) (err error) {
	if !c.cell.StreamOnly {
		c.printed[stream].WriteString(text)
	}
	if also != nil {
		_, err = io.WriteString(also, text)
	}
	return err
}
