// Package client is the host's way to a sandbox's agent.
//
// The agent is as hostile as the code beside it. Every answer is bounded and
// checked here, and none is ever used as a path or a command on the host.
package client

import (
	"context"
	"io"
	"sync/atomic"
	"time"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
	"ramet/internal/project/fairshare"
)

// Client is one connection to an agent. It is safe for concurrent use.
type Client struct {
	*wire.Host
	gathered atomic.Int64
	// account is nil until the guest is a project's.
	account  atomic.Pointer[fairshare.Account]
	starting pendingStarts
	// explainImage may be nil.
	explainImage ImageErrorFunc
}

// Connect takes over the host's ends of a channel, and exchanges hellos with the agent.
func Connect(ctx context.Context, fromGuest io.ReadCloser, toGuest io.WriteCloser, options wire.Options) (*Client, error) {
	options.Urgent = []wire.Tag{guest.MethodSignal, guest.MethodCancel, guest.MethodResize, guest.MethodProcesses}
	options.Connection = guest.MethodDial
	options.Standing = guest.MethodEnds
	host, err := wire.Connect(ctx, fromGuest, toGuest, options)
	if err != nil {
		return nil, err
	}
	return &Client{Host: host}, nil
}

// Prepare sets up a newly booted guest, to be snapshotted.
func (c *Client) Prepare(ctx context.Context, setup guest.Setup) error {
	return c.do(ctx, guest.MethodPrepare, setup)
}

// Identify gives a restored guest its own identity.
func (c *Client) Identify(ctx context.Context, identity guest.Identity) error {
	return c.do(ctx, guest.MethodIdentify, identity)
}

// LimitProcesses replaces the limit of a guest that has run no command yet.
func (c *Client) LimitProcesses(ctx context.Context, most int) error {
	return c.do(ctx, guest.MethodLimitProcesses, most)
}

// HasPrograms reports whether any process is running that the agent did not start for itself.
func (c *Client) HasPrograms(ctx context.Context) (bool, error) {
	return c.ask(ctx, guest.MethodHasPrograms, struct{}{})
}

// ActiveSince reports whether a program other than an idle interpreter runs, or the guest has changed since a moment without a command.
func (c *Client) ActiveSince(ctx context.Context, moment time.Time) (bool, error) {
	return c.ask(ctx, guest.MethodActive, moment)
}

// DropSetuid has set-id bits and file capabilities count for nothing from now on.
func (c *Client) DropSetuid(ctx context.Context) error {
	return c.do(ctx, guest.MethodDropSetuid, struct{}{})
}
