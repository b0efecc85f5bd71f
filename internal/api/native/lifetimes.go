package native

import (
	"context"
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
	return sandbox.Idle{After: time.Duration(i.AfterMS) * time.Millisecond, Delete: i.Action == "delete", FilesOnly: i.FilesOnly, DeletePausedAfter: time.Duration(i.DeletePausedAfterMS) * time.Millisecond}
}

func describeIdle(i sandbox.Idle) *Idle {
	if i == (sandbox.Idle{}) {
		return nil
	}
	return &Idle{i.After.Milliseconds(), map[bool]string{false: "pause", true: "delete"}[i.Delete], i.DeletePausedAfter.Milliseconds(), i.FilesOnly}
}

func ttlOf(milliseconds *int64, none bool) (time.Duration, error) {
	if !none {
		return time.Duration(orZero(milliseconds)) * time.Millisecond, nil
	} else if milliseconds != nil {
		return 0, errdefs.Field("no_ttl", "does not go with ttl_ms")
	}
	return sandbox.NoTTL, nil
}

func (s *server) updateSandbox(ctx context.Context, in *struct {
	InSandbox
	Body UpdateSandbox
}) (*body[Sandbox], error) {
	ttl, err := ttlOf(in.Body.TTLMS, in.Body.NoTTL)
	if err != nil {
		return nil, err
	}
	update := sandbox.Update{TTL: ttl, Labels: in.Body.Labels}
	if in.Body.Idle != nil {
		update.Idle = new(in.Body.Idle.settings())
	}
	return described(s.Sandboxes.Update(ctx, keyOf(ctx).Project, in.ID, update))
}
