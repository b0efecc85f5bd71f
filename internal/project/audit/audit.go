// Package audit owns the audit log, which records who has asked for what, and how that request ended.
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

// Entry is one request. It holds nothing of the request's body.
type Entry struct {
	Number int64
	// At is when the request began.
	At time.Time
	// Project and Actor are empty for a caller without valid credentials.
	Project, Actor, Address string
	Operation, Target       string
	// Made is the id of what the request has made, if anything.
	Made string
	// Outcome is ok, or the code of the error.
	Outcome string
}

// Query selects entries, the newest first. A zero field selects all.
type Query struct {
	Project, Actor string
	// About is a part of the target, or the id of what was made.
	About  string
	Before int64
	Limit  int
}

// Store keeps entries.
type Store interface {
	// AppendAudit survives a power cut only if it is durable.
	AppendAudit(ctx context.Context, entries []Entry, durable bool) (written int, err error)
	Audit(ctx context.Context, query Query) ([]Entry, error)
}

// maxPending is reached only while the store fails.
const maxPending = 100_000

// Log keeps entries in memory until they are flushed, so that no command waits for the disk.
type Log struct {
	store Store
	// anonymous limits the entries of callers without a key, who could otherwise fill the disk.
	anonymous *rate.Limiter

	// flushing keeps the entries in order. It is taken before mu.
	flushing sync.Mutex
	mu       sync.Mutex
	pending  []Entry
	dropped  int
}

// New returns a log.
func New(store Store) *Log { return &Log{store: store, anonymous: rate.NewLimiter(1, 60)} }

// Add never waits. If it must drop entries, the log gets their number.
func (l *Log) Add(e Entry) {
	e.Target = strings.ToValidUTF8(fmt.Sprintf("%.500s", e.Target), "?")
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.pending) >= maxPending || (e.Actor == "" && !l.anonymous.Allow()) {
		l.dropped++
		return
	}
	l.pending = append(l.pending, e)
}

// Flush stores the pending entries. They then survive the server's death, but not a power cut.
func (l *Log) Flush(ctx context.Context) error {
	const durable = false
	return l.flush(ctx, durable)
}

// Sync is Flush, and waits until the entries are on the disk.
func (l *Log) Sync(ctx context.Context) error {
	const durable = true
	return l.flush(ctx, durable)
}

func (l *Log) flush(ctx context.Context, durable bool) error {
	l.flushing.Lock()
	defer l.flushing.Unlock()
	entries := l.takePending()
	written, err := l.store.AppendAudit(context.WithoutCancel(ctx), entries, durable)
	if err != nil {
		l.putBack(entries[written:])
	}
	return err
}

func (l *Log) takePending() []Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	entries := l.pending
	if l.dropped > 0 {
		entries = append(entries, Entry{At: time.Now(), Operation: "omitted", Target: fmt.Sprint(l.dropped, " requests"), Outcome: "rate_limited"})
	}
	l.pending = nil
	l.dropped = 0
	return entries
}

func (l *Log) putBack(entries []Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = append(entries, l.pending...)
}

// List returns a page of entries, the pending ones included.
func (l *Log) List(ctx context.Context, query Query) ([]Entry, error) {
	if err := l.Flush(ctx); err != nil {
		return nil, err
	}
	query.Before = cmp.Or(query.Before, math.MaxInt64)
	return l.store.Audit(ctx, query)
}
