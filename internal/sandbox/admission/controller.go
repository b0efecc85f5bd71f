// Package admission decides when a sandbox may start. It owns the count of what this host has promised,
// and the queue of those that wait for room. Room in a project's quota is taken and returned together with it.
package admission

import (
	"context"
	"time"

	"ramet/internal/project/quota"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/tasks"
	"ramet/internal/sys/errdefs"
)

// WhenFull says what a request does if the host has no room for it.
type WhenFull int

const (
	// Wait joins the queue.
	Wait WhenFull = iota
	// Decline returns a *sandbox.Declined error, so that another node can be tried.
	Decline
)

// Config is what a Controller is made from.
type Config struct {
	Limits    sandbox.Limits
	Quotas    *quota.Tracker
	Host      sandbox.Host
	Ownership sandbox.Ownership
	Tasks     *tasks.Group
}

// Controller hands out reservations.
type Controller struct {
	Config
	// MeasurementWanted is sent when a request has to wait, and a new measurement might let it in.
	MeasurementWanted tasks.Signal

	room     *room
	unplaced demand
}

// New returns a controller that admits nothing before the first SetLoad.
func New(config Config) *Controller {
	return &Controller{Config: config, MeasurementWanted: tasks.NewSignal(), room: &room{limit: config.Limits.Committable()}}
}

// Reserve takes room in the project's quota, at once or not at all, and then waits for room on the host.
func (c *Controller) Reserve(ctx context.Context, project string, resources sandbox.Resources, timeout time.Duration) (*Reservation, error) {
	if c.Tasks.IsHostStopping() {
		return nil, sandbox.ErrStopping
	}
	reservation, err := c.takeQuota(project, resources)
	if err != nil {
		return nil, err
	}
	// The last measurement only gets more cautious as sandboxes are admitted on it.
	stale := time.AfterFunc(time.Millisecond, c.MeasurementWanted.Send)
	defer stale.Stop()
	if err := c.room.admit(ctx, project, resources, timeout); err != nil {
		reservation.Release()
		return nil, err
	}
	reservation.holdsRoom = true
	return reservation, nil
}

// ReserveAll calls Reserve a number of times, and returns all the reservations or none.
func (c *Controller) ReserveAll(ctx context.Context, project string, resources sandbox.Resources, count int) (Reservations, error) {
	var all Reservations
	for range count {
		reservation, err := c.Reserve(ctx, project, resources, c.Limits.QueueTimeout)
		if err != nil {
			all.Release()
			return nil, err
		}
		all = append(all, reservation)
	}
	return all, nil
}

// ReserveNow is Reserve without the wait. Its error is a *sandbox.Declined if the node has no room, or is draining.
func (c *Controller) ReserveNow(project string, resources sandbox.Resources) (*Reservation, error) {
	if c.Ownership.Draining() {
		return nil, sandbox.Decline(errdefs.New(errdefs.Unavailable, "node %s is draining", c.Ownership.Node()))
	}
	return c.ReserveEvenIfDraining(project, resources)
}

// ReserveEvenIfDraining is ReserveNow for a sandbox that no other node can take.
func (c *Controller) ReserveEvenIfDraining(project string, resources sandbox.Resources) (*Reservation, error) {
	if c.Tasks.IsHostStopping() {
		return nil, sandbox.Decline(sandbox.ErrStopping)
	}
	reservation, err := c.takeQuota(project, resources)
	if err != nil {
		return nil, err
	}
	obstacle := c.room.admitNow(resources)
	if obstacle != "" && c.Host.MemoryLeft() >= sandbox.StartReserve { // As in Reserve, the last measurement may be too cautious.
		c.room.setMemoryLeft(c.Host.MemoryLeft())
		obstacle = c.room.admitNow(resources)
	}
	if obstacle != "" {
		reservation.Release()
		return nil, sandbox.Decline(errdefs.New(errdefs.Unavailable, "on node %s, %s", c.Ownership.Node(), obstacle))
	}
	reservation.holdsRoom = true
	return reservation, nil
}

// Adopt counts a sandbox that is running already, whatever the limits.
func (c *Controller) Adopt(project string, resources sandbox.Resources) *Reservation {
	c.room.adopt(resources)
	c.Quotas.Adopt(project, resources.QuotaUse())
	return &Reservation{controller: c, project: project, resources: resources, holdsQuota: true, holdsRoom: true}
}

func (c *Controller) takeQuota(project string, resources sandbox.Resources) (*Reservation, error) {
	if err := c.Quotas.Take(project, resources.QuotaUse()); err != nil {
		return nil, err
	}
	return &Reservation{controller: c, project: project, resources: resources, holdsQuota: true}, nil
}

// SetLoad takes a new measurement of the host, and admits those that it has room for.
func (c *Controller) SetLoad(load sandbox.HostLoad) {
	c.room.setLoad(load)
}

// AdmitPoolEntry reports whether the host has the memory for one more entry in a pool, and counts it if so.
func (c *Controller) AdmitPoolEntry() bool {
	return c.room.admitPoolEntry()
}

// NoteUnplaced counts a request that waits for room on any node of a fleet, until done is called.
func (c *Controller) NoteUnplaced(project string, resources sandbox.Resources) (done func(), err error) {
	if err := c.unplaced.add(project, resources); err != nil {
		return nil, err
	}
	return func() { c.unplaced.remove(project, resources) }, nil
}

// Status is a Controller's state at one moment.
type Status struct {
	Promised quota.Use
	// Load is the last measurement, less what has been admitted since.
	Load sandbox.HostLoad
	// Queued requests wait for room on this host, and Unplaced ones for room on any.
	Queued   int
	Unplaced quota.Use
}

// Status returns the present state.
func (c *Controller) Status() Status {
	status := c.room.status()
	status.Unplaced = c.unplaced.sum()
	return status
}

// WaitingProjects returns the projects that have a queued or an unplaced request.
func (c *Controller) WaitingProjects() []string {
	return append(c.room.waitingProjects(), c.unplaced.projects()...)
}
