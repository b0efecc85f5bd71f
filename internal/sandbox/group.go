package sandbox

import (
	"time"

	"ramet/internal/sys/errdefs"
)

// Group is a set of sandboxes that are all deleted when its lease runs out.
type Group struct {
	ID, Project string
	Lease       time.Duration
	CreatedAt   time.Time
	// Ending is stored before the first member is deleted.
	Ending bool
	// Deadline is not stored. No client can renew while the server is down, so a start renews every lease.
	Deadline time.Time
}

// Limits on groups.
const (
	DefaultLease = time.Minute
	MaxGroups    = 10000
)

// NoGroup is the error for an id that leads nowhere.
func NoGroup(id string) error {
	return errdefs.New(errdefs.NotFound, "there is no group %.40q; its lease may have run out", id)
}
