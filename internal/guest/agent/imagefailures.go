package agent

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
	"ramet/internal/sys/errdefs"
)

// imageFailures counts the reads of the image that have failed because the host could not fetch the data.
// It does not tell whose reads those were. A command also suffers from the reads of a server that it calls.
type imageFailures struct {
	mu    sync.Mutex
	total uint64
	// seenAt is when the total last grew.
	seenAt time.Time
}

func (f *imageFailures) count() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	var added [8]byte
	if n, _ := unix.Read(guest.ImageFailuresFD, added[:]); n == len(added) { // It usually has nothing to read.
		f.total += binary.NativeEndian.Uint64(added[:])
		f.seenAt = time.Now()
	}
	return f.total
}

// watch returns a function that reports whether a read has failed since.
func (f *imageFailures) watch() (hasFailed func() bool) {
	before := f.count()
	return func() bool { return f.count() != before }
}

// probe reads ahead of a download, which can only break off once it has begun, and cannot give a cause.
// It usually reads one byte. Soon after a failure it reads all, so that a client which tries again learns the cause.
func (f *imageFailures) probe(file *os.File, offset, size int64) error {
	f.mu.Lock()
	isRecent := time.Since(f.seenAt) < time.Minute
	f.mu.Unlock()
	length := size - offset
	if !isRecent {
		length = min(length, 1)
	}
	if length <= 0 { // A file in /proc has no size, and reading it may use its data up.
		return nil
	}
	_, err := io.Copy(io.Discard, io.NewSectionReader(file, offset, length))
	if errors.Is(err, unix.EIO) {
		return err
	}
	return nil // The download meets any other error itself.
}

// errImageUnavailable gets its cause from the host.
var errImageUnavailable = errdefs.New(errdefs.ImageUnavailable, "a part of the image could not be fetched")

func (f *imageFailures) check(*struct{}, *wire.Stream) error {
	if f.count() > 0 {
		return errImageUnavailable
	}
	return nil
}

// These methods read no file of the image, or stay open for so long that their errors have other causes.
var methodsBesideImage = []wire.Tag{
	guest.MethodAttach, guest.MethodProcesses, guest.MethodSignal, guest.MethodResize, guest.MethodInput, guest.MethodCancel,
	guest.MethodEnds, guest.MethodDial, guest.MethodWatch, guest.MethodTakeEvents, guest.MethodActive, guest.MethodIdentify,
}

// These methods pass over files that they cannot read, so their success is no proof that they have done all their work.
var methodsThatSkipFiles = []wire.Tag{guest.MethodPrepare, guest.MethodWarmUp, guest.MethodTrust, guest.MethodPack}

// blame runs a request, and replaces its error if a read of the image has failed meanwhile.
func (f *imageFailures) blame(method wire.Tag, run func() error) error {
	if slices.Contains(methodsBesideImage, method) {
		return run()
	}
	hasFailed := f.watch()
	err := run()
	isSuspect := slices.Contains(methodsThatSkipFiles, method) || (err != nil && !errdefs.Is(err, errdefs.OutputDropped))
	if isSuspect && hasFailed() {
		return errImageUnavailable
	}
	return err
}
