package native

import (
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// Idle says what becomes of a sandbox that nobody uses.
type Idle struct {
	AfterMS             int64  `json:"after_ms,omitempty" minimum:"0" maximum:"2592000000" doc:"How long it may go without a request, a stream or traffic on a port. Default: for ever"`
	Action              string `json:"action,omitempty" enum:"pause,delete" doc:"Default: pause"`
	DeletePausedAfterMS int64  `json:"delete_paused_after_ms,omitempty" minimum:"0" maximum:"315360000000" doc:"How long any pause may last. Default: for ever"`
	FilesOnly           bool   `json:"files_only,omitempty" doc:"Keep only its files in a pause for idleness, or at its deadline"`
}

// UpdateSandbox changes what it names of a running or paused sandbox.
type UpdateSandbox struct {
	TTLMS  *int64            `json:"ttl_ms,omitempty" minimum:"1" maximum:"2592000000" doc:"The new time to live, from now"`
	NoTTL  bool              `json:"no_ttl,omitempty" doc:"Take its deadline away"`
	Labels map[string]string `json:"labels,omitempty" doc:"Replaces all of them"`
	Idle   *Idle             `json:"idle,omitempty"`
}

func (i Idle) settings() sandbox.Idle {
	return sandbox.Idle{
		After:             milliseconds(i.AfterMS),
		Delete:            i.Action == "delete",
		FilesOnly:         i.FilesOnly,
		DeletePausedAfter: milliseconds(i.DeletePausedAfterMS),
	}
}

func describeIdle(i sandbox.Idle) *Idle {
	if i == (sandbox.Idle{}) {
		return nil
	}
	described := &Idle{
		AfterMS:             i.After.Milliseconds(),
		Action:              "pause",
		DeletePausedAfterMS: i.DeletePausedAfter.Milliseconds(),
		FilesOnly:           i.FilesOnly,
	}
	if i.Delete {
		described.Action = "delete"
	}
	return described
}

func ttlOf(ttlMS *int64, noTTL bool) (time.Duration, error) {
	if !noTTL {
		return milliseconds(orZero(ttlMS)), nil
	}
	if ttlMS != nil {
		return 0, errdefs.Field("no_ttl", "does not go with ttl_ms")
	}
	return sandbox.NoTTL, nil
}
