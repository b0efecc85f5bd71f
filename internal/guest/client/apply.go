package client

import (
	"context"
	"encoding/binary"
	"slices"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
)

// Editor sends the edits of one Apply.
type Editor struct{ stream *wire.Stream }

// Add sends the next edit.
func (e Editor) Add(edit guest.Edit) error { return e.stream.SendJSON(guest.TagValue, edit) }

// WriteAt sends data of the last edit's file.
func (e Editor) WriteAt(data []byte, offset int64) (done int, err error) {
	for piece := range slices.Chunk(data, wire.Chunk-8) {
		payload := binary.LittleEndian.AppendUint64(nil, uint64(offset)+uint64(done))
		payload = append(payload, piece...)
		if err := e.stream.Send(guest.TagStdout, payload); err != nil {
			return done, err
		}
		done += len(piece)
	}
	return done, nil
}

// Apply makes all the edits that write sends, or none.
func (c *Client) Apply(ctx context.Context, write func(Editor) error) error {
	call, err := c.open(ctx, guest.MethodApply, struct{}{})
	if err != nil {
		return err
	}
	defer call.close()
	if err := write(Editor{stream: call.stream}); err != nil {
		return call.sanitize(err)
	}
	if err := call.stream.Send(guest.TagEnd, nil); err != nil {
		return call.sanitize(err)
	}
	return call.finish()
}
