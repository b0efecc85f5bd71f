package layerdata

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// ErrNotFetched is the cause when a lazy layer's data has not come.
var ErrNotFetched = errors.New("the image's data could not be fetched")

// ErrCancelled is the cause when a reader has stopped waiting of its own accord.
var ErrCancelled = errors.New("the wait for the image's data was cancelled")

const (
	// fetchTimeout ends the wait for a block if nobody answers. The fetcher reports a failure much sooner.
	fetchTimeout = time.Minute
	// A request is repeated, since it is lost if the FIFO is full or the fetcher dies.
	repeatInterval = 250 * time.Millisecond
	// A reader sleeps for a small part of the time that it has waited so far.
	minPollInterval = 100 * time.Microsecond
	maxPollInterval = 20 * time.Millisecond
	pollFraction    = 32
	// statesAtOnce is how many states a reader looks at with one call.
	statesAtOnce = 512
)

// Layer reads a layer through its map. It borrows the content's files.
type Layer struct {
	*Map
	Content *Content
	// Image goes into each Request.
	Image string
	// Reporter may be nil.
	Reporter *ReadReporter
	// lastPresent is the range that IsPresent has found last. A block stays present while its layer is open.
	lastPresent atomic.Pointer[Run]
}

// ReadAt implements io.ReaderAt. It waits for data that is absent.
func (l *Layer) ReadAt(p []byte, offset int64) (int, error) {
	length := min(int64(len(p)), max(0, l.Size()-offset))
	l.ReportRead(offset, length)
	if err := l.Await(offset, length, isNeverCancelled); err != nil {
		return 0, err
	}
	done := 0
	err := l.EachRun(offset, length, func(run Run) error {
		n, err := l.Content.Data.ReadAt(p[done:][:run.Length], run.Address)
		done += n
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("the project's content ends within the layer %s", l.Name)
		}
		return err
	})
	if err == nil && done < len(p) {
		return done, io.EOF
	}
	return done, err
}

func isNeverCancelled() bool { return false }

// Await returns once a range is present. It asks for what is absent, and calls isCancelled now and then while it waits.
func (l *Layer) Await(offset, length int64, isCancelled func() bool) error {
	offset, end := blocksAround(offset, length)
	for {
		absent, err := l.firstAbsent(offset, end)
		if err != nil || absent == end {
			return err
		}
		request := Request{Image: l.Image, Layer: l.Name, Offset: absent, Length: min(end-absent, MaxRequestLength)}
		if err := l.awaitFirstBlock(request, isCancelled); err != nil {
			return err
		}
		offset = absent + BlockSize
	}
}

// IsPresent reports whether a range can be read without waiting.
// It looks a little further than it must, so that most reads of a layer in its order need no system call.
func (l *Layer) IsPresent(offset, length int64) bool {
	if l.IsWhole() || length == 0 {
		return true
	}
	start, end := blocksAround(offset, length)
	if last := l.lastPresent.Load(); last != nil && last.Offset <= start && end <= last.End() {
		return true
	}
	run, err := l.RunAt(start)
	if err != nil {
		return false
	}
	ahead := min(run.End(), start+statesAtOnce*BlockSize)
	absent, err := l.firstAbsent(start, max(end, ahead))
	if err != nil {
		return false
	}
	l.lastPresent.Store(&Run{Offset: start, Length: absent - start})
	return absent >= end
}

func blocksAround(offset, length int64) (start, end int64) {
	if length == 0 {
		return 0, 0
	}
	return offset - offset%BlockSize, BlocksFor(offset+length) * BlockSize
}

// firstAbsent returns the first offset of a range of whole blocks that lacks its data, or the range's end.
func (l *Layer) firstAbsent(offset, end int64) (int64, error) {
	if l.IsWhole() {
		return end, nil
	}
	var buffer [statesAtOnce]State
	for offset < end {
		run, err := l.RunAt(offset)
		if err != nil {
			return 0, err
		}
		run = run.Within(offset, min(end, offset+statesAtOnce*BlockSize))
		states := buffer[:run.Length/BlockSize]
		if err := l.Content.States.Read(states, run.Address); err != nil {
			return 0, err
		}
		if index := slices.IndexFunc(states, isAbsent); index >= 0 {
			return offset + int64(index)*BlockSize, nil
		}
		offset = run.End()
	}
	return end, nil
}

// PresentAround returns the longest run that has an offset, lies between two others, and is present.
// All three are multiples of BlockSize. The run is empty if the offset's own block is absent.
func (l *Layer) PresentAround(offset, start, end int64) (Run, error) {
	run, err := l.RunAt(offset)
	if err != nil {
		return Run{}, err
	}
	run = run.Within(start, end)
	if l.IsWhole() {
		return run, nil
	}
	const reach = 64 << 20
	run = run.Within(offset-reach, offset+reach)
	states, err := l.Content.States.Of(run.Address, run.Length)
	if err != nil {
		return Run{}, err
	}
	first := (offset - run.Offset) / BlockSize
	last := first
	for last < int64(len(states)) && IsPresent(states[last]) {
		last++
	}
	if last == first {
		return Run{Offset: offset}, nil
	}
	for first > 0 && IsPresent(states[first-1]) {
		first--
	}
	return run.Within(run.Offset+first*BlockSize, run.Offset+last*BlockSize), nil
}

func (l *Layer) stateAt(offset int64) (State, error) {
	run, err := l.RunAt(offset)
	if err != nil {
		return Absent, err
	}
	var state [1]State
	err = l.Content.States.Read(state[:], run.Address+offset-run.Offset)
	return state[0], err
}

func (l *Layer) awaitFirstBlock(request Request, isCancelled func() bool) error {
	before, err := l.stateAt(request.Offset)
	if err != nil || IsPresent(before) {
		return err
	}
	began := time.Now()
	var nextRequest time.Duration
	for waited := time.Duration(0); waited < fetchTimeout; waited = time.Since(began) {
		if waited >= nextRequest && l.send(request) {
			nextRequest = waited + repeatInterval
		}
		time.Sleep(min(max(waited/pollFraction, minPollInterval), maxPollInterval))
		state, err := l.stateAt(request.Offset)
		if err != nil || IsPresent(state) {
			return err
		}
		if state >= firstFailure && state != before {
			return ErrNotFetched
		}
		if isCancelled() {
			return ErrCancelled
		}
	}
	return fmt.Errorf("%w: nothing has answered for %v", ErrNotFetched, fetchTimeout)
}

// send reports whether the FIFO has taken a request. It has not if it is full, or if no fetcher runs just now.
func (l *Layer) send(request Request) bool {
	_, err := unix.Write(int(l.Content.Requests.Fd()), request.Line())
	return err == nil
}
