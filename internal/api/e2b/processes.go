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
	"ramet/internal/sandbox/session"
	"ramet/internal/sys/errdefs"
)

func registerProcesses(h *Handler) {
	const service = "/process.Process/"
	keepalive := processEvent("keepalive", object{})
	h.Register(h.envd, streaming(h, service+"Start", keepalive, startProcess))
	h.Register(h.envd, streaming(h, service+"Connect", keepalive, connectToProcess))
	h.Register(h.envd, unary(h, service+"List", listProcesses))
	h.Register(h.envd, unary(h, service+"SendInput", sendInput))
	h.Register(h.envd, unary(h, service+"CloseStdin", closeStdin))
	h.Register(h.envd, unary(h, service+"Update", resizeTerminal))
	h.Register(h.envd, unary(h, service+"SendSignal", sendSignal))

	input := clientStreaming(h, service+"StreamInput", streamInput)
	input.MayStall = true
	h.Register(h.envd, input)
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

type startRequest struct {
	Process processConfig `json:"process"`
	withTerminal
	Tag   string `json:"tag"`
	Stdin *bool  `json:"stdin"`
}

// loginLine returns the line of a process that is only a login shell which runs that line.
func (p processConfig) loginLine() string {
	if p.Cmd == "/bin/bash" && len(p.Args) == 3 && p.Args[0] == "-l" && p.Args[1] == "-c" {
		return p.Args[2]
	}
	return ""
}

func startProcess(ctx context.Context, r rpc, in *startRequest, send func(object) error) error {
	p := in.Process
	command := guest.Command{
		Env:      withIdentity(r.Sandbox, p.Envs),
		Dir:      fromHome(p.Cwd),
		User:     r.user,
		Login:    true, // E2B gives every process USER and LOGNAME.
		Stdin:    !isFalse(in.Stdin),
		Terminal: in.terminal(),
		Tag:      in.Tag,
		Note:     p.note(),
	}
	if line := p.loginLine(); line != "" {
		command.Line = line
	} else {
		command.Argv = append([]string{p.Cmd}, p.Args...)
	}
	if deadline, has := ctx.Deadline(); has {
		command.TimeoutMS = min(max(time.Until(deadline), time.Millisecond), session.MaxTimeout).Milliseconds()
	}
	output, err := r.guest.Stream(ctx, session.Request{Command: command})
	if err != nil {
		return err
	}
	return sendOutput(output, send)
}

// connectToProcess also takes a process that has just ended, since a client may come too late for a short one.
func connectToProcess(ctx context.Context, r rpc, in *selected, send func(object) error) error {
	const endedFor = 30 * time.Second
	p, err := in.newest(ctx, r)
	if err != nil {
		return err
	}
	if p.Exit != nil && time.Since(p.Exit.EndedAt) >= endedFor {
		return in.errNotFound()
	}
	output, err := r.guest.Follow(ctx, guest.Attach{ID: p.ID, Follow: true, FromNow: true})
	if err != nil {
		return err
	}
	return sendOutput(output, send)
}

func processEvent(kind string, content object) object { return object{"event": object{kind: content}} }

// sendOutput streams a process's output until the process ends, and closes the output.
func sendOutput(output *session.Output, send func(object) error) error {
	defer output.Close()
	names := [2]string{guest.Stdout: "stdout", guest.Stderr: "stderr"}
	if output.Process.Terminal {
		names[guest.Stdout] = "pty"
	}
	output.WholeCharacters = !output.Process.Terminal
	if err := send(processEvent("start", object{"pid": output.Process.PID})); err != nil {
		return err
	}
	for {
		chunk, err := output.Next()
		if errors.Is(err, io.EOF) {
			return sendEnd(output.Process.Exit, send)
		}
		if err != nil {
			return err
		}
		if err := send(processEvent("data", object{names[chunk.Stream]: chunk.Data})); err != nil {
			return err
		}
	}
}

func sendEnd(exit *guest.Exit, send func(object) error) error {
	switch {
	case exit == nil:
		return session.ErrNoOutcome
	case exit.Outcome == guest.SandboxLost:
		return errGone
	case exit.Outcome == guest.ImageUnavailable:
		return exit.ImageError()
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

// selected is the part of a request that names a process.
type selected struct {
	Process struct {
		PID uint32 `json:"pid"`
		Tag string `json:"tag"`
	} `json:"process"`
}

func (s selected) errNotFound() error {
	return errdefs.New(errdefs.NotFound, "process %.100s not found", cmp.Or(s.Process.Tag, fmt.Sprint(s.Process.PID)))
}

// newest returns the newest process that matches, which may have ended.
func (s selected) newest(ctx context.Context, r rpc) (guest.Process, error) {
	selector := guest.Selector{PID: int(s.Process.PID), Tag: s.Process.Tag}
	if selector == (guest.Selector{}) {
		return guest.Process{}, errdefs.Field("process", "needs a pid or a tag")
	}
	found, err := r.guest.Select(ctx, selector)
	if err != nil {
		return guest.Process{}, err
	}
	if len(found) == 0 {
		return guest.Process{}, s.errNotFound()
	}
	return found[len(found)-1], nil
}

// runningID returns Ramet's id of the process, which must be running.
func (s selected) runningID(ctx context.Context, r rpc) (string, error) {
	p, err := s.newest(ctx, r)
	if err != nil {
		return "", err
	}
	if p.Exit != nil {
		return "", s.errNotFound()
	}
	return p.ID, nil
}

func listProcesses(ctx context.Context, r rpc, _ *struct{}) (object, error) {
	running, err := r.guest.Select(ctx, guest.Selector{Running: true})
	return object{"processes": api.Map(running, describeProcess)}, err
}

func describeProcess(p guest.Process) object {
	var config processConfig
	if json.Unmarshal([]byte(p.Note), &config) != nil {
		config = processConfig{Cmd: p.Command}
	}
	described := object{"pid": p.PID, "config": config}
	if p.Tag != "" {
		described["tag"] = p.Tag
	}
	return described
}

type resizeRequest struct {
	selected
	withTerminal
}

func resizeTerminal(ctx context.Context, r rpc, in *resizeRequest) (object, error) {
	id, err := in.runningID(ctx, r)
	if err != nil || in.PTY == nil {
		return nil, err
	}
	return nil, r.guest.Resize(ctx, guest.Resize{ID: id, Size: *in.terminal()})
}

type signalRequest struct {
	selected
	Signal string `json:"signal"`
}

func sendSignal(ctx context.Context, r rpc, in *signalRequest) (object, error) {
	id, err := in.runningID(ctx, r)
	if err != nil {
		return nil, err
	}
	return nil, r.guest.Signal(ctx, guest.Signal{ID: id, Name: strings.TrimPrefix(in.Signal, "SIGNAL_")})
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

type inputRequest struct {
	selected
	withInput
}

func sendInput(ctx context.Context, r rpc, in *inputRequest) (object, error) {
	id, err := in.runningID(ctx, r)
	if err != nil {
		return nil, err
	}
	return nil, in.feed(ctx, r, id)
}

func closeStdin(ctx context.Context, r rpc, in *selected) (object, error) {
	id, err := in.runningID(ctx, r)
	if err != nil {
		return nil, err
	}
	return nil, r.guest.Input(ctx, guest.Input{ID: id, Close: true}, bytes.NewReader(nil))
}

func streamInput(ctx context.Context, r rpc, stream *connect.ClientStream[message[inputEvent]]) error {
	var id string
	for stream.Receive() {
		var err error
		switch event := stream.Msg().value; {
		case event.Start != nil:
			id, err = event.Start.runningID(ctx, r)
		case event.Data != nil:
			err = event.Data.feed(ctx, r, id)
		}
		if err != nil {
			return err
		}
	}
	return stream.Err()
}
