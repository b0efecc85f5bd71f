package e2b

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"ramet/internal/api"
	"ramet/internal/guest"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

const streamInput = "/process.Process/StreamInput"

func (h *Handler) routeProcesses() {
	keepalive := processEvent("keepalive", object{})
	streaming(h, "/process.Process/Start", keepalive, startProcess)
	streaming(h, "/process.Process/Connect", keepalive, func(ctx context.Context, r rpc, in *selected, send func(object) error) error {
		p, err := in.find(ctx, r, false)
		if err != nil {
			return err
		}
		output, err := r.guest.Follow(ctx, guest.Attach{ID: p.ID, Follow: true, FromNow: true})
		if err != nil {
			return err
		}
		return sendOutput(output, send)
	})
	unary(h, "/process.Process/List", listProcesses)
	unary(h, "/process.Process/SendInput", func(ctx context.Context, r rpc, in *struct {
		selected
		withInput
	}) (object, error) {
		return in.act(ctx, r, func(id string) error { return in.feed(ctx, r, id) })
	})
	unary(h, "/process.Process/CloseStdin", func(ctx context.Context, r rpc, in *selected) (object, error) {
		return in.act(ctx, r, func(id string) error {
			return r.guest.Input(ctx, guest.Input{ID: id, Close: true}, bytes.NewReader(nil))
		})
	})
	unary(h, "/process.Process/Update", func(ctx context.Context, r rpc, in *struct {
		selected
		withTerminal
	}) (object, error) {
		return in.act(ctx, r, func(id string) error {
			if in.PTY == nil {
				return nil
			}
			return r.guest.Resize(ctx, guest.Resize{ID: id, Size: *in.terminal()})
		})
	})
	unary(h, "/process.Process/SendSignal", func(ctx context.Context, r rpc, in *struct {
		selected
		Signal string `json:"signal"`
	}) (object, error) {
		return in.act(ctx, r, func(id string) error {
			return r.guest.Signal(ctx, guest.Signal{ID: id, Name: strings.TrimPrefix(in.Signal, "SIGNAL_")})
		})
	})
	h.mount(streamInput, connect.NewClientStreamHandlerSimple(streamInput, func(ctx context.Context, stream *connect.ClientStream[inputEvent]) (*object, error) {
		r := ctx.Value(rpcKey{}).(rpc)
		return &object{}, h.finish(ctx, r, feedStream(ctx, r, stream))
	}, rpcOptions...))
}

type processConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args,omitempty"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

// note is what a list later says of the process.
func (p processConfig) note() string {
	const most = 16 << 10
	encoded, _ := json.Marshal(p) // Strings always encode.
	if len(encoded) > most {
		return ""
	}
	return string(encoded)
}

type withTerminal struct {
	PTY *struct {
		Size struct {
			Cols uint16 `json:"cols"`
			Rows uint16 `json:"rows"`
		} `json:"size"`
	} `json:"pty"`
}

func (w withTerminal) terminal() *guest.TerminalSize {
	if w.PTY == nil {
		return nil
	}
	return &guest.TerminalSize{Columns: w.PTY.Size.Cols, Rows: w.PTY.Size.Rows}
}

func startProcess(ctx context.Context, r rpc, in *struct {
	Process processConfig `json:"process"`
	withTerminal
	Tag   string `json:"tag"`
	Stdin *bool  `json:"stdin"`
}, send func(object) error) error {
	p := in.Process
	command := guest.Command{
		Argv: append([]string{p.Cmd}, p.Args...), Env: withIdentity(r.Sandbox, p.Envs), Dir: fromHome(p.Cwd), User: r.user,
		Stdin: !isFalse(in.Stdin), Terminal: in.terminal(), Tag: in.Tag, Note: p.note(),
	}
	if p.Cmd == "/bin/bash" && len(p.Args) == 3 && p.Args[0] == "-l" && p.Args[1] == "-c" && p.Args[2] != "" {
		command.Argv, command.Line, command.Login = nil, p.Args[2], true
	}
	if deadline, has := ctx.Deadline(); has {
		command.TimeoutMS = min(max(time.Until(deadline), time.Millisecond), sandbox.MaxTimeout).Milliseconds()
	}
	if err := r.guest.Prepare(&command, "", nil); err != nil {
		return err
	}
	output, err := r.guest.Run(ctx, command, nil)
	if err != nil {
		return err
	}
	return sendOutput(output, send)
}

