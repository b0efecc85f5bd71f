package native

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/settings"
	"ramet/internal/sys/errdefs"
)

// CreateSandbox is the request for a sandbox.
type CreateSandbox struct {
	Template string `json:"template,omitempty" maxLength:"200" doc:"base, code-interpreter, desktop, docker, or one of the project's as NAME or NAME:TAG. Default: base"`
	Image    string `json:"image,omitempty" maxLength:"4096" doc:"An OCI image in place of a template, which is pulled unless it is here. An admin may name oci:/DIR or docker-archive:/FILE"`
	Logins
	UseEntrypoint bool              `json:"use_entrypoint,omitempty" doc:"Run the image's ENTRYPOINT and CMD as the process start, and wait until its HEALTHCHECK succeeds"`
	Isolation     string            `json:"isolation,omitempty" enum:"gvisor,microvm" doc:"Default: its template's, its project's, or the server's, which is gvisor unless the operator has set another"`
	CPUs          *int              `json:"cpus,omitempty" minimum:"1" maximum:"64" doc:"Default: 2"`
	MemoryMiB     *int              `json:"memory_mib,omitempty" minimum:"64" maximum:"16777216" doc:"Default: 1024"`
	DiskMiB       *int              `json:"disk_mib,omitempty" minimum:"16" maximum:"1048576" doc:"Room for what the sandbox writes, taken as it is used. Default: 20480"`
	MaxProcesses  *int              `json:"max_processes,omitempty" minimum:"16" maximum:"16384" doc:"Processes and threads. Default: one per MiB of memory"`
	GPUs          int               `json:"gpus,omitempty" minimum:"0" maximum:"64" doc:"NVIDIA GPUs, which it has to itself. It then boots cold, and has no forks, history or pauses with memory"`
	TTLMS         *int64            `json:"ttl_ms,omitempty" minimum:"1" maximum:"2592000000" doc:"Time to live. Default: five minutes, which use holds off for up to a day"`
	NoTTL         bool              `json:"no_ttl,omitempty" doc:"Give it no deadline"`
	Idle          *Idle             `json:"idle,omitempty"`
	Labels        map[string]string `json:"labels,omitempty" doc:"To find it by"`
	Env           map[string]string `json:"env,omitempty" doc:"Variables for every command"`
	Name          string            `json:"name,omitempty" maxLength:"63" doc:"Unique in the project, and usable in place of the id"`
	Persistent    bool              `json:"persistent,omitempty" doc:"Save it in the background, and pause it when it is closed or its time runs out"`
	Snapshot      string            `json:"snapshot,omitempty" maxLength:"63" doc:"A snapshot to start from, which brings its own template, and by default its size"`
	FilesOnly     bool              `json:"files_only,omitempty" doc:"Boot afresh on the snapshot's files"`
	Group         string            `json:"group,omitempty" maxLength:"63" doc:"A group with whose lease it ends"`
	History       *History          `json:"history,omitempty" doc:"Leave a step after each command and cell; {} takes the defaults"`
	Network       *Network          `json:"network,omitempty" doc:"Default: the public internet, and private ports. The rules of its snapshot or template hold unless allow or disabled is given; an allow list of * opens the internet"`
	Mounts        []Mount           `json:"mounts,omitempty" maxItems:"16"`
}

// Withdrawal names a create. Its sandbox stays if another request with the same key has been given it since.
type Withdrawal struct {
	IdempotencyKey string `json:"idempotency_key" maxLength:"255"`
	Attempt        string `json:"attempt" maxLength:"64" doc:"What it had in the header Ramet-Attempt"`
}

// Withdrawn says whether there was such a sandbox.
type Withdrawn struct {
	Deleted bool `json:"deleted"`
}

// ForkSandbox is the request for copies of a sandbox.
type ForkSandbox struct {
	Count        *int   `json:"count,omitempty" minimum:"1" maximum:"100" doc:"Default: 1"`
	TTLMS        *int64 `json:"ttl_ms,omitempty" minimum:"1" maximum:"2592000000" doc:"Default: what the parent has left, and at least five minutes"`
	Step         *int   `json:"step,omitempty" minimum:"0" doc:"A step of the history to fork from. Default: the present"`
	Group        string `json:"group,omitempty" maxLength:"63" doc:"Default: the parent's"`
	RepeatRandom bool   `json:"repeat_random,omitempty" doc:"Have each child's interpreters draw the same random numbers as the parent's"`
}

