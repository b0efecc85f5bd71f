package ramet

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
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
	return request{method: http.MethodGet, path: o.process.path() + "/output", query: url.Values{
		"raw": {"true"}, "follow": {strconv.FormatBool(o.follow)},
		"stdout_offset": {strconv.FormatInt(o.next[0], 10)}, "stderr_offset": {strconv.FormatInt(o.next[1], 10)},
	}}
}

// read returns a nil exit at the end of what a running process has written so far.
func (o *outputReader) read(ctx context.Context, r request) (*Exit, error) {
	client := o.sandbox.client
	for resumed := false; ; resumed = true {
		var exit *Exit
		var streamErr error
		// Only a try that gets nowhere counts against the time to retry.
		err := client.retrying(ctx, r, func() error {
			response, err := client.once(ctx, r)
			if err != nil {
				return err
			}
			var attached bool
			exit, attached, streamErr = o.consume(response.Body)
			if streamErr == nil {
				_ = discard(response) // All that matters has been read.
			}
			_ = response.Body.Close()
			if attached {
				return nil
			}
			return streamErr
		})
		switch {
		case resumed && (Is(err, SandboxEnded) || Is(err, NotFound) && o.sandboxIsGone(ctx)):
			return &Exit{Outcome: SandboxLost, ExitCode: -1, Detail: err.Error()}, nil
		case err != nil:
			return nil, err
		case ctx.Err() != nil || !client.mayComeBack(streamErr):
			return exit, streamErr
		}
		r = o.resume()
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
			if attached = true; o.process == nil {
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
	if want := o.next[stream]; want >= 0 && want != event.Offset {
		return &Error{Code: OutputDropped, Message: fmt.Sprintf("bytes %d to %d of the %s are no longer kept", want, event.Offset, event.Type)}
	}
	o.next[stream] = event.Offset + int64(len(event.Data))
	if o.outputs[stream] == nil {
		return nil
	}
	_, err := o.outputs[stream].Write(event.Data)
	return err
}
