package ramet

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// outputReader reads a stream of output, and picks it up again when it breaks.
type outputReader struct {
	sandbox *Sandbox
	outputs [2]io.Writer
	follow  bool
	started func(*Process)

	process *Process
	// next is the offset that each output goes on from, or -1 for wherever it begins.
	next [2]int64
	// gap is set once output has been missed. Reading goes on, for the sake of the outcome.
	gap error
	// skipping asks for the oldest output that is kept, wherever that is.
	skipping bool
}

type outputEvent struct {
	Type    string   `json:"type"`
	Process *Process `json:"process"`
	Offset  int64    `json:"offset"`
	Data    []byte   `json:"data"`
	Exit    *Exit    `json:"exit"`
	Error   *Error   `json:"error"`
}

func (o *outputReader) resume() request {
	from := o.next
	if o.skipping {
		from = [2]int64{-1, -1}
	}
	return request{method: http.MethodGet, path: o.process.path() + "/output", query: url.Values{
		"raw": {"true"}, "follow": {strconv.FormatBool(o.follow)},
		"stdout_offset": {strconv.FormatInt(from[0], 10)}, "stderr_offset": {strconv.FormatInt(from[1], 10)},
	}}
}

// read returns a nil exit at the end of what a running process has written so far.
func (o *outputReader) read(ctx context.Context, r request) (*Exit, error) {
	client := o.sandbox.client
	for b, resumed := new(backoff), false; ; {
		var exit *Exit
		var attached bool
		response, err := client.once(ctx, r)
		if err == nil {
			b.opened = time.Now()
			before := o.next
			if exit, attached, err = o.consume(response.Body); err == nil {
				_ = discard(response) // All that matters has been read.
			}
			if _ = response.Body.Close(); o.next != before {
				*b = backoff{}
			}
		}
		switch {
		case err == nil:
			return exit, o.gap
		case attached && Is(err, OutputDropped): // It was too slow, and may find the rest kept.
		case resumed && Is(err, OutputDropped) && !o.skipping:
			o.gap, o.skipping = cmp.Or(o.gap, err), true
		case resumed && !attached && (Is(err, SandboxEnded) || Is(err, NotFound) && o.sandboxIsGone(ctx)):
			return &Exit{Outcome: SandboxLost, ExitCode: -1, Detail: err.Error()}, nil
		default:
			if err := client.wait(ctx, b, err); err != nil {
				return nil, err
			}
		}
		if resumed = resumed || attached; resumed {
			r = o.resume()
		}
	}
}

func (o *outputReader) sandboxIsGone(ctx context.Context) bool {
	_, err := o.sandbox.client.Get(ctx, o.sandbox.ID)
	return Is(err, NotFound)
}

func (o *outputReader) consume(body io.Reader) (exit *Exit, attached bool, err error) {
	for decoder := json.NewDecoder(body); ; {
		var event outputEvent
		if err := decoder.Decode(&event); err != nil {
			return nil, attached, connectionError(err)
		}
		switch {
		case event.Type == "process" && event.Process != nil:
			if attached, o.skipping = true, false; o.process == nil {
				o.process, event.Process.sandbox = event.Process, o.sandbox
				o.started(o.process)
			}
		case event.Type == "stdout":
			err = o.write(0, event)
		case event.Type == "stderr":
			err = o.write(1, event)
		case event.Type == "exit" || event.Type == "end":
			return event.Exit, attached, nil
		case event.Type == "error" && event.Error != nil:
			err = event.Error
		}
		if err != nil {
			return nil, attached, err
		}
	}
}

func (o *outputReader) write(stream int, event outputEvent) error {
	want := o.next[stream]
	if want >= 0 && want < event.Offset {
		o.gap = &Error{Code: OutputDropped, Message: fmt.Sprintf("bytes %d to %d of the %s are no longer kept", want, event.Offset, event.Type)}
	}
	o.next[stream] = max(want, event.Offset+int64(len(event.Data)))
	event.Data = event.Data[min(max(want-event.Offset, 0), int64(len(event.Data))):] // After a skip, one output may repeat.
	if o.outputs[stream] == nil {
		return nil
	}
	_, err := o.outputs[stream].Write(event.Data)
	return err
}