func processEvent(kind string, content object) object { return object{"event": object{kind: content}} }

func sendOutput(output *sandbox.Output, send func(object) error) error {
	defer output.Close()
	names := [2]string{guest.Stdout: "stdout", guest.Stderr: "stderr"}
	if output.WholeCharacters = !output.Process.Terminal; output.Process.Terminal {
		names[guest.Stdout] = "pty"
	}
	for err := send(processEvent("start", object{"pid": output.Process.PID})); ; {
		if err != nil {
			return err
		}
		chunk, ended := output.Next()
		if errors.Is(ended, io.EOF) {
			return sendEnd(output.Process.Exit, send)
		} else if err = ended; err == nil {
			err = send(processEvent("data", object{names[chunk.Stream]: chunk.Data}))
		}
	}
}

func sendEnd(exit *guest.Exit, send func(object) error) error {
	switch {
	case exit == nil:
		return errdefs.New(errdefs.GuestFailed, "the sandbox's agent gave no outcome")
	case exit.Outcome == guest.SandboxLost:
		return errGone
	case exit.Outcome == guest.TimedOut:
		return connect.NewError(connect.CodeDeadlineExceeded, errors.New(exit.Detail))
	}
	end := object{"exitCode": exit.Code, "exited": true, "status": fmt.Sprint("exit status ", exit.Code)}
	if exit.Signal != "" {
		end = object{"exitCode": -1, "status": "signal: " + unix.SignalNum(exit.Signal).String()}
	}
	if exit.Code != 0 {
		end["error"] = strings.TrimSuffix(fmt.Sprint(end["status"], ": ", exit.Detail), ": ")
	}
	return send(processEvent("end", end))
}

type selected struct {
	Process struct {
		PID uint32 `json:"pid"`
		Tag string `json:"tag"`
	} `json:"process"`
}

// find returns the newest that matches. Unless it must be running, it may have just ended.
func (s selected) find(ctx context.Context, r rpc, running bool) (guest.Process, error) {
	const endedFor = 30 * time.Second
	selector := guest.Selector{PID: int(s.Process.PID), Tag: s.Process.Tag}
	if selector == (guest.Selector{}) {
		return guest.Process{}, errdefs.Field("process", "needs a pid or a tag")
	}
	found, err := r.guest.Select(ctx, selector)
	if len(found) > 0 {
		if last := found[len(found)-1]; last.Exit == nil || (!running && time.Since(last.Exit.EndedAt) < endedFor) {
			return last, err
		}
	}
	return guest.Process{}, cmp.Or[error](err, errdefs.New(errdefs.NotFound, "process %.100s not found", cmp.Or(s.Process.Tag, fmt.Sprint(s.Process.PID))))
}

func (s selected) act(ctx context.Context, r rpc, on func(id string) error) (object, error) {
	p, err := s.find(ctx, r, true)
	if err != nil {
		return nil, err
	}
	return nil, on(p.ID)
}

func listProcesses(ctx context.Context, r rpc, _ *struct{}) (object, error) {
	running, err := r.guest.Select(ctx, guest.Selector{Running: true})
	return object{"processes": api.Map(running, func(p guest.Process) object {
		var config processConfig
		if json.Unmarshal([]byte(p.Note), &config) != nil {
			config = processConfig{Cmd: p.Command}
		}
		described := object{"pid": p.PID, "config": config}
		if p.Tag != "" {
			described["tag"] = p.Tag
		}
		return described
	})}, err
}

type withInput struct {
	Input struct {
		Stdin []byte `json:"stdin"`
		PTY   []byte `json:"pty"`
	} `json:"input"`
}

func (w withInput) feed(ctx context.Context, r rpc, id string) error {
	return r.guest.Input(ctx, guest.Input{ID: id}, bytes.NewReader(append(w.Input.Stdin, w.Input.PTY...)))
}

type inputEvent struct {
	Start     *selected  `json:"start"`
	Data      *withInput `json:"data"`
	Keepalive *struct{}  `json:"keepalive"`
}

func feedStream(ctx context.Context, r rpc, stream *connect.ClientStream[inputEvent]) (err error) {
	var p guest.Process
	for err == nil && stream.Receive() {
		if event := stream.Msg(); event.Start != nil {
			p, err = event.Start.find(ctx, r, true)
		} else if event.Data != nil {
			err = event.Data.feed(ctx, r, p.ID)
		}
	}
	return cmp.Or(err, stream.Err())
}
