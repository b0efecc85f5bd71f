package fetcher

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"sync"
	"time"

	"ramet/internal/storage/chunkstore"
)

const (
	// giveUpAfter is how long a chunk is tried for.
	giveUpAfter = 15 * time.Second
	// The pause after a failed request doubles.
	minBackOff = 50 * time.Millisecond
	maxBackOff = 2 * time.Second
	// A request gets a second one beside it once it has taken hedgeFactor times as long as requests usually do.
	hedgeFactor   = 4
	minHedgeDelay = 250 * time.Millisecond
	maxHedgeDelay = 4 * time.Second
	// While the store is down, a chunk gets one short try. A store counts as down for downFor after its last failure.
	timeoutWhileDown = time.Second
	downFor          = time.Minute
	// maxRequests also counts those that were given up, since one that hangs on a file system cannot be cancelled.
	maxRequests = 3 * maxRunning
)

var (
	errUnreachable = errors.New("the store does not answer as it should")
	errMissing     = errors.New("the store lacks the object")
)

// downloader gets checked chunks from the store.
type downloader struct {
	store    chunkstore.ObjectStore
	requests chan struct{}
	spares   spares

	mu sync.Mutex
	// usualDuration is a moving average over the requests that have succeeded.
	usualDuration time.Duration
	lastAnswer    time.Time
	downUntil     time.Time
	isProbing     bool
}

func newDownloader(store chunkstore.ObjectStore) *downloader {
	return &downloader{store: store, requests: make(chan struct{}, maxRequests), usualDuration: minHedgeDelay}
}

// get returns a chunk's data. Its error is errUnreachable, errMissing or chunkstore.ErrDamaged.
func (d *downloader) get(key *chunkstore.Key, chunk *chunkstore.Chunk) ([]byte, error) {
	name := chunkstore.ObjectName(key.ID, chunk.ID)
	sealed, err := d.getObject(name)
	if err != nil {
		return nil, err
	}
	data, err := key.OpenChunk(chunk, sealed)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return data, nil
}

// getSpare downloads a chunk's object for a get that may follow soon.
func (d *downloader) getSpare(key *chunkstore.Key, chunk *chunkstore.Chunk) error {
	name := chunkstore.ObjectName(key.ID, chunk.ID)
	sealed, err := d.getObject(name)
	if err != nil {
		return err
	}
	d.spares.add(name, sealed)
	return nil
}

func (d *downloader) getObject(name string) ([]byte, error) {
	if sealed := d.spares.take(name); sealed != nil {
		return sealed, nil
	}
	download := d.getPatiently
	if d.isDown() {
		download = d.getWhileDown
	}
	began := time.Now()
	sealed, err := download(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w %s", errMissing, name)
	}
	if err != nil {
		d.noteFailure(began)
		return nil, fmt.Errorf("%w: %w", errUnreachable, err)
	}
	return sealed, nil
}

// response is the outcome of one request.
type response struct {
	sealed []byte
	err    error
}

// isAnswer reports whether the store has given the object, or has said that it has none.
func (r response) isAnswer() bool { return r.err == nil || errors.Is(r.err, fs.ErrNotExist) }

// getPatiently starts another request whenever one has failed or the others have stalled.
func (d *downloader) getPatiently(name string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), giveUpAfter)
	defer cancel()
	responses := make(chan response)
	hedgeDelay := d.hedgeDelay()
	backOff := minBackOff
	lastErr := fmt.Errorf("nothing came for %v", giveUpAfter)
	nextRequest := time.NewTimer(0)
	defer nextRequest.Stop()
	for {
		select {
		case <-nextRequest.C:
			go d.request(ctx, name, responses)
			nextRequest.Reset(hedgeDelay)
			hedgeDelay *= 2
		case r := <-responses:
			if r.isAnswer() {
				return r.sealed, r.err
			}
			lastErr = r.err
			hedgeDelay = d.hedgeDelay()
			nextRequest.Reset(backOff/2 + rand.N(backOff/2))
			backOff = min(2*backOff, maxBackOff)
		case <-ctx.Done():
			return nil, lastErr
		}
	}
}

// getWhileDown fails soon. A store that has come back but is slow would then never be noticed, so one request goes on for longer.
func (d *downloader) getWhileDown(name string) ([]byte, error) {
	r := d.requestOnce(name, timeoutWhileDown)
	if errors.Is(r.err, context.DeadlineExceeded) && d.setProbing(true) {
		go func() {
			defer d.setProbing(false)
			d.requestOnce(name, giveUpAfter)
		}()
	}
	return r.sealed, r.err
}

func (d *downloader) requestOnce(name string, timeout time.Duration) response {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	responses := make(chan response)
	go d.request(ctx, name, responses)
	select {
	case r := <-responses:
		return r
	case <-ctx.Done():
		return response{err: ctx.Err()}
	}
}

func (d *downloader) request(ctx context.Context, name string, responses chan<- response) {
	select {
	case d.requests <- struct{}{}:
	case <-ctx.Done():
		return
	}
	began := time.Now()
	sealed, err := d.store.Get(ctx, name)
	<-d.requests
	r := response{sealed: sealed, err: err}
	if r.isAnswer() {
		d.noteAnswer(time.Since(began))
	}
	select {
	case responses <- r:
	case <-ctx.Done():
	}
}

func (d *downloader) hedgeDelay() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	return min(max(hedgeFactor*d.usualDuration, minHedgeDelay), maxHedgeDelay)
}

func (d *downloader) noteAnswer(duration time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.usualDuration += (duration - d.usualDuration) / 16
	d.lastAnswer = time.Now()
	d.downUntil = time.Time{}
}

// noteFailure takes the store for down unless it has answered others meanwhile, since one object may fail alone.
func (d *downloader) noteFailure(began time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	halfway := began.Add(time.Since(began) / 2)
	if d.lastAnswer.Before(halfway) {
		d.downUntil = time.Now().Add(downFor)
	}
}

func (d *downloader) isDown() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return time.Now().Before(d.downUntil)
}

// setProbing reports whether it has changed anything.
func (d *downloader) setProbing(isProbing bool) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	isChange := d.isProbing != isProbing
	d.isProbing = isProbing
	return isChange
}
