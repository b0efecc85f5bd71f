package ramet

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strconv"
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
	ID           string    `json:"id"`
	Name         string    `json:"name,omitempty"`
	State        State     `json:"state"`
	Persistent   bool      `json:"persistent"`
	ParentID     string    `json:"parent_id,omitempty"`
	Template     string    `json:"template"`
	Image        string    `json:"image,omitempty"`
	Isolation    string    `json:"isolation"`
	CPUs         int       `json:"cpus"`
	MemoryMiB    int       `json:"memory_mib"`
	DiskMiB      int       `json:"disk_mib"`
	MaxProcesses int       `json:"max_processes"`
	GPUs         int       `json:"gpus,omitempty"`
	CreatedAt    time.Time `json:"created_at"`
	// ExpiresAt is zero if it has no deadline, and DeletesAt unless it is paused for a limited time.
	ExpiresAt time.Time         `json:"expires_at,omitzero"`
	DeletesAt time.Time         `json:"deletes_at,omitzero"`
	Labels    map[string]string `json:"labels,omitempty"`
	Idle      Idle              `json:"idle,omitzero"`
	EndedAt   *time.Time        `json:"ended_at,omitempty"`
	Group     string            `json:"group,omitempty"`
	History   *History          `json:"history,omitempty"`
	Network   Network           `json:"network"`
	Mounts    []Mount           `json:"mounts,omitempty"`
	// Archived means that its pause is in the archive, so that a resume takes longer.
	Archived bool `json:"archived,omitempty"`
	// AccessToken works as an APIKey, for only this sandbox's commands, code, files and ports.
	AccessToken string `json:"access_token,omitempty"`
	// MachineID names its cgroup on the host.
	MachineID string `json:"machine_id"`
	// Node runs it, or last did. It is empty on a single machine.
	Node string `json:"node,omitempty"`
	// NodePrice is what an hour of that whole node cost when it took the sandbox.
	NodePrice float64 `json:"node_price,omitempty"`
	// Notice says why the server paused it unasked, took it back to its last save, or could not save it.
	Notice string `json:"notice,omitempty"`
	// StateLost is set from when it went back to its last save until it is resumed.
	StateLost bool `json:"state_lost,omitempty"`
	// SavedAt is the moment of its last pause or background save, to which a crash would take it back.
	SavedAt time.Time `json:"saved_at,omitzero"`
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
	// UseEntrypoint runs the image's ENTRYPOINT and CMD as the process "start", and waits until its HEALTHCHECK succeeds.
	UseEntrypoint bool `json:"use_entrypoint,omitempty"`

	Isolation    string `json:"isolation,omitempty"`
	CPUs         int    `json:"cpus,omitempty"`
	MemoryMiB    int    `json:"memory_mib,omitempty"`
	DiskMiB      int    `json:"disk_mib,omitempty"`
	MaxProcesses int    `json:"max_processes,omitempty"`
	// GPUs are its own. It then boots cold, and has no forks, history or pauses with memory.
	GPUs int `json:"gpus,omitempty"`
	// Name is unique in the project, and works wherever an id does.
	Name string `json:"name,omitempty"`
	// Persistent makes it pause, and not end, when it is closed or its time runs out.
	Persistent bool `json:"persistent,omitempty"`
	// Snapshot is one to start from, with its template and by default its size. FilesOnly boots afresh on its files.
	Snapshot  string `json:"snapshot,omitempty"`
	FilesOnly bool   `json:"files_only,omitempty"`
	// Group is one with whose lease it ends.
	Group string `json:"group,omitempty"`
	// History, if set, has each command and cell leave a step.
	History *History `json:"history,omitempty"`
	Network Network  `json:"network,omitzero"`
	Mounts  []Mount  `json:"mounts,omitempty"`
	// Env is given to every command.
	Env map[string]string `json:"env,omitempty"`
	// Labels are to find it by.
	Labels map[string]string `json:"labels,omitempty"`
	Idle   Idle              `json:"idle,omitzero"`
	// TTL is how long the sandbox lives, or NoTTL.
	TTL time.Duration `json:"-"`
	// IdempotencyKey makes a second Create with it return the first one's sandbox.
	IdempotencyKey string `json:"-"`
}

