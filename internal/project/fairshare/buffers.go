package fairshare

import (
	"context"
	"sync"
	"time"

	"ramet/internal/sys/errdefs"
)

// Uncounted is what one request or stream may hold outside the buffers, so that small ones never suffer for large ones.
const Uncounted = 64 << 10

// longestWait is how long a request waits for room before it is refused.
const longestWait = 10 * time.Second

// Buffers applies the package's rule to what the server holds in its own memory for requests and answers.
type Buffers struct {
	mu   sync.Mutex
	free int64
	held Holders
	// given is closed by the next Give. It is nil while nobody waits.
	given chan struct{}
}

// NewBuffers takes the bytes that all projects together may hold.
func NewBuffers(bytes int64) *Buffers { return &Buffers{free: bytes, held: make(Holders)} }

// Free returns what no project holds.
func (b *Buffers) Free() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.free
}

// Account is one project's part of the buffers. Its zero value has no limit.
type Account struct {
	buffers *Buffers
	project string
}

// Of returns a project's account.
func (b *Buffers) Of(project string) Account { return Account{buffers: b, project: project} }

// Take reports whether there is room for more bytes, and counts them if so.
func (a Account) Take(bytes int64) bool {
	if a.buffers == nil || bytes == 0 {
		return true
	}
	a.buffers.mu.Lock()
	defer a.buffers.mu.Unlock()
	return a.takeLocked(bytes)
}

func (a Account) takeLocked(bytes int64) bool {
	b := a.buffers
	if bytes > (Use{Held: b.held[a.project], Free: b.free}).Room() {
		return false
	}
	b.held[a.project] += bytes
	b.free -= bytes
	return true
}

// Give returns what was taken.
func (a Account) Give(bytes int64) {
	b := a.buffers
	if b == nil || bytes == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.free += bytes
	b.held[a.project] -= bytes
	if b.held[a.project] == 0 {
		delete(b.held, a.project)
	}
	if b.given != nil {
		close(b.given)
		b.given = nil
	}
}

// takeOrWatch returns nil if it has taken the bytes, or else a channel that says when to try again.
func (a Account) takeOrWatch(bytes int64) <-chan struct{} {
	a.buffers.mu.Lock()
	defer a.buffers.mu.Unlock()
	if a.takeLocked(bytes) {
		return nil
	}
	if a.buffers.given == nil {
		a.buffers.given = make(chan struct{})
	}
	return a.buffers.given
}

// Full is the refusal for lack of buffers.
func Full(code errdefs.Code) error {
	return errdefs.New(code, "the project's requests and unread answers fill its share of the server's buffers; "+
		"try again when some have ended, or ask the operator to raise --buffer-mib")
}

// Hold is what one request has of an account. It is not safe for concurrent use.
type Hold struct {
	account Account
	bytes   int64
}

// Hold returns an empty hold, which the caller releases.
func (a Account) Hold() *Hold { return &Hold{account: a} }

func counted(bytes int64) int64 { return max(0, bytes-Uncounted) }

// Take reports whether there is room for more bytes, and counts them if so.
func (h *Hold) Take(bytes int64) bool {
	if !h.account.Take(counted(h.bytes+bytes) - counted(h.bytes)) {
		return false
	}
	h.bytes += bytes
	return true
}

// Await is Take for a request that has done nothing yet, and can wait a little.
func (h *Hold) Await(ctx context.Context, bytes int64) error {
	if h.Take(bytes) {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, longestWait, Full(errdefs.RateLimited))
	defer cancel()
	for {
		given := h.account.takeOrWatch(counted(h.bytes+bytes) - counted(h.bytes))
		if given == nil {
			h.bytes += bytes
			return nil
		}
		select {
		case <-given:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Give returns some of what was taken.
func (h *Hold) Give(bytes int64) {
	h.account.Give(counted(h.bytes) - counted(h.bytes-bytes))
	h.bytes -= bytes
}

// Release returns all that was taken. The hold can then be used again.
func (h *Hold) Release() { h.Give(h.bytes) }
