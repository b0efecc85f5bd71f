package ramet

import (
	"context"
	"encoding/json"
	"math"
	"net/http"
	"time"
)

// NoTTL is the time to live of a sandbox that has no deadline, for Create and SetTTL.
const NoTTL = time.Duration(math.MaxInt64)

type ttl struct {
	MS   int64 `json:"ttl_ms,omitempty"`
	None bool  `json:"no_ttl,omitempty"`
}

func ttlOf(d time.Duration) ttl {
	if d == NoTTL {
		return ttl{None: true}
	}
	return ttl{MS: milliseconds(d)}
}

// Idle says what becomes of a sandbox that nobody uses. A zero time never comes.
type Idle struct {
	// After so long without a request, a stream or traffic on a port, it is paused, or with Delete deleted.
	After  time.Duration
	Delete bool
	// DeletePausedAfter holds for any pause.
	DeletePausedAfter time.Duration
	// FilesOnly holds for a pause for idleness, or at its deadline.
	FilesOnly bool
}

type idleJSON struct {
	After             int64  `json:"after_ms,omitempty"`
	Action            string `json:"action,omitempty"`
	DeletePausedAfter int64  `json:"delete_paused_after_ms,omitempty"`
	FilesOnly         bool   `json:"files_only,omitempty"`
}

// MarshalJSON writes the API's form.
func (i Idle) MarshalJSON() ([]byte, error) {
	return json.Marshal(idleJSON{milliseconds(i.After), map[bool]string{true: "delete"}[i.Delete], milliseconds(i.DeletePausedAfter), i.FilesOnly})
}

// UnmarshalJSON reads it.
func (i *Idle) UnmarshalJSON(encoded []byte) error {
	var read idleJSON
	err := json.Unmarshal(encoded, &read)
	*i = Idle{time.Duration(read.After) * time.Millisecond, read.Action == "delete", time.Duration(read.DeletePausedAfter) * time.Millisecond, read.FilesOnly}
	return err
}

func (s *Sandbox) update(ctx context.Context, change any) (*Sandbox, error) {
	return s.client.sandboxCall(ctx, request{method: http.MethodPatch, path: s.path(), repeatable: true, json: change})
}

// SetTTL makes the sandbox live for so long from now, and returns it as it then is.
func (s *Sandbox) SetTTL(ctx context.Context, d time.Duration) (*Sandbox, error) {
	if d == 0 {
		d = -1 // for the server to refuse
	}
	return s.update(ctx, ttlOf(d))
}

// SetIdle replaces what becomes of the sandbox when nobody uses it.
func (s *Sandbox) SetIdle(ctx context.Context, idle Idle) (*Sandbox, error) {
	return s.update(ctx, map[string]Idle{"idle": idle})
}

// SetLabels replaces all of the sandbox's.
func (s *Sandbox) SetLabels(ctx context.Context, labels map[string]string) (*Sandbox, error) {
	if labels == nil {
		labels = map[string]string{}
	}
	return s.update(ctx, map[string]any{"labels": labels})
}
