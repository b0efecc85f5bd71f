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

	"ramet/internal/fleet/region"
	"ramet/internal/sys/errdefs"
)

// briefQueue is how long a create waits for room in a region while there are others to try.
const briefQueue = 250 * time.Millisecond

// creation is one caller's.
type creation struct {
	*Edge
	request *http.Request
	body    []byte
	// lacking is the first answer that a template, a snapshot or the like is not there.
	lacking  *answer
	failures map[*upstream]error
}

// create goes round the regions, nearest first. From the second round on, it waits for room.
func (e *Edge) create(w http.ResponseWriter, r *http.Request) {
	body, refusal := e.readBody(w, r)
	if refusal != nil {
		refuse(w, refusal)
		return
	}
	var asked struct{ Name, Snapshot, Group, TemplateID string }
	_ = json.Unmarshal(body, &asked) // The region says what is wrong with it.
	regions, tied := e.nearestFirst(r), cmp.Or(e.ownerOf(asked.Snapshot), e.ownerOf(asked.Group), e.ownerOf(asked.TemplateID))
	if tied == nil && asked.Name != "" { // The region that has the name refuses it, or knows this for a repetition.
		tied, _ = e.search(r, "sandboxes", asked.Name)
	}
	if tied != nil {
		regions = []*upstream{tied}
	}
	r.Header.Set(idempotencyHeader, cmp.Or(r.Header.Get(idempotencyHeader), rand.Text()))
	ctx, cancel := context.WithTimeout(r.Context(), e.settings.Deadline.Duration)
	defer cancel()
	c := &creation{Edge: e, request: r, body: body, failures: make(map[*upstream]error)}
	for queue := briefQueue; ctx.Err() == nil; queue = min(4*queue, 5*time.Second) {
		var again []*upstream
		for i, u := range regions {
			if final, lacks := c.try(ctx, u, queue, i == len(regions)-1); final != nil {
				final.write(w)
				return
			} else if !lacks {
				again = append(again, u)
			}
		}
		if regions = again; !slices.ContainsFunc(regions, func(u *upstream) bool { return u.health.Load().hush.Err() == nil }) || !sleep(ctx, briefQueue) {
			break
		}
	}
	c.giveUp(w)
}

const idempotencyHeader = "Idempotency-Key"

// try returns the answer if that is the caller's to have.
func (c *creation) try(ctx context.Context, u *upstream, queue time.Duration, isLast bool) (final *answer, lacks bool) {
	hush := u.health.Load().hush
	if hush.Err() != nil || ctx.Err() != nil {
		c.failures[u] = cmp.Or(c.failures[u], errSilent)
		return nil, false
	}
	if deadline, _ := ctx.Deadline(); !isLast { // One that hangs must leave time for the next.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	ctx, cancel := until(ctx, hush)
	defer cancel()
	c.request.Header.Set(region.AttemptHeader, rand.Text())
	c.request.Header.Set(region.QueueHeader, queue.String())
	a, err := u.ask(ctx, c.request, c.body)
	switch {
	case err == nil && a.status == http.StatusNotFound:
		c.lacking = cmp.Or(c.lacking, a)
		delete(c.failures, u)
		return nil, true
	case err == nil && a.status < 500 && (a.status != http.StatusUnauthorized || u == c.home): // Another may not have heard of a new key.
		return a, false
	case err == nil && a.status == http.StatusUnauthorized:
		c.lacking = cmp.Or(c.lacking, a)
		return nil, true
	case err == nil:
		c.failures[u] = a
	default:
		c.failures[u] = errSilent // Callers are not told its address.
	}
	if !isUnsent(err) && (err != nil || !a.isFull()) {
		c.withdraw(u, c.request)
	}
	return nil, false
}

// isFull only spares a region the withdrawals of what it has surely not made.
func (a *answer) isFull() bool {
	return a.status == http.StatusServiceUnavailable && strings.Contains(string(a.body), "room for")
}

func (c *creation) giveUp(w http.ResponseWriter) {
	var said []string
	for _, u := range c.regions {
		if failure := c.failures[u]; failure != nil {
			if a, is := errors.AsType[*answer](failure); is {
				var refusal struct{ Message, Error string }
				_ = json.Unmarshal(a.body, &refusal) // Then its status will do.
				failure = errors.New(cmp.Or(refusal.Message, refusal.Error, http.StatusText(a.status)))
			}
			said = append(said, fmt.Sprintf("%s: %.200s", u.name, failure))
		}
	}
	if len(said) == 0 && c.lacking != nil {
		c.lacking.write(w)
		return
	} else if c.lacking != nil {
		said = append(said, "the others lack something that it names")
	}
	refuse(w, errdefs.New(errdefs.Unavailable, "no region has made it (%s)", strings.Join(said, "; ")))
}

const (
	mostWithdrawals = 10000
	withdrawFor     = time.Hour
)

// withdrawalGaps come after answers, since the create itself may reach a region that hung only after its withdrawal.
var withdrawalGaps = []time.Duration{time.Second, 4 * time.Second, 15 * time.Second, time.Minute}

// withdraw deletes in the background what an attempt may have made. If that fails, its time to live ends it.
func (e *Edge) withdraw(u *upstream, create *http.Request) {
	request := nativeLike(create, http.MethodPost, "/withdrawals")
	body, _ := json.Marshal(map[string]string{"idempotency_key": create.Header.Get(idempotencyHeader), "attempt": create.Header.Get(region.AttemptHeader)}) // Strings always encode.
	select {
	case e.withdrawals <- struct{}{}:
	default:
		return
	}
	e.tasks.Go(func() {
		defer func() { <-e.withdrawals }()
		ctx, cancel := context.WithTimeout(e.ctx, withdrawFor)
		defer cancel()
		for gaps, gap := withdrawalGaps, time.Duration(0); sleep(ctx, gap); {
			a, err := u.askBriefly(ctx, request, body)
			if gap = probeInterval; err != nil || a.status >= 500 || a.status == http.StatusTooManyRequests {
				continue
			}
			var result struct{ Deleted bool }
			if a.status != http.StatusOK || json.Unmarshal(a.body, &result) != nil || result.Deleted || len(gaps) == 0 {
				return
			}
			gap, gaps = gaps[0], gaps[1:]
		}
		e.log.Warn("a sandbox may be left behind until its time runs out", "region", u.name)
	})
}