// milliseconds rounds up, so that a short time does not turn into none.
func milliseconds(d time.Duration) int64 {
	if d < 0 {
		return -1 // for the server to refuse
	}
	return (min(d, NoTTL-time.Millisecond) + time.Millisecond - 1).Milliseconds()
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
			ttl
		}{options, ttlOf(options.TTL)},
	})
}

// Get describes a sandbox that is running or paused, or has ended without being deleted.
func (c *Client) Get(ctx context.Context, id string) (*Sandbox, error) {
	return c.sandboxCall(ctx, request{method: http.MethodGet, path: c.Sandbox(id).path()})
}

// Sandbox returns a handle with only its ID set, without asking the server.
func (c *Client) Sandbox(id string) *Sandbox { return &Sandbox{ID: id, client: c} }

// Filter selects sandboxes. A zero field selects all, but State then means Running.
type Filter struct {
	State State
	// Labels must all match.
	Labels map[string]string
	// Template is a template or an image, as the create named it.
	Group, Template string
	// After is what the page before has returned. Limit defaults to 100.
	After string
	Limit int
}

// Page returns some of the project's sandboxes, newest first. next is empty on the last page.
func (c *Client) Page(ctx context.Context, filter Filter) (sandboxes []*Sandbox, next string, err error) {
	query := url.Values{"limit": {strconv.Itoa(cmp.Or(filter.Limit, 100))}}
	for name, value := range map[string]string{"state": string(filter.State), "group": filter.Group, "template": filter.Template, "after": filter.After} {
		if value != "" {
			query.Set(name, value)
		}
	}
	for name, value := range filter.Labels {
		query.Add("label", name+"="+value)
	}
	var page struct {
		Sandboxes []*Sandbox `json:"sandboxes"`
		Next      string     `json:"next"`
		Missing   []string   `json:"missing_regions"`
	}
	err = c.call(ctx, request{method: http.MethodGet, path: api + "/sandboxes", query: query}, &page)
	for _, s := range page.Sandboxes {
		s.client = c
	}
	return page.Sandboxes, page.Next, cmp.Or(err, incomplete(page.Missing))
}

// Find returns all the pages.
func (c *Client) Find(ctx context.Context, filter Filter) ([]*Sandbox, error) {
	all := []*Sandbox{}
	var gaps error
	for filter.Limit = 1000; ; {
		page, next, err := c.Page(ctx, filter)
		if gaps = cmp.Or(gaps, err); err != nil && !IsIncomplete(err) {
			return nil, err
		} else if all, filter.After = append(all, page...), next; next == "" {
			return all, gaps
		}
	}
}

// List returns the project's sandboxes in a state, newest first.
func (c *Client) List(ctx context.Context, state State) ([]*Sandbox, error) {
	return c.Find(ctx, Filter{State: state})
}

func (s *Sandbox) path() string { return api + "/sandboxes/" + segment(s.ID) }

// segment keeps an id from changing the route, as "", ".." or "a/b" would.
func segment(id string) string {
	if id == "" || id == "." || id == ".." {
		return "-"
	}
	return url.PathEscape(id)
}

// Size is a new one for a sandbox. A zero field stays as it is.
type Size struct {
	CPUs int `json:"cpus,omitempty"`
	// MemoryMiB can shrink only while the sandbox runs, and fits. DiskMiB can only grow.
	MemoryMiB int `json:"memory_mib,omitempty"`
	DiskMiB   int `json:"disk_mib,omitempty"`
}

// Resize changes a running or paused sandbox. Its programs run on.
func (s *Sandbox) Resize(ctx context.Context, size Size) (*Sandbox, error) {
	return s.client.sandboxCall(ctx, request{method: http.MethodPost, path: s.path() + "/resize", repeatable: true, json: size})
}

// Delete ends the sandbox.
func (s *Sandbox) Delete(ctx context.Context) error {
	return s.client.end(ctx, request{method: http.MethodDelete, path: s.path()})
}
