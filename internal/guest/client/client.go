// Package client is the host's way to a sandbox's agent.
//
// The agent is as hostile as the code beside it. Every answer is bounded and
// checked here, and none is ever used as a path or a command on the host.
package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"unicode/utf8"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
	"ramet/internal/project/fairshare"
	"ramet/internal/sys/errdefs"
)

// Client is one connection to an agent. It is safe for concurrent use.
type Client struct {
	*wire.Host
	gathered atomic.Int64
	// account is nil until the guest is a project's.
	account atomic.Pointer[fairshare.Account]
	// starting counts the commands that were sent, and have no process yet.
	starting atomic.Int64
}

// Connect takes over the host's ends of a channel, and greets the agent.
func Connect(ctx context.Context, fromGuest io.ReadCloser, toGuest io.WriteCloser, options wire.Options) (*Client, error) {
	options.Urgent = []wire.Tag{guest.MethodSignal, guest.MethodCancel, guest.MethodResize, guest.MethodProcesses}
	options.Connection, options.Standing = guest.MethodDial, guest.MethodEnds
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

// call is one request in progress.
type call struct {
	stream *wire.Stream
	close  func()
}

func (c *Client) open(ctx context.Context, method wire.Tag, request any) (*call, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	// JSON would turn such a name into another.
	if file, ok := request.(guest.FileRequest); ok && !utf8.ValidString(file.Path+"/"+file.Destination) {
		return nil, errdefs.Field("path", "is not UTF-8; reach such a file with a command or an archive")
	}
	payload, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	stream, err := c.Open(method, payload)
	if err != nil {
		return nil, err
	}
	return &call{stream: stream, close: stream.CloseWith(ctx)}, nil
}

// do makes a request that has no answer but success.
func (c *Client) do(ctx context.Context, method wire.Tag, request any) error {
	call, err := c.open(ctx, method, request)
	if err != nil {
		return err
	}
	defer call.close()
	return call.finish()
}

// next decodes the next value, or returns io.EOF after the last.
func (c *call) next(value any) error {
	message, err := c.stream.Receive()
	if err != nil {
		return vetted(err)
	}
	return decode(message, value)
}

// expect is next for a value that must come.
func (c *call) expect(value any) error {
	err := c.next(value)
	if errors.Is(err, io.EOF) {
		return nonsense("no answer")
	}
	return err
}

func (c *call) finish() error {
	_, err := c.stream.Receive()
	switch {
	case err == nil:
		return nonsense("an answer too many")
	case errors.Is(err, io.EOF):
		return nil
	}
	return vetted(err)
}

// send copies data to the guest. If the guest closes early, finish or expect says why.
func (c *call) send(data io.Reader) error {
	err := guest.SendData(c.stream, data)
	if _, refused := errors.AsType[*wire.PeerError](err); refused || errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func decode(message wire.Message, value any) error {
	if message.Tag != guest.TagValue || json.Unmarshal(message.Payload, value) != nil {
		return nonsense("an unreadable answer")
	}
	return nil
}

func nonsense(what string) error {
	return errdefs.New(errdefs.GuestFailed, "the sandbox's agent gave %s", what)
}

// guestCodes are the classes that an agent may claim. With any other it could
// make a caller believe that its key is bad, or that it should try again.
var guestCodes = []errdefs.Code{
	errdefs.Invalid, errdefs.PermissionDenied, errdefs.NotFound, errdefs.CommandNotFound, errdefs.Conflict,
	errdefs.TooLarge, errdefs.LimitReached, errdefs.NoSpace, errdefs.OutputDropped,
}

func vetted(err error) error {
	peer, ok := errors.AsType[*wire.PeerError](err)
	if !ok {
		return err
	}
	claimed := &errdefs.Error{Code: peer.Cause.Code, Message: fmt.Sprintf("%.2000s", peer.Cause.Message), Field: fmt.Sprintf("%.64s", peer.Cause.Field)}
	if !slices.Contains(guestCodes, claimed.Code) {
		claimed.Code = errdefs.GuestFailed
	}
	return claimed
}

// maxGathered bounds a list that the host holds in memory.
const maxGathered = 32 << 20

// gather passes each of a call's values to add.
func gather[Value any](c *call, add func(Value) error) error {
	const leastCost = 256 // so that tiny values count for the room that they take
	for size := 0; size <= maxGathered; {
		message, err := c.stream.Receive()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return vetted(err)
		}
		size += max(len(message.Payload), leastCost)
		var value Value
		if err := decode(message, &value); err != nil {
			return err
		}
		if err := add(value); err != nil {
			return err
		}
	}
	return errdefs.New(errdefs.TooLarge, "the list takes more than %d MiB; ask for less at a time", maxGathered>>20)
}
