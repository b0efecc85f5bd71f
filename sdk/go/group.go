package ramet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"
)

// Group is a set of sandboxes that are all deleted when its lease runs out. Forks join their parent's.
type Group struct {
	ID        string    `json:"id"`
	LeaseMS   int64     `json:"lease_ms"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at"`
}

func groupPath(id string) string { return api + "/groups/" + segment(id) }

// CreateGroup returns an empty group. A zero lease is one minute.
func (c *Client) CreateGroup(ctx context.Context, lease time.Duration) (group Group, err error) {
	err = c.call(ctx, request{method: http.MethodPost, path: api + "/groups", json: struct {
		Lease int64 `json:"lease_ms,omitempty"`
	}{milliseconds(lease)}}, &group)
	return group, err
}

// GetGroup describes a group.
func (c *Client) GetGroup(ctx context.Context, id string) (Group, error) {
	return answerTo[Group](ctx, c, request{method: http.MethodGet, path: groupPath(id)})
}

// ListGroups returns the project's groups, oldest first.
func (c *Client) ListGroups(ctx context.Context) ([]Group, error) {
	var answer struct {
		Groups  []Group  `json:"groups"`
		Missing []string `json:"missing_regions"`
	}
	err := c.call(ctx, request{method: http.MethodGet, path: api + "/groups"}, &answer)
	return answer.Groups, cmp.Or(err, incomplete(answer.Missing))
}

// RenewGroup starts a group's lease anew.
func (c *Client) RenewGroup(ctx context.Context, id string) (group Group, err error) {
	err = c.call(ctx, request{method: http.MethodPost, path: groupPath(id) + "/renew", repeatable: true}, &group)
	return group, err
}

// The bounds of the time for one try at a renewal, which is otherwise a quarter of the lease.
const (
	shortestRenewal = time.Second
	longestRenewal  = 5 * time.Second
)

// HoldGroup renews a group's lease until ctx ends, the group is gone or the key is refused. It outlasts any other failure.
func (c *Client) HoldGroup(ctx context.Context, id string) error {
	var lease time.Duration // It is zero until the first renewal.
	for {
		group, err := c.tryRenewal(ctx, id, lease)
		wait := min(cmp.Or(lease/4, longestPause), longestPause)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil:
			lease = time.Duration(group.LeaseMS) * time.Millisecond
			wait = lease / 4
		case Is(err, NotFound), Is(err, Unauthenticated), Is(err, PermissionDenied):
			return err
		case lease == 0 && c.looksMisdirected(err):
			return err
		default:
			c.Close() // An outage may have killed them all, and each would cost a try.
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (c *Client) tryRenewal(ctx context.Context, id string, lease time.Duration) (group Group, err error) {
	limit := longestRenewal
	if lease > 0 {
		limit = min(max(lease/4, shortestRenewal), longestRenewal)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	response, err := c.once(ctx, request{method: http.MethodPost, path: groupPath(id) + "/renew"})
	if err != nil {
		return group, err
	}
	err = json.NewDecoder(response.Body).Decode(&group)
	if err == nil && group.LeaseMS <= 0 {
		err = errors.New("the answer is not a group")
	}
	return group, connectionError(errors.Join(err, discard(response)))
}

// looksMisdirected tells a wrong URL or id from a server that is in trouble.
func (c *Client) looksMisdirected(err error) bool {
	var refusal *Error
	if errors.As(err, &refusal) {
		return refusal.Status < http.StatusInternalServerError && refusal.Status != http.StatusTooManyRequests
	}
	return !c.reached.Load() && !errors.Is(err, context.DeadlineExceeded)
}

// DeleteGroup deletes a group with all its sandboxes, paused and persistent ones too.
func (c *Client) DeleteGroup(ctx context.Context, id string) error {
	return c.end(ctx, request{method: http.MethodDelete, path: groupPath(id)})
}
