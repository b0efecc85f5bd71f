package provider

import (
	"cmp"
	"context"
	_ "embed" // for ComputeSDK's
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

//go:embed computesdk.cjs
var computeSDKAdapter string

// adapter is a program that answers each line of JSON with one, in any order.
type adapter struct {
	program *exec.Cmd
	version string
	serial  atomic.Int64
	// waiting has a channel for each request, by its number.
	waiting sync.Map
	// ended is closed once the program has, and then why is set.
	ended chan struct{}
	why   error

	writing sync.Mutex
	input   io.WriteCloser
}

type request struct {
	Number  int64  `json:"number"`
	Op      string `json:"op"`
	ID      string `json:"id,omitempty"`
	Command string `json:"command,omitempty"`
	Count   int    `json:"count,omitempty"`
	Size
}

type reply struct {
	Number                      int64
	Version, ID, Stdout, Stderr string
	IDs                         []string
	ExitCode                    int `json:"exit_code"`
	Error, Unsupported          string
}

func startAdapter(ctx context.Context, argv ...string) (Provider, error) {
	a := &adapter{program: exec.Command(argv[0], argv[1:]...), ended: make(chan struct{})}
	a.program.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // It outlives an interrupt, to delete the sandboxes.
	a.program.Stderr = os.Stderr
	output, outputErr := a.program.StdoutPipe()
	input, inputErr := a.program.StdinPipe()
	if err := errors.Join(outputErr, inputErr, a.program.Start()); err != nil {
		return nil, err
	}
	a.input = input
	go func() {
		defer close(a.ended)
		for lines := json.NewDecoder(output); a.why == nil; {
			var r reply
			if a.why = lines.Decode(&r); a.why != nil {
				a.why = fmt.Errorf("the adapter has ended, or written what is not an answer: %w", a.why)
			} else if to, found := a.waiting.LoadAndDelete(r.Number); found {
				to.(chan reply) <- r
			}
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	hello, err := a.ask(ctx, request{Op: "hello"})
	if a.version = hello.Version; err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

func (a *adapter) ask(ctx context.Context, r request) (answer reply, _ error) {
	answered := make(chan reply, 1)
	r.Number = a.serial.Add(1)
	a.waiting.Store(r.Number, answered)
	defer a.waiting.Delete(r.Number)
	a.writing.Lock()
	_ = json.NewEncoder(a.input).Encode(r) // Its end follows.
	a.writing.Unlock()
	select {
	case answer = <-answered:
	case <-ctx.Done():
		return answer, context.Cause(ctx)
	case <-a.ended:
		if len(answered) == 0 {
			return answer, a.why
		}
		answer = <-answered
	}
	if answer.Unsupported != "" {
		return answer, unsupported(answer.Unsupported)
	} else if answer.Error != "" {
		return answer, fmt.Errorf("%.300s", answer.Error)
	}
	return answer, nil
}

func (a *adapter) Version() string { return a.version }

func (a *adapter) Close() {
	_ = a.input.Close()
	defer time.AfterFunc(5*time.Second, func() { _ = a.program.Process.Kill() }).Stop()
	_ = a.program.Wait() // It has given all its answers.
}

func (a *adapter) Create(ctx context.Context, size Size) (string, error) {
	answer, err := a.ask(ctx, request{Op: "create", Size: size})
	return answer.ID, err
}

func (a *adapter) Exec(ctx context.Context, id, line string) (string, error) {
	answer, err := a.ask(ctx, request{Op: "exec", ID: id, Command: line})
	return answer.Stdout, cmp.Or(err, exited(answer.ExitCode, answer.Stderr))
}

func (a *adapter) Fork(ctx context.Context, id string, count int) ([]string, error) {
	answer, err := a.ask(ctx, request{Op: "fork", ID: id, Count: count})
	return answer.IDs, err
}

func (a *adapter) do(ctx context.Context, op, id string) error {
	_, err := a.ask(ctx, request{Op: op, ID: id})
	return err
}

func (a *adapter) Pause(ctx context.Context, id string) error  { return a.do(ctx, "pause", id) }
func (a *adapter) Resume(ctx context.Context, id string) error { return a.do(ctx, "resume", id) }
func (a *adapter) Delete(ctx context.Context, id string) error { return a.do(ctx, "delete", id) }
