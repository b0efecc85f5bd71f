package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"
	"unicode/utf8"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
	"ramet/internal/sys/errdefs"
)

// call is one request in progress.
type call struct {
	client *Client
	began  time.Time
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
	return &call{client: c, began: time.Now(), stream: stream, close: stream.CloseWith(ctx)}, nil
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

// ask makes a request whose answer is yes or no.
func (c *Client) ask(ctx context.Context, method wire.Tag, request any) (bool, error) {
	call, err := c.open(ctx, method, request)
	if err != nil {
		return false, err
	}
	defer call.close()
	var answer bool
	err = call.expect(&answer)
	return answer, err
}

// next decodes the next value, or returns io.EOF after the last.
func (c *call) next(value any) error {
	message, err := c.stream.Receive()
	if err != nil {
		return c.sanitize(err)
	}
	return decode(message, value)
}

// expect is next for a value that must come.
func (c *call) expect(value any) error {
	err := c.next(value)
	if errors.Is(err, io.EOF) {
		return badAnswer("no answer")
	}
	return err
}

func (c *call) finish() error {
	_, err := c.stream.Receive()
	switch {
	case err == nil:
		return badAnswer("an answer too many")
	case errors.Is(err, io.EOF):
		return nil
	}
	return c.sanitize(err)
}

// send copies data to the guest. If the guest closes early, finish or expect says why.
func (c *call) send(data io.Reader) error {
	err := guest.SendData(c.stream, data)
	_, refused := errors.AsType[*wire.PeerError](err)
	if refused || errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func decode(message wire.Message, value any) error {
	if message.Tag != guest.TagValue || json.Unmarshal(message.Payload, value) != nil {
		return badAnswer("an unreadable answer")
	}
	return nil
}

func badAnswer(what string) error {
	return errdefs.New(errdefs.GuestFailed, "the sandbox's agent gave %s", what)
}

// guestCodes are the classes that an agent may claim. With any other it could
// make a caller believe that its key is bad, or that it should try again.
var guestCodes = []errdefs.Code{
	errdefs.Invalid, errdefs.PermissionDenied, errdefs.NotFound, errdefs.CommandNotFound, errdefs.Conflict,
	errdefs.TooLarge, errdefs.LimitReached, errdefs.NoSpace, errdefs.OutputDropped,
}

// sanitize also adds the cause to the agent's report of a failed read of the image.
func (c *call) sanitize(err error) error {
	if peer, ok := errors.AsType[*wire.PeerError](err); ok && peer.Cause.Code == errdefs.ImageUnavailable {
		return c.client.imageError(c.began)
	}
	return sanitize(err)
}

// sanitize bounds an error that comes from the agent, and passes any other on.
func sanitize(err error) error {
	peer, ok := errors.AsType[*wire.PeerError](err)
	if !ok {
		return err
	}
	claimed := &errdefs.Error{
		Code:    peer.Cause.Code,
		Message: fmt.Sprintf("%.2000s", peer.Cause.Message),
		Field:   fmt.Sprintf("%.64s", peer.Cause.Field),
	}
	if !slices.Contains(guestCodes, claimed.Code) {
		claimed.Code = errdefs.GuestFailed
	}
	return claimed
}

// maxListBytes bounds a list that the host holds in memory.
const maxListBytes = 32 << 20

// gather passes each of a call's values to add.
func gather[Value any](c *call, add func(Value) error) error {
	// A tiny value takes more memory once it is decoded.
	const minCost = 256
	for size := 0; size <= maxListBytes; {
		message, err := c.stream.Receive()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return c.sanitize(err)
		}
		size += max(len(message.Payload), minCost)
		var value Value
		if err := decode(message, &value); err != nil {
			return err
		}
		if err := add(value); err != nil {
			return err
		}
	}
	return errdefs.New(errdefs.TooLarge, "the list takes more than %d MiB; ask for less at a time", maxListBytes>>20)
}
