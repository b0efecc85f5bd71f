package ramet

import (
	"cmp"
	"context"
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

// HoldGroup renews a group's lease until ctx ends, or the server refuses.
func (c *Client) HoldGroup(ctx context.Context, id string) error {
	for wait := time.Second; ; {
		group, err := c.RenewGroup(ctx, id)
		var broken *ConnectionError
		if err == nil {
			wait = time.Duration(group.LeaseMS) * time.Millisecond / 4
		} else if !Is(err, Stopping) && (!errors.As(err, &broken) || !c.reached.Load()) {
			return err
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// DeleteGroup deletes a group with all its sandboxes, paused and persistent ones too.
func (c *Client) DeleteGroup(ctx context.Context, id string) error {
	return c.end(ctx, request{method: http.MethodDelete, path: groupPath(id)})
}
