package edge

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"ramet/internal/fleet/routing"
	"ramet/internal/sys/errdefs"
)

const (
	// A create waits for capacity in a region for firstQueue in the first round, and for longer in each later round.
	firstQueue   = 250 * time.Millisecond
	longestQueue = 5 * time.Second

	idempotencyHeader = "Idempotency-Key"
)

// creation is one caller's create, which goes round the regions.
type creation struct {
	edge    *Edge
	request *http.Request
	body    []byte
	// candidates are the regions that may still make the sandbox, nearest first.
	candidates []*upstream
	// lacking is the first response that says that a template, a snapshot, the key or the like is not there.
	lacking  *response
	failures map[*upstream]error
}

func (e *Edge) create(w http.ResponseWriter, r *http.Request) {
	body, refusal := e.readBody(w, r)
	if refusal != nil {
		refuse(w, refusal)
		return
	}
	c := &creation{edge: e, request: r, body: body, candidates: e.candidatesFor(r, body), failures: make(map[*upstream]error)}
	if r.Header.Get(idempotencyHeader) == "" {
		r.Header.Set(idempotencyHeader, rand.Text())
	}
	ctx, cancel := context.WithTimeout(r.Context(), e.settings.Deadline.Duration)
	defer cancel()
	for queue := firstQueue; ctx.Err() == nil; queue = min(4*queue, longestQueue) {
		if final := c.tryEach(ctx, queue); final != nil {
			final.write(w)
			return
		}
		if !slices.ContainsFunc(c.candidates, (*upstream).isResponsive) {
			break
		}
		sleep(ctx, firstQueue)
	}
	c.giveUp(w)
}

// candidatesFor returns the one region to which a create's body ties it, or else all regions.
func (e *Edge) candidatesFor(r *http.Request, body []byte) []*upstream {
	var asked struct{ Name, Snapshot, Group, TemplateID string }
	_ = json.Unmarshal(body, &asked) // The region says what is wrong with the body.
	only := cmp.Or(e.ownerOf(asked.Snapshot), e.ownerOf(asked.Group), e.ownerOf(asked.TemplateID))
	if only == nil && asked.Name != "" { // The region that has the name refuses the create, or knows it for a repetition.
		only, _ = e.search(r, sandboxes, asked.Name)
	}
	if only != nil {
		return []*upstream{only}
	}
	return e.nearestFirst(r)
}

// tryEach is one round. It returns the response for the caller, or nil, and drops the candidates that lack something.
func (c *creation) tryEach(ctx context.Context, queue time.Duration) *response {
	var remaining []*upstream
	for i, u := range c.candidates {
		timeout := timeLeft(ctx)
		if i < len(c.candidates)-1 {
			timeout /= 2 // A region that hangs must leave time for the next.
		}
		got := c.try(ctx, u, queue, timeout)
		switch {
		case got == nil:
			remaining = append(remaining, u)
		case got.status == http.StatusNotFound:
			c.lacking = cmp.Or(c.lacking, got)
			delete(c.failures, u)
		case got.status == http.StatusUnauthorized && u != c.edge.defaultRegion: // It may not have heard of a new key yet.
			c.lacking = cmp.Or(c.lacking, got)
		default:
			return got
		}
	}
	c.candidates = remaining
	return nil
}

func timeLeft(ctx context.Context) time.Duration {
	deadline, _ := ctx.Deadline()
	return time.Until(deadline)
}

// try makes one attempt in a region. If the region fails, try records that, withdraws the attempt, and returns nil.
func (c *creation) try(ctx context.Context, u *upstream, queue, timeout time.Duration) *response {
	responsive := u.health.Load().responsive
	if responsive.Err() != nil || ctx.Err() != nil {
		if c.failures[u] == nil {
			c.failures[u] = errSilent
		}
		return nil
	}
	ctx, stop := context.WithTimeout(ctx, timeout)
	defer stop()
	ctx, cancel := until(ctx, responsive)
	defer cancel()

	c.request.Header.Set(routing.AttemptHeader, rand.Text())
	c.request.Header.Set(routing.QueueHeader, queue.String())
	got, err := u.send(ctx, c.request, c.body)
	if err != nil {
		c.failures[u] = errSilent // The error itself would tell the caller the region's address.
		if !isUnsent(err) {
			c.edge.withdraw(u, c.request)
		}
		return nil
	}
	if got.status < http.StatusInternalServerError {
		return got
	}
	c.failures[u] = got
	if !got.isFull() {
		c.edge.withdraw(u, c.request)
	}
	return nil
}

// isFull only spares a region the withdrawals of what it has surely not made.
func (r *response) isFull() bool {
	return r.status == http.StatusServiceUnavailable && strings.Contains(string(r.body), "room for")
}

func (c *creation) giveUp(w http.ResponseWriter) {
	var reasons []string
	for _, u := range c.edge.regions {
		if failure := c.failures[u]; failure != nil {
			reasons = append(reasons, fmt.Sprintf("%s: %.200s", u.name, messageOf(failure)))
		}
	}
	if c.lacking != nil && len(reasons) == 0 {
		c.lacking.write(w)
		return
	}
	if c.lacking != nil {
		reasons = append(reasons, "the others lack something that it names")
	}
	refuse(w, errdefs.New(errdefs.Unavailable, "no region has made it (%s)", strings.Join(reasons, "; ")))
}

func messageOf(failure error) string {
	got, isResponse := errors.AsType[*response](failure)
	if !isResponse {
		return failure.Error()
	}
	var refusal struct{ Message, Error string }
	_ = json.Unmarshal(got.body, &refusal) // Without a message, the status will do.
	return cmp.Or(refusal.Message, refusal.Error, http.StatusText(got.status))
}
