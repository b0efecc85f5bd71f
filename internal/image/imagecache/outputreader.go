package imagecache

import (
	"context"
	"io"
	"sync"
)

// UnpackOutput is Unpack for the tar that a function writes. That function is called only once an unpacker is free.
func (p *PinSet) UnpackOutput(ctx context.Context, write func(io.Writer) error) (layerName string, _ error) {
	source := newOutputReader(write)
	defer source.close()
	return p.Unpack(ctx, source, "")
}

// outputReader reads what a function writes. It calls that function at the first read.
type outputReader struct {
	reader  *io.PipeReader
	start   func()
	writing sync.WaitGroup
}

func newOutputReader(write func(io.Writer) error) *outputReader {
	reader, writer := io.Pipe()
	r := &outputReader{reader: reader}
	r.start = sync.OnceFunc(func() {
		r.writing.Go(func() { writer.CloseWithError(write(writer)) })
	})
	return r
}

func (r *outputReader) Read(p []byte) (int, error) {
	r.start()
	return r.reader.Read(p)
}

// close returns once the function has returned.
func (r *outputReader) close() {
	_ = r.reader.Close() // Closing a pipe never fails.
	r.writing.Wait()
}
