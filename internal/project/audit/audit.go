// Package audit records who has asked for what, and how that ended.
package audit

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Entry is one request. It holds nothing of that one's body.
type Entry struct {
	Number int64
	// At is when it began.
	At time.Time
	// Project and Actor are empty for a stranger.
	Project, Actor, Address string
	Operation, Target       string
	// Made is the id of what it has made, if anything.
	Made string
	// Outcome is ok, or the code of its error.
	Outcome string
}

// Query selects entries, newest first. A zero field selects all.
type Query struct {
	Project, Actor string
	// About is a part of the target, or what was made.
	About  string
	Before int64
	Limit  int
}

// Store keeps entries.
type Store interface {
	// AppendAudit survives a power cut if it is durable.
	AppendAudit(ctx context.Context, entries []Entry, durable bool) (written int, err error)
	Audit(ctx context.Context, query Query) ([]Entry, error)
}

// Log keeps entries in memory until they are flushed, so that no command waits for the disk.
type Log struct {
	store Store
	// strangers keeps anyone without a key from filling the disk.
	strangers *rate.Limiter
	flushing  sync.Mutex

	mu      sync.Mutex
	waiting []Entry
	dropped int
}

// maxWaiting is reached only while the store fails.
const maxWaiting = 100_000

// New returns a log.
func New(store Store) *Log { return &Log{store: store, strangers: rate.NewLimiter(1, 60)} }

// Add never waits. Of what it leaves out, it records the number.
func (l *Log) Add(e Entry) {
	e.Target = strings.ToValidUTF8(fmt.Sprintf("%.500s", e.Target), "?")
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) >= maxWaiting || (e.Actor == "" && !l.strangers.Allow()) {
		l.dropped++
	} else {
		l.waiting = append(l.waiting, e)
	}
}

// Flush stores what has been added.
func (l *Log) Flush(ctx context.Context, durable bool) error {
	l.flushing.Lock()
	defer l.flushing.Unlock()
	l.mu.Lock()
	entries := l.waiting
	if l.dropped > 0 {
		entries = append(entries, Entry{At: time.Now(), Operation: "omitted", Target: fmt.Sprint(l.dropped, " requests"), Outcome: "rate_limited"})
	}
	l.waiting, l.dropped = nil, 0
	l.mu.Unlock()
	written, err := l.store.AppendAudit(context.WithoutCancel(ctx), entries, durable)
	if err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.waiting = append(entries[written:], l.waiting...)
	}
	return err
}

// List includes what was waiting.
func (l *Log) List(ctx context.Context, query Query) ([]Entry, error) {
	if err := l.Flush(ctx, false); err != nil {
		return nil, err
	}
	query.Before = cmp.Or(query.Before, math.MaxInt64)
	return l.store.Audit(ctx, query)
}
