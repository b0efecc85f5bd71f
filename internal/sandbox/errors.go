package sandbox

import (
	"errors"
	"syscall"

	"ramet/internal/sys/errdefs"
)

var (
	// ErrStopping ends the requests that are in progress when the server stops.
	ErrStopping = errdefs.New(errdefs.Stopping, "the server is stopping; its sandboxes run on")
	// ErrMigrating has the class that tells a client to go on where it was.
	ErrMigrating = errdefs.New(errdefs.Stopping, "the sandbox is moving to another node, and runs on there")
	// ErrReplaced ends the requests that were in progress on a sandbox's old machine.
	ErrReplaced = errdefs.New(errdefs.Conflict, "the sandbox's state was replaced while this ran")
	// ErrFallingBack is for a sandbox that has lost its machine, until its last step has become its save.
	ErrFallingBack = errdefs.New(errdefs.Unavailable, "the sandbox has lost its machine, and could not go back to its last step yet; the server's log says why")
	// ErrAgentSilent is for a guest whose agent cannot be reached.
	ErrAgentSilent = errdefs.New(errdefs.GuestFailed, "the sandbox's agent has stopped answering")
	// ErrKeyReused refuses an idempotency key that came with another request before.
	ErrKeyReused = errdefs.New(errdefs.Conflict, "this Idempotency-Key was used for a different request")
	// ErrStaysWithGPUs refuses a migration.
	ErrStaysWithGPUs = NoMemoryWithGPUs("way to move", "pause it with files_only, and it resumes on another node")
)

// NoSandbox is the error for an id or a name that leads nowhere.
func NoSandbox(idOrName string) error {
	return errdefs.New(errdefs.NotFound, "there is no sandbox %.40q", idOrName)
}

// NotPaused is the error for a call that is only for paused sandboxes.
func NotPaused(id string) error {
	return errdefs.New(errdefs.NotFound, "there is no paused sandbox %s: it is running", id)
}

// NoMemoryWithGPUs refuses what needs a sandbox's memory to be saved. With GPUs, a part of that state is in the devices.
func NoMemoryWithGPUs(what, remedy string) error {
	return errdefs.New(errdefs.Conflict, "a sandbox with GPUs has no %s, since its memory cannot be saved; %s", what, remedy)
}

// IsGone reports whether an error says that the sandbox has ended, or never was.
func IsGone(err error) bool {
	return errdefs.Is(err, errdefs.NotFound) || errdefs.Is(err, errdefs.SandboxEnded)
}

// ExplainFullDisk words the host's ENOSPC for a caller, and returns any other error as it is.
func ExplainFullDisk(err error) error {
	if errors.Is(err, syscall.ENOSPC) {
		return errdefs.New(errdefs.NoSpace, "the host's disk has no room for the snapshot")
	}
	return err
}

// Declined says that a node has done nothing, and that another may be asked.
type Declined struct {
	Why *errdefs.Error
}

// Decline wraps the reason for a Declined.
func Decline(why error) error {
	return &Declined{Why: errdefs.From(why)}
}

func (d *Declined) Error() string { return d.Why.Message }
func (d *Declined) Unwrap() error { return d.Why }

// IsDeclined reports whether an error is a Declined.
func IsDeclined(err error) bool {
	_, declined := errors.AsType[*Declined](err)
	return declined
}

// OwnedElsewhere says that another node owns the sandbox. A caller sees it as ErrMigrating.
type OwnedElsewhere struct {
	Node string
}

func (e OwnedElsewhere) Error() string { return e.Unwrap().Error() }
func (OwnedElsewhere) Unwrap() error   { return ErrMigrating }

// OwnerIn returns the node that an OwnedElsewhere error names.
func OwnerIn(err error) (node string, found bool) {
	elsewhere, found := errors.AsType[OwnedElsewhere](err)
	return elsewhere.Node, found
}
