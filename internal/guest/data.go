package guest

import (
	"errors"
	"io"
	"unicode/utf8"

	"ramet/internal/guest/wire"
)

// DataWriter sends bytes over a stream. Close says that they are whole.
type DataWriter struct{ Stream *wire.Stream }

func (w DataWriter) Write(p []byte) (n int, err error) {
	for n < len(p) {
		chunk := p[n:min(len(p), n+wire.Chunk)]
		if err := w.Stream.Send(TagData, chunk); err != nil {
			return n, err
		}
		n += len(chunk)
	}
	return n, nil
}

// Close leaves the stream open for the answer.
func (w DataWriter) Close() error { return w.Stream.Send(TagEnd, nil) }

// SendData sends all of r, and then the end.
func SendData(stream *wire.Stream, r io.Reader) error {
	w := DataWriter{stream}
	// The wrapper hides WriteTo, which would choose a smaller buffer.
	if _, err := io.CopyBuffer(w, struct{ io.Reader }{r}, make([]byte, wire.Chunk)); err != nil {
		return err
	}
	return w.Close()
}

// DataReader reads what a DataWriter sent. It returns io.EOF only for whole data.
type DataReader struct {
	Stream *wire.Stream
	rest   []byte
	ended  bool
}

func (r *DataReader) Read(p []byte) (int, error) {
	for len(r.rest) == 0 {
		if r.ended {
			return 0, io.EOF
		}
		message, err := r.Stream.Receive()
		switch {
		case errors.Is(err, io.EOF):
			return 0, io.ErrUnexpectedEOF
		case err != nil:
			return 0, err
		case message.Tag == TagData && len(message.Payload) > 0:
			r.rest = message.Payload
		case message.Tag == TagEnd:
			r.ended = true
		default:
			return 0, errors.New("an unexpected message among the data")
		}
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

// WholeCharacters returns data's length less an unfinished character at its end.
func WholeCharacters(data []byte) int {
	for start := len(data) - 1; start >= 0 && start > len(data)-utf8.UTFMax; start-- {
		if !utf8.RuneStart(data[start]) {
			continue
		}
		if utf8.FullRune(data[start:]) {
			return len(data)
		}
		return start
	}
	return len(data)
}
