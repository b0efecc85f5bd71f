package session

import (
	"context"
	"errors"
	"io"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

// ErrNoOutcome is for a process whose output has ended without an exit.
var ErrNoOutcome = errdefs.New(errdefs.GuestFailed, "the sandbox's agent gave no outcome")

// Request is a command as a caller gives it.
type Request struct {
	Command guest.Command
	// Stdin, if set, is the command's whole input.
	Stdin *string
	// With an IdempotencyKey, a repeated request finds the first one's command.
	IdempotencyKey string
}

// Spawn checks and starts a command, and returns without its output.
func (s *Session) Spawn(ctx context.Context, request Request) (guest.Process, error) {
	if request.Stdin != nil {
		return guest.Process{}, errdefs.Field("stdin", "a background command takes its input through its stdin route; set stdin_open")
	}
	if err := s.Prepare(&request.Command, request.IdempotencyKey, request.Stdin); err != nil {
		return guest.Process{}, err
	}
	return s.Start(ctx, request.Command)
}

// Stream checks and starts a command, and follows its output.
func (s *Session) Stream(ctx context.Context, request Request) (*Output, error) {
	if request.Stdin != nil {
		if request.Command.Stdin {
			return nil, errdefs.Field("stdin", "is the whole input, so it cannot go with stdin_open")
		}
		request.Command.Stdin = true
	}
	if err := s.Prepare(&request.Command, request.IdempotencyKey, request.Stdin); err != nil {
		return nil, err
	}
	return s.Run(ctx, request.Command, request.Stdin)
}

// Result is a command or a cell that has ended, with the beginning of what it has printed. It must be closed.
type Result struct {
	// Process always has its Exit.
	Process        guest.Process
	Stdout, Stderr *Gathered
	// Truncated says that something is missing.
	Truncated bool
}

func (s *Session) newResult() Result { return Result{Stdout: s.NewGathered(), Stderr: s.NewGathered()} }

// Succeeded reports whether the process has exited by itself, with the code 0.
func (r *Result) Succeeded() bool {
	return r.Process.Exit.Outcome == guest.Exited && r.Process.Exit.Code == 0
}

// Close frees the output.
func (r *Result) Close() {
	r.Stdout.Close()
	r.Stderr.Close()
}

// finish takes the process after its last output.
func (r *Result) finish(process guest.Process) error {
	if process.Exit == nil {
		return ErrNoOutcome
	}
	r.Process = process
	return nil
}

// Exec runs a command to its end.
func (s *Session) Exec(ctx context.Context, request Request) (*Result, error) {
	output, err := s.Stream(ctx, request)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	result := s.newResult()
	if err := result.gather(output); err != nil {
		result.Close()
		return nil, err
	}
	return &result, nil
}

func (r *Result) gather(output *Output) error {
	streams := [...]*Gathered{guest.Stdout: r.Stdout, guest.Stderr: r.Stderr}
	for {
		chunk, err := output.Next()
		if errors.Is(err, io.EOF) {
			return r.finish(output.Process)
		}
		if err != nil {
			return err
		}
		gathered := streams[chunk.Stream]
		if chunk.Offset != int64(gathered.Len()) { // A repeated request may find the beginning gone.
			r.Truncated = true
		}
		if !gathered.Add(chunk.Data) {
			r.Truncated = true
		}
	}
}
