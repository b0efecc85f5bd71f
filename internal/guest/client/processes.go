package client

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"time"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
)

// Start starts a command, and returns without its output.
func (c *Client) Start(ctx context.Context, command guest.Command) (guest.Process, error) {
	command.Attach = false
	output, err := c.output(ctx, guest.MethodStart, command, nil)
	if err != nil {
		return guest.Process{}, err
	}
	output.Close()
	return output.Process, nil
}

// Run starts a command, and follows its output from the first byte.
func (c *Client) Run(ctx context.Context, command guest.Command) (*Output, error) {
	command.Attach = true
	return c.output(ctx, guest.MethodStart, command, nil)
}

// Attach reads the output of a process that was started earlier.
func (c *Client) Attach(ctx context.Context, request guest.Attach) (*Output, error) {
	return c.output(ctx, guest.MethodAttach, request, nil)
}

// AwaitStarts gives the commands that were sent a moment to become processes.
// In a copy of the sandbox, only those are held until it has its identity.
func (c *Client) AwaitStarts() {
	for deadline := time.Now().Add(time.Second); c.starting.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

// Output is the output of a process as it arrives. Closing it does not touch the process.
type Output struct {
	// Process gains its Exit once Next has returned io.EOF, if it has ended.
	Process guest.Process
	call    *call
	next    [2]*int64
}

// Chunk is a piece of one output.
type Chunk struct {
	Stream int // guest.Stdout or guest.Stderr
	Offset int64
	Data   []byte
}

func (c *Client) output(ctx context.Context, method wire.Tag, request any, data io.Reader) (*Output, error) {
	call, err := c.open(ctx, method, request)
	if err != nil {
		return nil, err
	}
	c.starting.Add(1)
	defer c.starting.Add(-1)
	o := &Output{call: call}
	if data != nil {
		err = call.send(data)
	}
	if err == nil {
		err = call.expect(&o.Process)
	}
	if err == nil {
		err = checkProcess(&o.Process)
	}
	if err != nil {
		call.close()
		return nil, err
	}
	return o, nil
}

// Next returns the next chunk, or io.EOF after the last.
func (o *Output) Next() (Chunk, error) {
	message, err := o.call.stream.Receive()
	switch {
	case errors.Is(err, io.EOF):
		return Chunk{}, nonsense("no end of the output")
	case err != nil:
		return Chunk{}, vetted(err)
	case message.Tag != guest.TagStdout && message.Tag != guest.TagStderr:
		var last guest.Process
		if err := decode(message, &last); err != nil {
			return Chunk{}, err
		}
		if err := checkProcess(&last); err != nil {
			return Chunk{}, err
		}
		o.Process.Exit = last.Exit
		return Chunk{}, io.EOF
	case len(message.Payload) <= 8:
		return Chunk{}, nonsense("empty output")
	}
	chunk := Chunk{Stream: int(message.Tag - guest.TagStdout), Offset: int64(binary.LittleEndian.Uint64(message.Payload)), Data: message.Payload[8:]}
	if want := o.next[chunk.Stream]; chunk.Offset < 0 || chunk.Offset > 1<<53 || (want != nil && *want != chunk.Offset) {
		return Chunk{}, nonsense("output out of order")
	}
	o.next[chunk.Stream] = new(chunk.Offset + int64(len(chunk.Data)))
	return chunk, nil
}

// Close stops reading.
func (o *Output) Close() { o.call.close() }

func checkProcess(p *guest.Process) error {
	outcomes := []guest.Outcome{guest.Exited, guest.Signaled, guest.TimedOut, guest.OutOfMemory}
	if p.Exit != nil && (!slices.Contains(outcomes, p.Exit.Outcome) || p.Exit.Code < 0 || p.Exit.Code > 255) {
		return nonsense("an impossible outcome")
	}
	return nil
}

// Processes returns the running and recently ended commands, or only the one with an id.
func (c *Client) Processes(ctx context.Context, id string) ([]guest.Process, error) {
	return c.Select(ctx, guest.Selector{ID: id})
}

// Select returns the commands that match, oldest first.
func (c *Client) Select(ctx context.Context, selector guest.Selector) ([]guest.Process, error) {
	call, err := c.open(ctx, guest.MethodProcesses, selector)
	if err != nil {
		return nil, err
	}
	defer call.close()
	var all []guest.Process
	err = gather(call, func(p guest.Process) error {
		all = append(all, p)
		return checkProcess(&p)
	})
	if err == nil && selector.ID != "" && len(all) != 1 {
		err = nonsense("no single answer")
	}
	return all, err
}

// Signal signals a process.
func (c *Client) Signal(ctx context.Context, request guest.Signal) error {
	return c.do(ctx, guest.MethodSignal, request)
}

// Cancel stops a command or a cell, even one that has not come yet.
func (c *Client) Cancel(ctx context.Context, request guest.Cancel) error {
	return c.do(ctx, guest.MethodCancel, request)
}

// Resize changes the size of a process's terminal.
func (c *Client) Resize(ctx context.Context, request guest.Resize) error {
	return c.do(ctx, guest.MethodResize, request)
}

// Input copies data to a process's standard input.
func (c *Client) Input(ctx context.Context, request guest.Input, data io.Reader) error {
	call, err := c.open(ctx, guest.MethodInput, request)
	if err != nil {
		return err
	}
	defer call.close()
	if err := call.send(data); err != nil {
		return err
	}
	return call.finish()
}

// Ends calls tell for each command or cell that ends unseen, until the channel closes.
func (c *Client) Ends(ctx context.Context, tell func(guest.End)) error {
	call, err := c.open(ctx, guest.MethodEnds, struct{}{})
	if err != nil {
		return err
	}
	defer call.close()
	for {
		var end guest.End
		if err := cmp.Or(call.next(&end), checkProcess(&end.Process)); err != nil {
			return err
		}
		if end.Exit != nil {
			tell(end)
		}
	}
}
