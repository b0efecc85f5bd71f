package admission

import (
	"ramet/internal/project/quota"
	"ramet/internal/sandbox"
)

// Reservation is one sandbox's room on the host and in its project's quota. It has one owner at a time.
// Whoever obtains one defers Release, which does nothing once the room has been transferred.
type Reservation struct {
	controller *Controller
	project    string
	resources  sandbox.Resources
	holdsQuota bool
	holdsRoom  bool
}

// Transfer moves the room to a new reservation.
func (r *Reservation) Transfer() *Reservation {
	next := *r
	r.holdsQuota = false
	r.holdsRoom = false
	return &next
}

// Release returns all that the reservation still holds.
func (r *Reservation) Release() {
	r.ReleaseQuota()
	if r.holdsRoom {
		r.holdsRoom = false
		r.controller.room.release(r.resources)
	}
}

// ReleaseQuota returns only the project's part.
func (r *Reservation) ReleaseQuota() {
	if r.holdsQuota {
		r.holdsQuota = false
		r.controller.Quotas.Give(r.project, r.resources.QuotaUse())
	}
}

// Resize takes room for both the present size and another, at once or not at all.
// The caller must call settle with one of the two, which returns the rest.
func (r *Reservation) Resize(to sandbox.Resources) (settle func(final sandbox.Resources), err error) {
	c := r.controller
	either := sandbox.Resources{CPUs: max(r.resources.CPUs, to.CPUs), MemoryMiB: max(r.resources.MemoryMiB, to.MemoryMiB)}
	beyond := func(size sandbox.Resources) quota.Use {
		return quota.Use{CPUs: either.CPUs - size.CPUs, MemoryMiB: either.MemoryMiB - size.MemoryMiB}
	}
	if err := c.Quotas.Take(r.project, beyond(r.resources)); err != nil {
		return nil, err
	}
	if err := c.room.grow(beyond(r.resources)); err != nil {
		c.Quotas.Give(r.project, beyond(r.resources))
		return nil, err
	}
	settle = func(final sandbox.Resources) {
		c.Quotas.Give(r.project, beyond(final))
		c.room.shrink(beyond(final))
		r.resources = final
	}
	return settle, nil
}

// Reservations are those of a fork's children.
type Reservations []*Reservation

// Release releases each.
func (all Reservations) Release() {
	for _, reservation := range all {
		reservation.Release()
	}
}
