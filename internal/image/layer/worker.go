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

// An unpacker reads its limit and then the layer from its standard input, and writes a report to its standard output.
const (
	command         = "internal-unpack"
	dataFD, indexFD = 3, 4
)

type report struct {
	Unpacked
	Error *errdefs.Error `json:"error,omitempty"`
}

// RunIfAsked does not return if this process was started as an unpacker.
func RunIfAsked() {
	if !jail.StartedAs(command) {
		return
	}
	var r report
	var maxBytes int64
	err := jail.Enter(jail.UnpackerUID, jail.AnyArguments(unix.SYS_PWRITE64, unix.SYS_FTRUNCATE, unix.SYS_FSTATFS))
	if err == nil {
		err = binary.Read(os.Stdin, binary.LittleEndian, &maxBytes)
	}
	if err == nil {
		r.Unpacked, err = unpack(os.Stdin, os.NewFile(dataFD, "data"), os.NewFile(indexFD, "index"), maxBytes)
	}
	if err != nil {
		r.Error = errdefs.From(err)
	}
	_ = json.NewEncoder(os.Stdout).Encode(r) // The server notices if it is missing.
	unix.Exit(0)
}

var validDigest = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Unpack fills two empty files from a tar, which may be compressed. A process
// without root, files or network reads it. An error of source's own is returned as it is.
func Unpack(ctx context.Context, place jail.Place, source io.Reader, data, index *os.File, maxBytes int64) (Unpacked, error) {
	theirInput, input, inputErr := os.Pipe()
	output, theirOutput, outputErr := os.Pipe()
	defer input.Close()
	defer output.Close()
	var worker *os.Process
	err := cmp.Or(inputErr, outputErr)
	if err == nil {
		worker, err = place.Start(command, unix.CLONE_NEWNET, theirInput.Fd(), theirOutput.Fd(), 2, data.Fd(), index.Fd())
	}
	if _, _ = theirInput.Close(), theirOutput.Close(); err != nil {
		return Unpacked{}, fmt.Errorf("start an unpacker: %w", err)
	}
	defer func() {
		_ = worker.Kill() // It has usually ended.
		_, _ = worker.Wait()
	}()
	defer context.AfterFunc(ctx, func() { _ = worker.Kill() })()
	if err = binary.Write(input, binary.LittleEndian, maxBytes); err == nil {
		_, err = io.CopyBuffer(struct{ io.Writer }{input}, struct{ io.Reader }{source}, make([]byte, 256<<10))
	}
	if _ = input.Close(); ctx.Err() != nil {
		return Unpacked{}, context.Cause(ctx)
	} else if err != nil && !errors.Is(err, unix.EPIPE) { // If it has stopped reading, its report says why.
		return Unpacked{}, err
	}
	var r report
	switch {
	case json.NewDecoder(io.LimitReader(output, 64<<10)).Decode(&r) != nil:
		return Unpacked{}, cmp.Or(context.Cause(ctx), errors.New("an unpacker has died"))
	case r.Error != nil:
		return Unpacked{}, r.Error
	case err != nil || !validDigest.MatchString(r.Digest):
		return Unpacked{}, errors.New("an unpacker has misbehaved")
	}
	return r.Unpacked, nil
}