// ResizeSandbox changes what it names of a running or paused sandbox's size.
type ResizeSandbox struct {
	CPUs      int `json:"cpus,omitempty" minimum:"1" maximum:"64"`
	MemoryMiB int `json:"memory_mib,omitempty" minimum:"64" maximum:"16777216" doc:"It can shrink only while the sandbox runs, and fits"`
	DiskMiB   int `json:"disk_mib,omitempty" minimum:"16" maximum:"1048576" doc:"It can only grow"`
}

// Sandbox describes a sandbox.
type Sandbox struct {
	ID           string            `json:"id"`
	Name         string            `json:"name,omitempty"`
	State        string            `json:"state" enum:"running,paused,ended"`
	Persistent   bool              `json:"persistent" doc:"It is saved in the background, and pauses where another would end. A pause on request makes it so"`
	Labels       map[string]string `json:"labels,omitempty"`
	Idle         *Idle             `json:"idle,omitempty"`
	Notice       string            `json:"notice,omitempty" doc:"Why Ramet paused it unasked, took it back to its last save, or could not save it"`
	StateLost    bool              `json:"state_lost,omitempty" doc:"It went back to its last save, and refuses to be used until it is resumed"`
	SavedAt      time.Time         `json:"saved_at,omitzero" doc:"The moment of its last pause or background save, to which a crash would take it back"`
	ParentID     string            `json:"parent_id,omitempty" doc:"The sandbox that this one was forked from"`
	Group        string            `json:"group,omitempty"`
	History      *History          `json:"history,omitempty"`
	Network      Network           `json:"network"`
	Mounts       []Mount           `json:"mounts,omitempty"`
	Archived     bool              `json:"archived,omitempty" doc:"Its pause is in the archive, so a resume takes longer"`
	AccessToken  string            `json:"access_token,omitempty" doc:"A key for only this sandbox's commands, code, files and ports. Each key gets its own, which ends with that key"`
	MachineID    string            `json:"machine_id" doc:"The name of its cgroup on the host, which changes when its state is restored"`
	Node         string            `json:"node,omitempty" doc:"In a fleet, the node that runs it, or last did"`
	NodePrice    float64           `json:"node_price,omitempty" doc:"What an hour of that whole node cost when it took the sandbox, in the server's currency"`
	Template     string            `json:"template" doc:"Empty if it was made from an image"`
	Image        string            `json:"image,omitempty"`
	Isolation    string            `json:"isolation"`
	CPUs         int               `json:"cpus"`
	MemoryMiB    int               `json:"memory_mib"`
	DiskMiB      int               `json:"disk_mib"`
	MaxProcesses int               `json:"max_processes"`
	GPUs         int               `json:"gpus,omitempty"`
	CreatedAt    time.Time         `json:"created_at"`
	ExpiresAt    time.Time         `json:"expires_at,omitzero" doc:"Missing if it has no deadline. It has no effect while it is paused"`
	DeletesAt    time.Time         `json:"deletes_at,omitzero" doc:"When a paused one is deleted"`
	EndedAt      time.Time         `json:"ended_at,omitzero"`
	EndReason    string            `json:"end_reason,omitempty" enum:"deleted,expired,promoted,out_of_memory,memory_pressure,disk_pressure,guest_failed,lost"`
	EndDetail    string            `json:"end_detail,omitempty"`
}

// SandboxList is one page of sandboxes, newest first.
type SandboxList struct {
	Sandboxes []Sandbox `json:"sandboxes"`
	Next      string    `json:"next,omitempty" doc:"Pass this as after to get the next page"`
	// Only an edge sets it.
	MissingRegions []string `json:"missing_regions,omitempty" doc:"Behind an edge, the regions that did not answer, and whose sandboxes this and the later pages lack"`
}

