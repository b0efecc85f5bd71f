package client

import (
	"context"
	"io"
	"slices"
	"time"

	"ramet/internal/guest"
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
	c.starting.wait(time.Second)
}

// acceptProcess checks what the agent says of a process, and completes its outcome.
func (c *Client) acceptProcess(p *guest.Process) error {
	outcomes := []guest.Outcome{guest.Exited, guest.Signaled, guest.TimedOut, guest.OutOfMemory}
	if p.Exit != nil && (!slices.Contains(outcomes, p.Exit.Outcome) || p.Exit.Code < 0 || p.Exit.Code > 255) {
		return badAnswer("an impossible outcome")
	}
	c.blameImage(p)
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
		return c.acceptProcess(&p) // This changes the Exit that the list shares.
	})
	if err == nil && selector.ID != "" && len(all) != 1 {
		err = badAnswer("no single answer")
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
		if err := call.next(&end); err != nil {
			return err
		}
		if err := c.acceptProcess(&end.Process); err != nil {
			return err
		}
		if end.Exit != nil {
			tell(end)
		}
	}
}
