package layer

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/jail"
)

// A worker is the jailed process that unpacks one layer. It reads its limit and then
// the tar from its standard input, and writes a report to its standard output.
const (
	workerCommand = "internal-unpack"
	dataFD        = 3
	indexFD       = 4
)

const maxReportBytes = 64 << 10

type report struct {
	Unpacked
	Error *errdefs.Error `json:"error,omitempty"`
}

// RunIfAsked does not return if this process was started as a worker.
func RunIfAsked() {
	if !jail.StartedAs(workerCommand) {
		return
	}
	unpacked, err := runWorker()
	r := report{Unpacked: unpacked}
	if err != nil {
		r.Error = errdefs.From(err)
	}
	_ = json.NewEncoder(os.Stdout).Encode(r) // The server notices if the report is missing.
	unix.Exit(0)
}

func runWorker() (Unpacked, error) {
	calls := jail.AnyArguments(unix.SYS_PWRITE64, unix.SYS_FTRUNCATE, unix.SYS_FSTATFS)
	if err := jail.Enter(jail.UnpackerUID, calls); err != nil {
		return Unpacked{}, err
	}
	var maxBytes int64
	if err := binary.Read(os.Stdin, binary.LittleEndian, &maxBytes); err != nil {
		return Unpacked{}, err
	}
	return unpack(os.Stdin, os.NewFile(dataFD, "data"), os.NewFile(indexFD, "index"), maxBytes)
}

var validDigest = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Unpack fills two empty files from a tar, which may be compressed. The tar is read by a
// process without root, files or a network. An error of the source is returned as it is.
func Unpack(ctx context.Context, place jail.Place, source io.Reader, data, index *os.File, maxBytes int64) (Unpacked, error) {
	w, err := startWorker(place, data, index)
	if err != nil {
		return Unpacked{}, fmt.Errorf("start an unpacker: %w", err)
	}
	defer w.close()
	stop := context.AfterFunc(ctx, w.kill)
	defer stop()

	sendErr := w.send(maxBytes, source)
	if ctx.Err() != nil {
		return Unpacked{}, context.Cause(ctx)
	}
	if sendErr != nil && !errors.Is(sendErr, unix.EPIPE) { // If the worker has stopped reading, its report says why.
		return Unpacked{}, sendErr
	}
	var r report
	if err := json.NewDecoder(io.LimitReader(w.output, maxReportBytes)).Decode(&r); err != nil {
		return Unpacked{}, cmp.Or(context.Cause(ctx), errWorkerDied)
	}
	if r.Error != nil {
		return Unpacked{}, r.Error
	}
	if sendErr != nil || !validDigest.MatchString(r.Digest) {
		return Unpacked{}, errors.New("an unpacker has misbehaved")
	}
	return r.Unpacked, nil
}

var errWorkerDied = errors.New("an unpacker has died")

// worker is the server's end of a worker.
type worker struct {
	process       *os.Process
	input, output *os.File
}

func startWorker(place jail.Place, data, index *os.File) (*worker, error) {
	theirInput, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirInput.Close()
	output, theirOutput, err := os.Pipe()
	if err != nil {
		_ = input.Close()
		return nil, err
	}
	defer theirOutput.Close()
	const stderr = 2
	process, err := place.Start(workerCommand, unix.CLONE_NEWNET, theirInput.Fd(), theirOutput.Fd(), stderr, data.Fd(), index.Fd())
	if err != nil {
		_ = input.Close()
		_ = output.Close()
		return nil, err
	}
	return &worker{process: process, input: input, output: output}, nil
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
	_ = w.output.Close()
}