// InSandbox is the part of a route that names a sandbox.
type InSandbox struct {
	ID string `path:"id" doc:"An id or a name"`
}

// Repeatable is the header of a request that may be sent again.
type Repeatable struct {
	IdempotencyKey string `header:"Idempotency-Key" maxLength:"255" doc:"A request that repeats this key does nothing new, and gets the first one's result"`
}

type sandboxRoutes struct{ *server }

var allSandboxes = routing.Rule{
	Node: routing.AnyNode, Region: routing.MergedRegions,
	Paging: routing.Paging{Member: "sandboxes", Cursor: "after", IDIsCursor: true},
}

func (s sandboxRoutes) register() {
	register(s, s.createSandbox, route{
		ID: "createSandbox", Pattern: "POST /sandboxes", Status: http.StatusCreated,
		Scope: apikey.Sandboxes, Routing: routing.NewSandbox,
		Summary: "Create a sandbox",
	})
	register(s, s.withdrawCreate, route{
		ID: "withdrawCreate", Pattern: "POST /withdrawals", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: routing.Anywhere,
		Summary: "For an edge: delete what a create has made whose answer was lost",
	})
	register(s, s.forkSandbox, route{
		ID: "forkSandbox", Pattern: "POST /sandboxes/{id}/fork", Status: http.StatusCreated,
		Scope: apikey.Sandboxes, Routing: routing.ToSandbox,
		Summary: "Copy a sandbox with its processes, memory and files",
	})
	register(s, s.listSandboxes, route{
		ID: "listSandboxes", Pattern: "GET /sandboxes", Status: http.StatusOK,
		Scope: apikey.Read, Routing: allSandboxes,
		Summary: "List the project's sandboxes",
	})
	register(s, s.getSandbox, route{
		ID: "getSandbox", Pattern: "GET /sandboxes/{id}", Status: http.StatusOK,
		Scope: apikey.Read, Routing: routing.ToSandboxRecord,
		Summary: "Describe a sandbox",
	})
	register(s, s.updateSandbox, route{
		ID: "updateSandbox", Pattern: "PATCH /sandboxes/{id}", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: routing.ToSandbox,
		Summary: "Change a sandbox's time to live, labels or idle settings",
	})
	register(s, s.resizeSandbox, route{
		ID: "resizeSandbox", Pattern: "POST /sandboxes/{id}/resize", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: routing.ToSandbox,
		Summary: "Change a sandbox's CPUs, memory or disk; its programs run on",
	})
	register(s, s.deleteSandbox, route{
		ID: "deleteSandbox", Pattern: "DELETE /sandboxes/{id}", Status: http.StatusNoContent,
		Scope: apikey.Sandboxes, Routing: routing.ToSandbox,
		Summary: "Delete a sandbox",
	})
}

type createSandboxInput struct {
	Repeatable
	Body    *CreateSandbox
	attempt sandbox.Attempt
}

// Resolve reads the headers of an edge, which are no part of the documented API.
func (in *createSandboxInput) Resolve(ctx huma.Context) []error {
	r, _ := humago.Unwrap(ctx)
	in.attempt = api.AttemptOf(r)
	return nil
}

func (s sandboxRoutes) createSandbox(ctx context.Context, in *createSandboxInput) (*body[Sandbox], error) {
	request, err := orZero(in.Body).request(callerOf(ctx))
	if err != nil {
		return nil, err
	}
	request.IdempotencyKey = in.IdempotencyKey
	request.Attempt = in.attempt
	record, err := s.Lifecycle.Create(ctx, projectOf(ctx), request)
	return s.replySandbox(ctx, record, err)
}

