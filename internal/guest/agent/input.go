package agent

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
	"ramet/internal/sys/errdefs"
)

func (a *agent) input(request *guest.Input, stream *wire.Stream) error {
	p, err := a.processes.get(request.ID)
	if err != nil {
		return err
	}
	if p.stdin == nil {
		return errdefs.New(errdefs.Conflict, "process %s was started with its standard input closed", p.info.ID)
	}
	w := &inputWriter{process: p, offset: request.Offset, feed: request.Feed, stream: stream}
	_, err = io.Copy(w, &guest.DataReader{Stream: stream})
	if err == nil && request.Close {
		err = w.endInput()
	}
	if errors.Is(err, os.ErrClosed) || errors.Is(err, unix.EPIPE) || errors.Is(err, unix.EIO) {
		return errdefs.New(errdefs.Conflict, "the standard input of process %s is closed", p.info.ID)
	}
	return err
}

// inputWriter writes to a process, less what an earlier try has delivered.
type inputWriter struct {
	*process
	offset *int64
	feed   bool
	stream *wire.Stream
}

// inTurn runs the only write in progress, and gives up with the request.
func (w *inputWriter) withLock(write func() error) error {
	select {
	case w.inputLock <- struct{}{}:
		defer func() { <-w.inputLock }()
	case <-w.stream.Done():
		return w.stream.Err()
	}
	// A stream that has closed still has what it had received, and select chooses at random.
	if err := w.stream.Err(); err != nil {
		return err
	}
	finished := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		select {
		case <-w.stream.Done():
			_ = w.stdin.SetWriteDeadline(time.Unix(1, 0)) // It may be closed.
			<-finished
			_ = w.stdin.SetWriteDeadline(time.Time{})
		case <-finished:
		}
	})
	defer watcher.Wait()
	defer close(finished)
	return write()
}

func (w *inputWriter) Write(data []byte) (done int, err error) {
	err = w.withLock(func() (err error) {
		done, err = w.writeLocked(data)
		return err
	})
	return done, err
}

func (w *inputWriter) writeLocked(data []byte) (int, error) {
	skipped, err := w.skipDelivered(len(data))
	if err != nil || skipped == len(data) {
		return skipped, err
	}
	n, err := w.stdin.Write(data[skipped:])
	w.inputWritten += int64(n)
	if w.feed {
		w.inputFed += int64(n)
	}
	if n > 0 {
		last := data[skipped+n-1]
		w.inputMidLine = last != '\n' && last != '\r'
	}
	return skipped + n, err
}

// skipDelivered moves the offset past some bytes, and returns how many of those the process has been given before.
func (w *inputWriter) skipDelivered(length int) (int, error) {
	if w.offset == nil {
		return 0, nil
	}
	given := w.inputWritten
	if w.feed {
		given = w.inputFed
	}
	if *w.offset > given {
		return 0, errdefs.Field("offset", "the process has been given only %d bytes", given)
	}
	skipped := min(given-*w.offset, int64(length))
	*w.offset += int64(length)
	return int(skipped), nil
}

func (w *inputWriter) endInput() error {
	if w.info.Terminal {
		return w.withLock(w.endTerminalInput)
	}
	_ = w.stdin.Close() // A repeated request finds it closed.
	return nil
}

// endTerminalInput types ^D, which in the middle of a line only sends the line.
func (w *inputWriter) endTerminalInput() error {
	keys := "\x04"
	if w.inputMidLine {
		keys = "\x04\x04"
		w.inputMidLine = false
	}
	_, err := w.stdin.WriteString(keys)
	return err
}
