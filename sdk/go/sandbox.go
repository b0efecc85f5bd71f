package ramet

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"time"
)

// State is where a sandbox is in its life.
type State string

// The states. AnyState is only for List.
const (
	Running  State = "running"
	Paused   State = "paused"
	Ended    State = "ended"
	AnyState State = "all"
)

// Sandbox is an isolated Linux machine. Its fields are as of the call that returned it.
type Sandbox struct {
	ID           string     `json:"id"`
	Name         string     `json:"name,omitempty"`
	State        State      `json:"state"`
	Persistent   bool       `json:"persistent"`
	ParentID     string     `json:"parent_id,omitempty"`
	Template     string     `json:"template"`
	Image        string     `json:"image,omitempty"`
	Isolation    string     `json:"isolation"`
	CPUs         int        `json:"cpus"`
	MemoryMiB    int        `json:"memory_mib"`
	DiskMiB      int        `json:"disk_mib"`
	MaxProcesses int        `json:"max_processes"`
	CreatedAt    time.Time  `json:"created_at"`
	ExpiresAt    time.Time  `json:"expires_at"`
	EndedAt      *time.Time `json:"ended_at,omitempty"`
	Group        string     `json:"group,omitempty"`
	History      *History   `json:"history,omitempty"`
	Network      Network    `json:"network"`
	// AccessToken works as an APIKey, for only this sandbox's commands, code, files and ports.
	AccessToken string `json:"access_token,omitempty"`
	// MachineID names its cgroup on the host.
	MachineID string `json:"machine_id"`
	// Notice says why the server paused it unasked, or took it back to its last pause.
	Notice string `json:"notice,omitempty"`
	// EndReason is deleted, expired, promoted, out_of_memory, memory_pressure, disk_pressure, guest_failed or lost.
	EndReason string `json:"end_reason,omitempty"`
	EndDetail string `json:"end_detail,omitempty"`

	client *Client
}

// CreateOptions describes a new sandbox. A zero field takes the server's default.
type CreateOptions struct {
	// Template is base, code-interpreter, or one of the project's as NAME or NAME:TAG.
	Template string `json:"template,omitempty"`
	// Image is an OCI image in its place, which is pulled unless it is there. RegistryLogins are by registry.
	Image          string           `json:"image,omitempty"`
	RegistryLogins map[string]Login `json:"registry_logins,omitempty"`
	Isolation      string           `json:"isolation,omitempty"`
	CPUs           int              `json:"cpus,omitempty"`
	MemoryMiB      int              `json:"memory_mib,omitempty"`
	DiskMiB        int              `json:"disk_mib,omitempty"`
	MaxProcesses   int              `json:"max_processes,omitempty"`
	// Name is unique in the project, and works wherever an id does.
	Name string `json:"name,omitempty"`
	// Persistent makes it pause, and not end, when it is closed or its time runs out.
	Persistent bool `json:"persistent,omitempty"`
	// Snapshot is one to start from, with its template and size. FilesOnly boots afresh on its files.
	Snapshot  string `json:"snapshot,omitempty"`
	FilesOnly bool   `json:"files_only,omitempty"`
	// Group is one with whose lease it ends.
	Group string `json:"group,omitempty"`
	// History, if set, has each command and cell leave a step.
	History *History `json:"history,omitempty"`
	Network Network  `json:"network,omitzero"`
	// Env is given to every command.
	Env map[string]string `json:"env,omitempty"`
	// TTL is how long the sandbox lives.
	TTL time.Duration `json:"-"`
	// IdempotencyKey makes a second Create with it return the first one's sandbox.
	IdempotencyKey string `json:"-"`
}

// milliseconds rounds up, so that a short time does not turn into none.
func milliseconds(d time.Duration) int64 {
	if d < 0 {
		return -1 // for the server to refuse
	}
	return (d + time.Millisecond - 1).Milliseconds()
}

func (c *Client) sandboxCall(ctx context.Context, r request) (*Sandbox, error) {
	s := &Sandbox{client: c}
	if err := c.call(ctx, r, s); err != nil {
		return nil, err
	}
	return s, nil
}

// Create returns a new, running sandbox.
func (c *Client) Create(ctx context.Context, options CreateOptions) (*Sandbox, error) {
	return c.sandboxCall(ctx, request{
		method: http.MethodPost, path: api + "/sandboxes", idempotencyKey: cmp.Or(options.IdempotencyKey, newIdempotencyKey()),
		json: struct {
			CreateOptions
			TTL int64 `json:"ttl_ms,omitempty"`
		}{options, milliseconds(options.TTL)},
	})
}

// Get describes a sandbox that is running or paused, or has ended without being deleted.
func (c *Client) Get(ctx context.Context, id string) (*Sandbox, error) {
	return c.sandboxCall(ctx, request{method: http.MethodGet, path: c.Sandbox(id).path()})
}

// Sandbox returns a handle with only its ID set, without asking the server.
func (c *Client) Sandbox(id string) *Sandbox { return &Sandbox{ID: id, client: c} }

// List returns the project's sandboxes in a state, newest first.
func (c *Client) List(ctx context.Context, state State) ([]*Sandbox, error) {
	all := []*Sandbox{}
	query := url.Values{"state": {string(state)}, "limit": {"1000"}}
	for {
		var page struct {
			Sandboxes []*Sandbox `json:"sandboxes"`
			Next      string     `json:"next"`
		}
		if err := c.call(ctx, request{method: http.MethodGet, path: api + "/sandboxes", query: query}, &page); err != nil {
			return nil, err
		}
		for _, s := range page.Sandboxes {
			s.client = c
		}
		if all = append(all, page.Sandboxes...); page.Next == "" {
			return all, nil
		}
		query.Set("after", page.Next)
	}
}

func (s *Sandbox) path() string { return api + "/sandboxes/" + segment(s.ID) }

// segment keeps an id from changing the route, as "", ".." or "a/b" would.
func segment(id string) string {
	if id == "" || id == "." || id == ".." {
		return "-"
	}
	return url.PathEscape(id)
}

// SetTTL makes the sandbox live for ttl from now, and returns it as it then is.
func (s *Sandbox) SetTTL(ctx context.Context, ttl time.Duration) (*Sandbox, error) {
	return s.client.sandboxCall(ctx, request{method: http.MethodPatch, path: s.path(), repeatable: true, json: map[string]int64{"ttl_ms": milliseconds(ttl)}})
}

// Delete ends the sandbox.
func (s *Sandbox) Delete(ctx context.Context) error {
	r, tries := request{method: http.MethodDelete, path: s.path()}, 0
	return s.client.retrying(ctx, request{repeatable: true}, func() error {
		tries++
		err := s.client.call(ctx, r, nil)
		if tries > 1 && Is(err, NotFound) {
			return nil // The try whose answer was lost did it.
		}
		return err
	})
}
