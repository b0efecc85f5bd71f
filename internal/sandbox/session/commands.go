package session

import (
	"cmp"
	"context"
	"maps"
	"strings"
	"sync"

	"ramet/internal/guest"
	"ramet/internal/guest/client"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// MaxTimeout bounds a command's timeout.
const MaxTimeout = sandbox.MaxTTL

// An id in the guest begins with its kind.
const (
	commandPrefix = "p"
	cellPrefix    = "c"
	contextPrefix = "x"
)

// Prepare checks a command, and gives it its id and the sandbox's variables. With an idempotency key,
// starting the command a second time finds the first. also is anything else that tells one request from another.
func (s *Session) Prepare(command *guest.Command, idempotencyKey string, also any) error {
	if err := checkCommand(command); err != nil {
		return err
	}
	command.ID, command.Fingerprint = processID(commandPrefix, idempotencyKey, []any{command, also})
	if len(s.env) > 0 {
		own := command.Env
		command.Env = maps.Clone(s.env)
		maps.Copy(command.Env, own)
	}
	return nil
}

// processID returns a new id. With a key it returns the same id each time, and the request's fingerprint.
func processID(prefix, idempotencyKey string, request any) (id, fingerprint string) {
	if idempotencyKey == "" {
		return sandbox.NewProcessID(prefix), ""
	}
	return prefix + sandbox.Fingerprint(idempotencyKey)[:19], sandbox.Fingerprint(request)
}

func checkCommand(command *guest.Command) error {
	if (command.Line == "") == (len(command.Argv) == 0) {
		return errdefs.Field("command", "give either a shell line here, or a program and its arguments in argv")
	}
	if len(command.Argv) == 0 {
		command.Argv = nil // An empty list must have the same fingerprint as none.
	} else if command.Argv[0] == "" {
		return errdefs.Field("argv", "the program's name is empty")
	}
	if err := checkArguments("command", command.Line); err != nil {
		return err
	}
	if err := checkArguments("argv", command.Argv...); err != nil {
		return err
	}
	if err := checkArguments("cwd", command.Dir); err != nil {
		return err
	}
	if err := checkArguments("user", command.User); err != nil {
		return err
	}
	if err := sandbox.CheckRange("tag", len(command.Tag), 0, 200); err != nil {
		return err
	}
	if err := sandbox.CheckRange("timeout_ms", int(command.TimeoutMS), 0, int(MaxTimeout.Milliseconds())); err != nil {
		return err
	}
	return sandbox.CheckEnv(command.Env)
}

func checkArguments(field string, texts ...string) error {
	size := 0
	for _, text := range texts {
		if strings.ContainsRune(text, 0) {
			return errdefs.Field(field, "holds a NUL byte")
		}
		size += len(text)
	}
	if size > sandbox.MaxArgumentBytes {
		return errdefs.Field(field, "takes %d bytes, and the limit is %d; write a file and run that", size, sandbox.MaxArgumentBytes)
	}
	return nil
}

// Start starts a prepared command, and returns without its output.
func (s *Session) Start(ctx context.Context, command guest.Command) (guest.Process, error) {
	s.KeepChanges()
	return s.agent.Start(ctx, command)
}

// Run starts a prepared command, gives it stdin unless that is nil, and follows its output.
func (s *Session) Run(ctx context.Context, command guest.Command, stdin *string) (*Output, error) {
	step := sandbox.Step{Kind: sandbox.CommandStep, Command: cmp.Or(command.Line, strings.Join(command.Argv, " "))}
	output, err := s.startAndFollow(ctx, step, func(ctx context.Context) (*client.Output, error) {
		return s.agent.Run(ctx, command)
	})
	if err != nil || stdin == nil {
		return output, err
	}

	ctx, stopFeeding := context.WithCancel(ctx)
	var feeding sync.WaitGroup
	feeding.Go(func() {
		_ = s.Feed(ctx, command.ID, *stdin) // A command need not read its input, and any other failure shows in the output too.
	})
	stopFollowing := output.stop
	output.stop = func() {
		stopFollowing()
		stopFeeding()
		feeding.Wait()
	}
	return output, nil
}

// startAndFollow starts a command or a cell. With a history, its end leaves a step.
func (s *Session) startAndFollow(ctx context.Context, step sandbox.Step, start func(context.Context) (*client.Output, error)) (*Output, error) {
	s.KeepChanges()
	ctx, cancel := context.WithCancel(ctx)
	s.service.throttle.wait(ctx, s.instance.Machine())
	started, err := start(ctx)
	if err != nil {
		cancel()
		return nil, s.Explain(err)
	}
	output := &Output{Output: started, session: s, stop: cancel}
	if s.hasHistory {
		output.step = &step
	}
	return output, nil
}

// Follow reads the output of a process that was started earlier.
func (s *Session) Follow(ctx context.Context, request guest.Attach) (*Output, error) {
	attached, err := s.agent.Attach(ctx, request)
	if err != nil {
		return nil, s.Explain(err)
	}
	return &Output{Output: attached, session: s, stop: func() {}}, nil
}

// Feed gives a process its whole input. Repeating it does no harm.
func (s *Session) Feed(ctx context.Context, id, stdin string) error {
	return s.agent.Input(ctx, guest.Input{ID: id, Offset: new(int64), Close: true}, strings.NewReader(stdin))
}

// Cancel kills the command, or interrupts the cell, that has an idempotency key. One that has not begun never does.
func (s *Session) Cancel(ctx context.Context, idempotencyKey string) error {
	commandID, _ := processID(commandPrefix, idempotencyKey, nil)
	cellID, _ := processID(cellPrefix, idempotencyKey, nil)
	return s.agent.Cancel(ctx, guest.Cancel{Command: commandID, Cell: cellID})
}
