package session

import (
	"bytes"
	"encoding/json"

	"ramet/internal/guest"
	"ramet/internal/guest/client"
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

// CellRun is a cell in progress. Its driver writes a line of JSON for each event, to two streams.
type CellRun struct {
	output *Output
	// chunk is what is left of the last one.
	chunk   client.Chunk
	streams [2]eventStream
	// returned is the allowance of the last event, which its reader holds until it asks for the next.
	returned *client.Allowance
}

// eventStream puts one stream's lines together.
type eventStream struct {
	allowance *client.Allowance
	// offset is that of the next byte.
	offset int64
	line   []byte
	// skipping is set within a line that is too long, or whose beginning is gone.
	skipping bool
}

func (s *Session) newCellRun(output *Output) *CellRun {
	return &CellRun{output: output, streams: [2]eventStream{{allowance: s.NewAllowance()}, {allowance: s.NewAllowance()}}}
}

// Next returns the next event, or io.EOF after the last.
func (c *CellRun) Next() (CellEvent, error) {
	if c.returned != nil {
		c.returned.Release()
		c.returned = nil
	}
	for {
		if len(c.chunk.Data) == 0 {
			if err := c.readChunk(); err != nil {
				return CellEvent{}, err
			}
		}
		stream := &c.streams[c.chunk.Stream]
		part, rest, endsLine := bytes.Cut(c.chunk.Data, []byte("\n"))
		stream.offset += int64(len(c.chunk.Data) - len(rest))
		c.chunk.Data = rest
		stream.add(part)
		if endsLine {
			c.returned = stream.allowance
			return stream.takeEvent(), nil
		}
	}
}

func (c *CellRun) readChunk() error {
	chunk, err := c.output.Next()
	if err != nil {
		return err
	}
	c.chunk = chunk
	stream := &c.streams[chunk.Stream]
	if chunk.Offset != stream.offset {
		stream.offset = chunk.Offset
		stream.skipping = true
	}
	return nil
}

func (s *eventStream) add(part []byte) {
	if s.skipping {
		return
	}
	if len(s.line)+len(part) > maxCellLine || !s.allowance.Take(len(part)) {
		s.skipping = true
		return
	}
	s.line = append(s.line, part...)
}

func (s *eventStream) takeEvent() CellEvent {
	event := CellEvent{Type: "truncated"}
	if !s.skipping {
		event = parseCellEvent(s.line)
	}
	event.Position = s.offset
	s.line = nil
	s.skipping = false
	return event
}

// parseCellEvent trusts nothing, since the cell's own code can write the line.
func parseCellEvent(line []byte) CellEvent {
	const maxMediaTypes = 100
	var event CellEvent
	err := json.Unmarshal(bytes.ToValidUTF8(line, []byte("\uFFFD")), &event)
	switch {
	case err != nil:
	case event.Type == "stdout" || event.Type == "stderr":
		return CellEvent{Type: event.Type, Text: event.Text}
	case event.Type == "result" && event.Result != nil && len(event.Result.Data) > 0 && len(event.Result.Data) <= maxMediaTypes:
		return CellEvent{Type: event.Type, Result: event.Result}
	case event.Type == "error" && event.Error != nil:
		return CellEvent{Type: event.Type, Error: event.Error}
	}
	return CellEvent{Type: "truncated"}
}

// Process has the cell's context as its Command, and its Exit after the last event.
func (c *CellRun) Process() guest.Process { return c.output.Process }

// Close stops reading. The cell runs on.
func (c *CellRun) Close() {
	c.output.Close()
	for _, stream := range c.streams {
		stream.allowance.Release()
	}
}