func (c CreateSandbox) request(caller api.Caller) (sandbox.CreateRequest, error) {
	ttl, err := ttlOf(c.TTLMS, c.NoTTL)
	if err != nil {
		return sandbox.CreateRequest{}, err
	}
	network, err := orZero(c.Network).settingsOver(nil)
	if err != nil {
		return sandbox.CreateRequest{}, err
	}
	request := sandbox.CreateRequest{
		Source: sandbox.Source{Template: c.Template, Image: c.Image, UseEntrypoint: c.UseEntrypoint, Access: c.access(caller)},
		Resources: sandbox.Resources{
			Isolation:    c.Isolation,
			CPUs:         orZero(c.CPUs),
			MemoryMiB:    orZero(c.MemoryMiB),
			DiskMiB:      orZero(c.DiskMiB),
			MaxProcesses: orZero(c.MaxProcesses),
			GPUs:         c.GPUs,
		},
		Snapshot:   c.Snapshot,
		FilesOnly:  c.FilesOnly,
		Name:       c.Name,
		Labels:     c.Labels,
		Env:        c.Env,
		Group:      c.Group,
		Persistent: c.Persistent,
		TTL:        ttl,
		Idle:       orZero(c.Idle).settings(),
		Network:    network,
		Mounts:     mountsOf(c.Mounts),
	}
	if c.History != nil {
		request.History = &sandbox.Retention{Steps: c.History.MaxSteps, MiB: c.History.MaxMiB}
	}
	return request, nil
}

func (s sandboxRoutes) withdrawCreate(ctx context.Context, in *body[Withdrawal]) (*body[Withdrawn], error) {
	deleted, err := s.Lifecycle.Withdraw(ctx, projectOf(ctx), in.Body.IdempotencyKey, in.Body.Attempt)
	return reply(Withdrawn{Deleted: deleted}), err
}

type forkSandboxInput struct {
	InSandbox
	Repeatable
	Body *ForkSandbox
}

func (s sandboxRoutes) forkSandbox(ctx context.Context, in *forkSandboxInput) (*body[SandboxList], error) {
	options := orZero(in.Body)
	children, err := s.Branches.Fork(ctx, projectOf(ctx), sandbox.ForkRequest{
		ParentID:       in.ID,
		Count:          max(1, orZero(options.Count)),
		TTL:            milliseconds(orZero(options.TTLMS)),
		Step:           options.Step,
		Group:          options.Group,
		RepeatRandom:   options.RepeatRandom,
		IdempotencyKey: in.IdempotencyKey,
	})
	if err != nil {
		return nil, err
	}
	return reply(SandboxList{Sandboxes: s.describeSandboxes(ctx, children)}), nil
}

type listSandboxesInput struct {
	State    string   `query:"state" enum:"running,paused,ended,all" default:"running"`
	Group    string   `query:"group" maxLength:"63"`
	Template string   `query:"template" maxLength:"4096" doc:"A template or an image, as the create named it"`
	Labels   []string `query:"label,explode" doc:"NAME=VALUE. If it is repeated, all must match"`
	After    string   `query:"after" maxLength:"100"`
	Limit    int      `query:"limit" minimum:"1" maximum:"1000" default:"100"`
}

func (s sandboxRoutes) listSandboxes(ctx context.Context, in *listSandboxesInput) (*body[SandboxList], error) {
	labels, err := parseLabels(in.Labels)
	if err != nil {
		return nil, err
	}
	query := sandbox.Query{Project: projectOf(ctx), Group: in.Group, Template: in.Template, Labels: labels, After: in.After, Limit: in.Limit + 1}
	if in.State != "all" {
		query.State = sandbox.State(in.State)
	}
	found, err := s.Sandboxes.List(ctx, query)
	if err != nil {
		return nil, err
	}
	page, more := api.CutPage(found, in.Limit)
	list := SandboxList{Sandboxes: s.describeSandboxes(ctx, page)}
	if more {
		list.Next = page[in.Limit-1].ID
	}
	return reply(list), nil
}

func parseLabels(pairs []string) (map[string]string, error) {
	labels := make(map[string]string)
	for _, pair := range pairs {
		name, value, isPair := strings.Cut(pair, "=")
		earlier, isRepeated := labels[name]
		if !isPair || (isRepeated && earlier != value) {
			return nil, errdefs.Field("label", "%.200q is not NAME=VALUE, or contradicts another", pair)
		}
		labels[name] = value
	}
	return labels, nil
}

