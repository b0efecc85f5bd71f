package fetcher

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/image/layerdata"
	"ramet/internal/storage/chunkstore"
)

const (
	// checkTimeout is how long a reader waits for the server to replace a list of chunks that may be out of date.
	checkTimeout = 2 * time.Second
	// roomTimeout is how long a reader waits for the server to make room on the disk.
	roomTimeout      = 2 * time.Second
	roomPollInterval = 50 * time.Millisecond
	// guessMargin is the last part of a project's room, which is kept for what is really read and written.
	guessMargin = 128 << 20
)

// errNotNow ends a guess that has filled nothing.
var errNotNow = errors.New("the chunk is left for a reader to ask for")

func (j *job) run() {
	p := j.project
	err := j.try()
	if cause := causeOf(err); cause == Missing || cause == Damaged {
		select {
		case <-p.reporter.doubt(j.place.layer):
		case <-time.After(checkTimeout):
		}
		err = j.try()
	}
	// The job leaves the queue first, so that no reader can join it once its blocks are marked.
	images := p.fetcher.queue.finish(j)
	if errors.Is(err, errNotNow) {
		for _, image := range images { // Their readers have come since the job gave up.
			p.fetcher.queue.add(p, j.place, demand, image)
		}
		return
	}
	if err != nil {
		p.fail(j.place, err, images)
	}
}

func (j *job) try() error {
	l, err := j.project.layers.acquire(j.place.layer)
	if err != nil {
		return err
	}
	defer j.project.layers.release(l)
	if l.listErr != nil {
		return fmt.Errorf("%w: %v", chunkstore.ErrDamaged, l.listErr) //nolint:errorlint // A missing list is not a missing layer.
	}
	index := l.stored.FirstChunkAfter(j.place.offset)
	if index == len(l.stored.Chunks) {
		return nil
	}
	return j.fetch(l, index)
}

func (j *job) fetch(l *layer, index int) error {
	f := j.project.fetcher
	chunk := l.stored.Chunks[index]
	bytes, err := l.missing(chunk)
	if err != nil || bytes == 0 {
		return err
	}
	if f.queue.priorityOf(j) != demand && f.downloader.isDown() {
		l.history.set(index, unwanted)
		return errNotNow
	}
	if f.queue.priorityOf(j) == neighbour {
		if err := f.downloader.getSpare(l.stored.Key, chunk); err != nil {
			return err
		}
	}
	if now := f.queue.priorityOf(j); now == neighbour || now != demand && j.project.room() < bytes+guessMargin {
		return errNotNow
	}
	if err := j.project.awaitRoom(bytes); err != nil {
		return err
	}
	data, err := f.downloader.get(l.stored.Key, chunk)
	if err != nil {
		return err
	}
	if err := l.fill(index, data); err != nil {
		return err
	}
	j.project.reporter.addWritten(bytes)
	return nil
}

// room returns how much more the project may put on the disk.
func (p *project) room() int64 { return p.fetcher.diskLeft() - p.floor.Load() }

func (p *project) awaitRoom(bytes int64) error {
	if p.room() >= bytes {
		return nil
	}
	p.reporter.askForRoom()
	for waited := time.Duration(0); waited < roomTimeout; waited += roomPollInterval {
		time.Sleep(roomPollInterval)
		if p.room() >= bytes {
			return nil
		}
	}
	return fmt.Errorf("the project has used up its share of the disk: %w", unix.ENOSPC)
}

// fail leaves the cause for each image that waits for a chunk, and then gives their readers an error.
func (p *project) fail(at place, cause error, images []string) {
	if errors.Is(cause, fs.ErrNotExist) {
		return // The layer has been removed, so nothing reads it.
	}
	p.reporter.addProblem(fmt.Errorf("the layer %s at %d: %w", at.layer, at.offset, cause))
	if len(images) == 0 {
		return
	}
	p.reporter.addFailure(causeOf(cause))
	for _, image := range images {
		p.reporter.addProblem(p.failures.add(image, Failure{At: time.Now(), Cause: causeOf(cause)}))
	}
	l, err := p.layers.acquire(at.layer)
	if err != nil {
		return
	}
	defer p.layers.release(l)
	runs := []chunkstore.Run{{Offset: at.offset, Length: layerdata.BlockSize}}
	if first, last := l.chunksOf(at.offset, at.offset+1); first < last && l.placeOf(first) == at {
		runs = l.stored.Chunks[first].Runs
	}
	for _, run := range runs {
		p.reporter.addProblem(l.filler.MarkFailed(run.Offset, run.Length))
	}
}
