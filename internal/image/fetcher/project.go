package fetcher

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/image/layerdata"
)

// demandedChunks is how many chunks of one request go ahead of other work. A reader waits only for the first, and then asks again.
const demandedChunks = 4

// project serves the requests for one project's layers.
type project struct {
	fetcher  *fetcher
	scope    string
	layers   *openLayers
	reporter *reporter
	failures *failureLog
	// floor is the latest Notice.Floor.
	floor atomic.Int64
	// ownWriter keeps the FIFO from ending while no sandbox has it open. Only the fetcher's goroutine uses it.
	ownWriter *os.File
}

func newProject(f *fetcher, scope string) *project {
	reporter := newReporter(scope, f.reports)
	return &project{
		fetcher:  f,
		scope:    scope,
		layers:   newOpenLayers(f.imagesDir, f.sealingKey, reporter),
		reporter: reporter,
		failures: &failureLog{path: failuresPath(f.imagesDir, scope)},
	}
}

// listen begins to read the project's FIFO, unless that one is being read or the project has none.
func (p *project) listen() error {
	path := filepath.Join(layerdata.ContentDir(p.fetcher.imagesDir, p.scope), layerdata.RequestsFile)
	if p.ownWriter != nil && !isRemoved(p.ownWriter) {
		return nil
	}
	p.stopHoldingOpen()
	fifo, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	p.ownWriter, err = os.OpenFile(path, os.O_WRONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return errors.Join(err, fifo.Close())
	}
	p.fetcher.serving.Go(func() {
		defer fifo.Close()
		p.serve(fifo)
	})
	return p.failures.allocate()
}

func isRemoved(file *os.File) bool {
	var stat unix.Stat_t
	err := unix.Fstat(int(file.Fd()), &stat)
	return err != nil || stat.Nlink == 0
}

func (p *project) stopHoldingOpen() {
	_ = p.ownWriter.Close() // It may be nil.
	p.ownWriter = nil
}

// serve takes requests until the FIFO has no writer left.
func (p *project) serve(fifo io.Reader) {
	lines := bufio.NewReaderSize(&throttledReader{source: fifo}, 2*layerdata.MaxRequestLineBytes)
	for {
		line, err := lines.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		if err != nil {
			return
		}
		request, isValid := layerdata.ParseRequest(string(line[:len(line)-1]))
		if isValid && strings.HasPrefix(request.Layer, p.scope) {
			p.handle(request)
		}
	}
}

func (p *project) handle(request layerdata.Request) {
	l, err := p.layers.acquire(request.Layer)
	if err != nil {
		p.reporter.addProblem(err)
		return
	}
	defer p.layers.release(l)
	end := min(request.Offset+request.Length, l.filler.Size())
	if request.Offset >= end {
		return
	}
	p.reporter.addRead(request.Image, Range{Layer: l.name, Offset: request.Offset, Length: end - request.Offset})
	if l.filler.IsWhole() {
		return
	}
	absent, err := l.filler.Missing(request.Offset, end-request.Offset)
	if err == nil && absent == 0 {
		return
	}
	if l.listErr != nil {
		// The job asks the server for a new list, and fails the read if none comes.
		p.fetcher.queue.add(p, place{l.name, request.Offset}, demand, request.Image)
		return
	}
	if err := l.fillZeros(request.Offset, end); err != nil {
		p.fail(place{l.name, request.Offset}, err, []string{request.Image})
		return
	}
	first, last := l.chunksOf(request.Offset, end)
	if first < last {
		p.demand(l, first, last, request.Image)
	}
}

// demand queues the chunks from first up to last for a reader, and then those that it may read next.
func (p *project) demand(l *layer, first, last int, image string) {
	queue := p.fetcher.queue
	// A chunk that is on its way, or has come, shows that the earlier guesses are good.
	isExpected := queue.isPrefetching(p, l.placeOf(first))
	for index := first; index < last; index++ {
		before := l.history.set(index, read)
		if index == first && before != unwanted {
			isExpected = true
		}
		if index < first+demandedChunks {
			queue.add(p, l.placeOf(index), demand, image)
		} else if before != read {
			queue.add(p, l.placeOf(index), readAhead, "")
		}
	}
	for _, index := range l.history.addReadAhead(first, last) {
		queue.add(p, l.placeOf(index), readAhead, "")
	}
	if isExpected {
		return
	}
	for _, index := range l.history.addNeighbours(first, last) {
		queue.add(p, l.placeOf(index), neighbour, "")
	}
}

func (p *project) prefetch(ranges []Range) {
	for _, r := range ranges {
		if !strings.HasPrefix(r.Layer, p.scope) {
			continue
		}
		l, err := p.layers.acquire(r.Layer)
		if err != nil {
			continue // The node may have the layer as a plain file.
		}
		first, last := l.chunksOf(r.Offset, r.Offset+r.Length)
		for index := first; index < last; index++ {
			p.fetcher.queue.add(p, l.placeOf(index), prefetch, "")
		}
		p.layers.release(l)
	}
}

// A project's requests may take a quarter of the time of one CPU, beyond a first second.
const (
	timeShare  = 4
	maxOverrun = time.Second
)

// throttledReader bounds the work that a flood can cause, whatever its lines cost. The time between two reads counts as work.
type throttledReader struct {
	source io.Reader
	// returned is when the last read returned, and paidUntil when the work so far will be within its share.
	returned, paidUntil time.Time
}

func (r *throttledReader) Read(p []byte) (int, error) {
	if !r.returned.IsZero() {
		if r.paidUntil.Before(r.returned) {
			r.paidUntil = r.returned
		}
		const perRead = 5 * time.Microsecond
		work := min(time.Since(r.returned), maxOverrun) // A wait for the disk is no reason for a long pause.
		r.paidUntil = r.paidUntil.Add(timeShare * (work + perRead))
		if pause := time.Until(r.paidUntil) - timeShare*maxOverrun; pause > time.Millisecond {
			time.Sleep(pause)
		}
	}
	n, err := r.source.Read(p)
	r.returned = time.Now()
	return n, err
}