func (s sandboxRoutes) getSandbox(ctx context.Context, in *InSandbox) (*body[Sandbox], error) {
	record, err := s.Sandboxes.Get(ctx, projectOf(ctx), in.ID)
	return s.replySandbox(ctx, record, err)
}

type updateSandboxInput struct {
	InSandbox
	Body UpdateSandbox
}

func (s sandboxRoutes) updateSandbox(ctx context.Context, in *updateSandboxInput) (*body[Sandbox], error) {
	ttl, err := ttlOf(in.Body.TTLMS, in.Body.NoTTL)
	if err != nil {
		return nil, err
	}
	update := settings.Update{TTL: ttl, Labels: in.Body.Labels}
	if in.Body.Idle != nil {
		update.Idle = new(in.Body.Idle.settings())
	}
	record, err := s.Settings.Update(ctx, projectOf(ctx), in.ID, update)
	return s.replySandbox(ctx, record, err)
}

type resizeSandboxInput struct {
	InSandbox
	Body ResizeSandbox
}

func (s sandboxRoutes) resizeSandbox(ctx context.Context, in *resizeSandboxInput) (*body[Sandbox], error) {
	record, err := s.Settings.Resize(ctx, projectOf(ctx), in.ID, settings.Size{CPUs: in.Body.CPUs, MemoryMiB: in.Body.MemoryMiB, DiskMiB: in.Body.DiskMiB})
	return s.replySandbox(ctx, record, err)
}

func (s sandboxRoutes) deleteSandbox(ctx context.Context, in *InSandbox) (*empty, error) {
	return nil, s.Lifecycle.Delete(ctx, projectOf(ctx), in.ID)
}

// replySandbox translates the result of a call that returns a sandbox.
func (s *server) replySandbox(ctx context.Context, record sandbox.Record, err error) (*body[Sandbox], error) {
	if err != nil {
		return nil, err
	}
	return reply(s.describeSandbox(ctx, record)), nil
}

func (s *server) describeSandboxes(ctx context.Context, records []sandbox.Record) []Sandbox {
	return api.Map(records, func(r sandbox.Record) Sandbox { return s.describeSandbox(ctx, r) })
}

func (s *server) describeSandbox(ctx context.Context, r sandbox.Record) Sandbox {
	described := Sandbox{
		ID:           r.ID,
		Name:         r.Name,
		State:        string(r.State),
		Persistent:   r.IsPersistent(),
		Labels:       r.Labels,
		Idle:         describeIdle(r.Idle),
		Notice:       r.Notice,
		StateLost:    r.HasLostState(),
		SavedAt:      r.SavedAt,
		ParentID:     r.ParentID,
		Group:        r.Group,
		Network:      describeNetwork(s.Public.Settings(r)),
		Mounts:       api.Map(r.Mounts, describeMount),
		Archived:     r.Archived,
		MachineID:    r.MachineID,
		Node:         r.Node,
		NodePrice:    r.NodePrice,
		Template:     r.Template,
		Image:        r.Image,
		Isolation:    r.Isolation,
		CPUs:         r.CPUs,
		MemoryMiB:    r.MemoryMiB,
		DiskMiB:      r.DiskMiB,
		MaxProcesses: r.MaxProcesses,
		GPUs:         r.GPUs,
		CreatedAt:    r.CreatedAt,
		ExpiresAt:    r.Deadline,
		DeletesAt:    r.PurgeAt(),
		EndedAt:      r.EndedAt,
		EndReason:    string(r.EndReason),
		EndDetail:    r.EndDetail,
	}
	if r.History.Steps > 0 {
		described.History = &History{MaxSteps: r.History.Steps, MaxMiB: r.History.MiB}
	}
	if grant, granted := s.GrantFor(callerOf(ctx), r); granted {
		described.AccessToken = grant.AccessToken()
	}
	return described
}

// idOf turns a sandbox's name into its id. An id stays as it is, since its record may be gone.
func (s *server) idOf(ctx context.Context, idOrName string) string {
	if idOrName == "" {
		return ""
	}
	record, _ := s.Sandboxes.Get(ctx, projectOf(ctx), idOrName)
	return cmp.Or(record.ID, idOrName)
}
