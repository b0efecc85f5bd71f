package client

import (
	"context"
	"encoding/binary"
	"errors"
	"io"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
)

// Output is the output of a process as it arrives. Closing it does not touch the process.
type Output struct {
	// Process gains its Exit once Next has returned io.EOF, if it has ended.
	Process guest.Process
	call    *call
	// next is the offset at which each stream must go on, or nil before its first chunk.
	next [2]*int64
}

// Chunk is a piece of one output.
type Chunk struct {
	Stream int // guest.Stdout or guest.Stderr
	Offset int64
	Data   []byte
}

// output makes a request that is answered with a process and its output. data may be nil.
func (c *Client) output(ctx context.Context, method wire.Tag, request any, data io.Reader) (*Output, error) {
	call, err := c.open(ctx, method, request)
	if err != nil {
		return nil, err
	}
	c.starting.add()
	defer c.starting.done()
	o := &Output{call: call}
	if err := o.begin(data); err != nil {
		call.close()
		return nil, err
	}
	return o, nil
}

func (o *Output) begin(data io.Reader) error {
	if data != nil {
		if err := o.call.send(data); err != nil {
			return err
		}
	}
	if err := o.call.expect(&o.Process); err != nil {
		return err
	}
	return o.call.client.acceptProcess(&o.Process)
}

// Next returns the next chunk, or io.EOF after the last.
func (o *Output) Next() (Chunk, error) {
	message, err := o.call.stream.Receive()
	if errors.Is(err, io.EOF) {
		return Chunk{}, badAnswer("no end of the output")
	}
	if err != nil {
		return Chunk{}, o.call.sanitize(err)
	}
	if message.Tag == guest.TagStdout || message.Tag == guest.TagStderr {
		return o.parseChunk(message)
	}
	var last guest.Process
	if err := decode(message, &last); err != nil {
		return Chunk{}, err
	}
	if err := o.call.client.acceptProcess(&last); err != nil {
		return Chunk{}, err
	}
	o.Process.Exit = last.Exit
	return Chunk{}, io.EOF
}

func (o *Output) parseChunk(message wire.Message) (Chunk, error) {
	if len(message.Payload) <= 8 {
		return Chunk{}, badAnswer("empty output")
	}
	chunk := Chunk{
		Stream: int(message.Tag - guest.TagStdout),
		Offset: int64(binary.LittleEndian.Uint64(message.Payload)),
		Data:   message.Payload[8:],
	}
	want := o.next[chunk.Stream]
	if chunk.Offset < 0 || chunk.Offset > 1<<53 || (want != nil && *want != chunk.Offset) {
		return Chunk{}, badAnswer("output out of order")
	}
	o.next[chunk.Stream] = new(chunk.Offset + int64(len(chunk.Data)))
	return chunk, nil
}

// Close stops reading.
func (o *Output) Close() { o.call.close() }
