package layer

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/jail"
)

// A worker is the jailed process that unpacks one layer. It reads its limit and then
// the tar from its standard input, writes its stream to a pipe, and then writes a report to its standard output.
const (
	workerCommand = "internal-unpack"
	streamFD      = 3
)

const (
	maxReportBytes = 64 << 10
	// pipeBytes lets the worker and the server each go on for a while without the other.
	pipeBytes = 1 << 20
)

type report struct {
	Digest string         `json:"digest"`
	Error  *errdefs.Error `json:"error,omitempty"`
}

// RunIfAsked does not return if this process was started as a worker.
func RunIfAsked() {
	if !jail.StartedAs(workerCommand) {
		return
	}
	digest, err := runWorker()
	r := report{Digest: digest}
	if err != nil {
		r.Error = errdefs.From(err)
	}
	_ = json.NewEncoder(os.Stdout).Encode(r) // The server notices if the report is missing.
	unix.Exit(0)
}

func runWorker() (digest string, err error) {
	if err := jail.Enter(jail.UnpackerUID, nil); err != nil {
		return "", err
	}
	var maxBytes int64
	if err := binary.Read(os.Stdin, binary.LittleEndian, &maxBytes); err != nil {
		return "", err
	}
	return unpack(os.Stdin, os.NewFile(streamFD, "stream"), maxBytes)
}

var validDigest = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Unpacked is the result of unpacking a layer.
type Unpacked struct {
	// Digest is the SHA-256 of the uncompressed tar, in hex.
	Digest string
	// HasXattrs is set if any file has extended attributes.
	HasXattrs bool
}

// Unpack makes a layer's data and index from a tar, which may be compressed. The tar is read by a
// process without root, files or a network. An error of the source is returned as it is.
func Unpack(ctx context.Context, place jail.Place, source io.Reader, contents Contents, index io.Writer, maxBytes int64) (Unpacked, error) {
	w, err := startWorker(place)
	if err != nil {
		return Unpacked{}, fmt.Errorf("start an unpacker: %w", err)
	}
	defer w.close()
	stop := context.AfterFunc(ctx, w.kill)
	defer stop()

	var unpacked Unpacked
	var receiver errgroup.Group
	receiver.Go(func() (err error) {
		unpacked, err = w.receive(contents, index, maxBytes)
		return err
	})
	sendErr := w.send(maxBytes, source)
	receiveErr := receiver.Wait()
	if ctx.Err() != nil {
		return Unpacked{}, context.Cause(ctx)
	}
	if sendErr != nil && !errors.Is(sendErr, unix.EPIPE) { // If the worker has stopped reading, the other error says why.
		return Unpacked{}, sendErr
	}
	if receiveErr != nil {
		return Unpacked{}, receiveErr
	}
	if sendErr != nil || !validDigest.MatchString(unpacked.Digest) {
		return Unpacked{}, errMisbehaved
	}
	return unpacked, nil
}

// receive stores the worker's stream, reads its report, and ends it.
func (w *worker) receive(contents Contents, index io.Writer, maxBytes int64) (Unpacked, error) {
	defer w.kill()
	hasXattrs, storeErr := store(w.stream, contents, index, maxBytes)
	if storeErr != nil && !errors.Is(storeErr, errBrokenStream) {
		return Unpacked{}, storeErr
	}
	_ = w.stream.Close() // A worker that has written nonsense must not wait for a reader.
	var r report
	if err := json.NewDecoder(io.LimitReader(w.output, maxReportBytes)).Decode(&r); err != nil {
		return Unpacked{}, errWorkerDied
	}
	if r.Error != nil {
		return Unpacked{}, r.Error
	}
	return Unpacked{Digest: r.Digest, HasXattrs: hasXattrs}, storeErr
}

var errWorkerDied = errors.New("an unpacker has died")

// worker is the server's end of a worker.
type worker struct {
	process               *os.Process
	input, output, stream *os.File
}

func startWorker(place jail.Place) (*worker, error) {
	theirInput, input, inputErr := os.Pipe()
	output, theirOutput, outputErr := os.Pipe()
	stream, theirStream, streamErr := os.Pipe()
	defer closeAll(theirInput, theirOutput, theirStream)
	w := &worker{input: input, output: output, stream: stream}
	err := errors.Join(inputErr, outputErr, streamErr)
	if err != nil {
		w.closePipes()
		return nil, err
	}
	for _, pipe := range []*os.File{theirInput, theirStream} {
		_, _ = unix.FcntlInt(pipe.Fd(), unix.F_SETPIPE_SZ, pipeBytes) // A smaller pipe is only slower.
	}
	const stderr = 2
	w.process, err = place.Start(workerCommand, unix.CLONE_NEWNET, theirInput.Fd(), theirOutput.Fd(), stderr, theirStream.Fd())
	if err != nil {
		w.closePipes()
		return nil, err
	}
	return w, nil
}

// send writes all of the worker's input, and closes it.
func (w *worker) send(maxBytes int64, source io.Reader) error {
	defer w.input.Close()
	if err := binary.Write(w.input, binary.LittleEndian, maxBytes); err != nil {
		return err
	}
	// The wrappers hide ReadFrom and WriteTo, with which io.CopyBuffer would not use the buffer.
	_, err := io.CopyBuffer(struct{ io.Writer }{w.input}, struct{ io.Reader }{source}, make([]byte, chunkBytes))
	return err
}

func (w *worker) kill() { _ = w.process.Kill() } // The process has usually ended.

func (w *worker) close() {
	w.kill()
	_, _ = w.process.Wait()
	w.closePipes()
}

func (w *worker) closePipes() { closeAll(w.input, w.output, w.stream) }

func closeAll(pipes ...*os.File) {
	for _, pipe := range pipes {
		_ = pipe.Close() // It may be nil, or closed already.
	}
}
