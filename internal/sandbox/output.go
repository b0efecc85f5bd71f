package sandbox

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"ramet/internal/guest"
	"ramet/internal/guest/client"
	"ramet/internal/sys/errdefs"
)

// Output is a process's output, and its end even if the sandbox is lost first.
type Output struct {
	*client.Output
	// WholeCharacters holds back the beginning of a UTF-8 character until its end
	// arrives, for callers that decode each chunk by itself. No byte is changed.
	WholeCharacters bool

	guest    *Guest
	stop     func()
	heldBack [2]client.Chunk
	end      error
	// step is to be left at its end.
	step *Step
}

// follow starts a command or a cell, which with history on leaves a step at its end.
func (g *Guest) follow(ctx context.Context, step Step, start func(context.Context) (*client.Output, error)) (*Output, error) {
	g.keepChanges(always)
	ctx, cancel := context.WithCancel(ctx)
	g.pace(ctx)
	output, err := start(ctx)
	if err != nil {
		cancel()
		return nil, g.Explain(err)
	}
	o := &Output{Output: output, guest: g, stop: cancel}
	if g.history {
		o.step = &step
	}
	return o, nil
}

// Run starts a prepared command, gives it stdin unless that is nil, and follows its output.
func (g *Guest) Run(ctx context.Context, command guest.Command, stdin *string) (*Output, error) {
	step := Step{Kind: CommandStep, Command: cmp.Or(command.Line, strings.Join(command.Argv, " "))}
	output, err := g.follow(ctx, step, func(ctx context.Context) (*client.Output, error) { return g.Client.Run(ctx, command) })
	if err != nil || stdin == nil {
		return output, err
	}
	ctx, cancel := context.WithCancel(ctx)
	fed, stop := make(chan struct{}), output.stop
	output.stop = func() { stop(); cancel(); <-fed }
	go func() {
		defer close(fed)
		// A command need not read its input, and any other failure shows in the output too.
		_ = g.Feed(ctx, command.ID, *stdin)
	}()
	return output, nil
}

// Feed gives a process its whole input. Repeating it does no harm.
func (g *Guest) Feed(ctx context.Context, id, stdin string) error {
	return g.Client.Input(ctx, guest.Input{ID: id, Offset: new(int64), Close: true}, strings.NewReader(stdin))
}

// Follow reads the output of a process that was started earlier.
func (g *Guest) Follow(ctx context.Context, request guest.Attach) (*Output, error) {
	output, err := g.Attach(ctx, request)
	if err != nil {
		return nil, g.Explain(err)
	}
	return &Output{Output: output, guest: g, stop: func() {}}, nil
}

// Next returns the next chunk, or io.EOF after the last.
func (o *Output) Next() (client.Chunk, error) {
	for o.end == nil {
		chunk, err := o.Output.Next()
		if err != nil {
			o.finish(err)
		} else if chunk = o.rejoin(chunk); len(chunk.Data) > 0 {
			return chunk, nil
		}
	}
	for stream, rest := range o.heldBack {
		if len(rest.Data) > 0 {
			o.heldBack[stream].Data = nil
			return rest, nil
		}
	}
	return client.Chunk{}, o.end
}

func (o *Output) finish(err error) {
	o.end = o.guest.Explain(err)
	if errdefs.Is(o.end, errdefs.SandboxEnded) || errors.Is(o.end, errReplaced) {
		o.Process.Exit = &guest.Exit{Outcome: guest.SandboxLost, Code: -1, Detail: o.end.Error(), EndedAt: time.Now().UTC()}
		o.end = io.EOF
	}
	if errors.Is(err, io.EOF) {
		o.end = io.EOF
	}
	if o.step != nil && o.Process.Exit != nil && errors.Is(err, io.EOF) {
		o.guest.manager.leaveStep(o.guest.instance, o.step.endedAs(o.Process))
	}
}

func (o *Output) rejoin(chunk client.Chunk) client.Chunk {
	if !o.WholeCharacters {
		return chunk
	}
	held := &o.heldBack[chunk.Stream]
	if len(held.Data) > 0 {
		chunk.Offset, chunk.Data = held.Offset, append(held.Data, chunk.Data...)
	}
	whole := guest.WholeCharacters(chunk.Data)
	*held = client.Chunk{Stream: chunk.Stream, Offset: chunk.Offset + int64(whole), Data: append([]byte(nil), chunk.Data[whole:]...)}
	chunk.Data = chunk.Data[:whole]
	return chunk
}

// Close stops reading. The process runs on.
func (o *Output) Close() {
	o.Output.Close()
	o.stop()
}
