package provider

import (
	"context"
	_ "embed" // for the adapter to ComputeSDK
	"encoding/json"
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

// adapter talks to a program that answers each line of JSON with another, in any order.
type adapter struct {
	program *exec.Cmd
	version string
	serial  atomic.Int64
	// waiting has a channel for each request, by the request's number.
	waiting sync.Map
	// ended is closed when no more replies can come. endedWhy is set before that.
	ended    chan struct{}
	endedWhy error

	// writing guards input.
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

func adapterOpener(argv ...string) Opener {
	return func(ctx context.Context) (Provider, error) { return startAdapter(ctx, argv) }
}

func startAdapter(ctx context.Context, argv []string) (Provider, error) {
	program := exec.Command(argv[0], argv[1:]...)
	// In a group of its own the program outlives an interrupt, and so can delete the sandboxes.
	program.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	program.Stderr = os.Stderr
	output, err := program.StdoutPipe()
	if err != nil {
		return nil, err
	}
	input, err := program.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := program.Start(); err != nil {
		return nil, err
	}
	a := &adapter{program: program, input: input, ended: make(chan struct{})}
	go a.readReplies(output)

	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	hello, err := a.call(ctx, request{Op: "hello"})
	if err != nil {
		a.Close()
		return nil, err
	}
	a.version = hello.Version
	return a, nil
}

func (a *adapter) readReplies(output io.Reader) {
	defer close(a.ended)
	decoder := json.NewDecoder(output)
	for {
		var r reply
		if err := decoder.Decode(&r); err != nil {
			a.endedWhy = fmt.Errorf("the adapter has ended, or written what is not an answer: %w", err)
			return
		}
		if waiter, found := a.waiting.LoadAndDelete(r.Number); found {
			waiter.(chan reply) <- r
		}
	}
}

func (a *adapter) call(ctx context.Context, r request) (reply, error) {
	replied := make(chan reply, 1)
	r.Number = a.serial.Add(1)
	a.waiting.Store(r.Number, replied)
	defer a.waiting.Delete(r.Number)
	a.writing.Lock()
	_ = json.NewEncoder(a.input).Encode(r) // If this fails, the program has ended, which is seen below.
	a.writing.Unlock()

	var response reply
	select {
	case response = <-replied:
	case <-ctx.Done():
		return reply{}, context.Cause(ctx)
	case <-a.ended:
		// The reply may have come just before the end.
		if len(replied) == 0 {
			return reply{}, a.endedWhy
		}
		response = <-replied
	}
	if response.Unsupported != "" {
		return response, unsupported(response.Unsupported)
	}
	if response.Error != "" {
		return response, fmt.Errorf("%.300s", response.Error)
	}
	return response, nil
}

func (a *adapter) Version() string { return a.version }

func (a *adapter) Close() {
	_ = a.input.Close()
	kill := time.AfterFunc(5*time.Second, func() { _ = a.program.Process.Kill() })
	defer kill.Stop()
	_ = a.program.Wait() // The program has given all of its replies.
}

func (a *adapter) Create(ctx context.Context, size Size) (string, error) {
	response, err := a.call(ctx, request{Op: "create", Size: size})
	return response.ID, err
}

func (a *adapter) Exec(ctx context.Context, id, line string) (string, error) {
	response, err := a.call(ctx, request{Op: "exec", ID: id, Command: line})
	if err != nil {
		return response.Stdout, err
	}
	return response.Stdout, exited(response.ExitCode, response.Stderr)
}

func (a *adapter) Fork(ctx context.Context, id string, count int) ([]string, error) {
	response, err := a.call(ctx, request{Op: "fork", ID: id, Count: count})
	return response.IDs, err
}

func (a *adapter) do(ctx context.Context, op, id string) error {
	_, err := a.call(ctx, request{Op: op, ID: id})
	return err
}

func (a *adapter) Pause(ctx context.Context, id string) error { return a.do(ctx, "pause", id) }

func (a *adapter) Resume(ctx context.Context, id string) error { return a.do(ctx, "resume", id) }

func (a *adapter) Delete(ctx context.Context, id string) error { return a.do(ctx, "delete", id) }
