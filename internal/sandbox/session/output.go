package session

import (
	"bytes"
	"errors"
	"io"
	"time"

	"ramet/internal/guest"
	"ramet/internal/guest/client"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// Output is a process's output, and its end even if the sandbox is lost first.
type Output struct {
	*client.Output
	// WholeCharacters holds back the beginning of a UTF-8 character until its end
	// arrives, for callers that decode each chunk by itself. No byte is changed.
	WholeCharacters bool

	session *Session
	stop    func()
	// heldBack has the beginning of a character for each stream.
	heldBack [2]client.Chunk
	end      error
	// step, if set, is recorded when the process ends.
	step *sandbox.Step
}

// Next returns the next chunk, or io.EOF after the last.
func (o *Output) Next() (client.Chunk, error) {
	for o.end == nil {
		chunk, err := o.Output.Next()
		if err != nil {
			o.end = o.finish(err)
			break
		}
		chunk = o.rejoin(chunk)
		if len(chunk.Data) > 0 {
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

// finish returns the error that ends the output. If the sandbox is gone, that is io.EOF, and the process's exit says why.
func (o *Output) finish(err error) error {
	explained := o.session.Explain(err)
	if errdefs.Is(explained, errdefs.SandboxEnded) || errors.Is(explained, sandbox.ErrReplaced) {
		o.Process.Exit = &guest.Exit{Outcome: guest.SandboxLost, Code: -1, Detail: explained.Error(), EndedAt: time.Now().UTC()}
		return io.EOF
	}
	if !errors.Is(err, io.EOF) {
		return explained
	}
	if o.step != nil && o.Process.Exit != nil {
		o.session.RecordStep(o.step.EndedAs(o.Process))
	}
	return io.EOF
}

func (o *Output) rejoin(chunk client.Chunk) client.Chunk {
	if !o.WholeCharacters {
		return chunk
	}
	held := &o.heldBack[chunk.Stream]
	if len(held.Data) > 0 {
		chunk.Offset = held.Offset
		chunk.Data = append(held.Data, chunk.Data...)
	}
	whole := guest.WholeCharacters(chunk.Data)
	*held = client.Chunk{Stream: chunk.Stream, Offset: chunk.Offset + int64(whole), Data: bytes.Clone(chunk.Data[whole:])}
	chunk.Data = chunk.Data[:whole]
	return chunk
}

// Close stops reading. The process runs on.
func (o *Output) Close() {
	o.Output.Close()
	o.stop()
}
