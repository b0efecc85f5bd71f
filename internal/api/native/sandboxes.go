package native

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// CreateSandbox is the request for a sandbox.
type CreateSandbox struct {
	Template string `json:"template,omitempty" maxLength:"200" doc:"base, code-interpreter, desktop, docker, or one of the project's as NAME or NAME:TAG. Default: base"`
	Image    string `json:"image,omitempty" maxLength:"4096" doc:"An OCI image in place of a template, which is pulled unless it is here. An admin may name oci:/DIR or docker-archive:/FILE"`
	Logins
	Isolation    string            `json:"isolation,omitempty" enum:"gvisor,microvm" doc:"Default: its template's, its project's, or the server's, which is gvisor unless the operator has set another"`
	CPUs         *int              `json:"cpus,omitempty" minimum:"1" maximum:"64" doc:"Default: 2"`
	MemoryMiB    *int              `json:"memory_mib,omitempty" minimum:"64" maximum:"16777216" doc:"Default: 1024"`
	DiskMiB      *int              `json:"disk_mib,omitempty" minimum:"16" maximum:"1048576" doc:"Room for what the sandbox writes, taken as it is used. Default: 20480"`
	MaxProcesses *int              `json:"max_processes,omitempty" minimum:"16" maximum:"16384" doc:"Processes and threads. Default: one per MiB of memory"`
	GPUs         int               `json:"gpus,omitempty" minimum:"0" maximum:"64" doc:"NVIDIA GPUs, which it has to itself. It then boots cold, and has no forks, history or pauses with memory"`
	TTLMS        *int64            `json:"ttl_ms,omitempty" minimum:"1" maximum:"2592000000" doc:"Time to live. Default: five minutes, which use holds off for up to a day"`
	NoTTL        bool              `json:"no_ttl,omitempty" doc:"Give it no deadline"`
	Idle         *Idle             `json:"idle,omitempty"`
	Labels       map[string]string `json:"labels,omitempty" doc:"To find it by"`
	Env          map[string]string `json:"env,omitempty" doc:"Variables for every command"`
	Name         string            `json:"name,omitempty" maxLength:"63" doc:"Unique in the project, and usable in place of the id"`
	Persistent   bool              `json:"persistent,omitempty" doc:"Save it in the background, and pause it when it is closed or its time runs out"`
	Snapshot     string            `json:"snapshot,omitempty" maxLength:"63" doc:"A snapshot to start from, which brings its own template, and by default its size"`
	FilesOnly    bool              `json:"files_only,omitempty" doc:"Boot afresh on the snapshot's files"`
	Group        string            `json:"group,omitempty" maxLength:"63" doc:"A group with whose lease it ends"`
	History      *History          `json:"history,omitempty" doc:"Leave a step after each command and cell; {} takes the defaults"`
	Network      *Network          `json:"network,omitempty" doc:"Default: the public internet, and private ports. The rules of its snapshot or template hold unless allow or disabled is given; an allow list of * opens the internet"`
	Mounts       []Mount           `json:"mounts,omitempty" maxItems:"16"`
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

	record *sandbox.Record
}

// SandboxList is one page of sandboxes, newest first.
type SandboxList struct {
	Sandboxes []Sandbox `json:"sandboxes"`
	Next      string    `json:"next,omitempty" doc:"Pass this as after to get the next page"`
	// Only an edge sets it.
	MissingRegions []string `json:"missing_regions,omitempty" doc:"Behind an edge, the regions that did not answer, and whose sandboxes this and the later pages lack"`
}

func describe(r sandbox.Record) Sandbox {
	var history *History
	if r.History.Steps > 0 {
		history = &History{r.History.Steps, r.History.MiB}
	}
	return Sandbox{
		Group: r.Group, History: history, Network: describeNetwork(r.Network), Mounts: describeMounts(r.Mounts), Archived: r.Archived,
		ID: r.ID, record: &r, MachineID: r.MachineID, Node: r.Node, NodePrice: r.NodePrice, ParentID: r.ParentID, Name: r.Name, Persistent: r.IsPersistent(), Notice: r.Notice,
		StateLost: r.HasLostState(), SavedAt: r.SavedAt,
		State: string(r.State), Template: r.Template, Image: r.Image, Isolation: r.Isolation,
		CPUs: r.CPUs, MemoryMiB: r.MemoryMiB, DiskMiB: r.DiskMiB, MaxProcesses: r.MaxProcesses, GPUs: r.GPUs,
		CreatedAt: r.CreatedAt, ExpiresAt: r.Deadline, DeletesAt: r.PurgeAt(), Labels: r.Labels, Idle: describeIdle(r.Idle),
		EndedAt: r.EndedAt, EndReason: string(r.EndReason), EndDetail: r.EndDetail,
	}
}

func described(r sandbox.Record, err error) (*body[Sandbox], error) {
	return &body[Sandbox]{describe(r)}, err
}

// InSandbox is the part of a route that names a sandbox.
type InSandbox struct {
	ID string `path:"id" doc:"An id or a name"`
}

// Repeatable is the header of a request that may be sent again.
type Repeatable struct {
	IdempotencyKey string `header:"Idempotency-Key" maxLength:"255" doc:"A request that repeats this key does nothing new, and gets the first one's result"`
}

func orZero[Value any](pointer *Value) (value Value) {
	if pointer != nil {
		return *pointer
	}
	return value
}

func (s *server) registerSandboxes() {
	s.registerPauses()
	s.registerSnapshots()
	route(s, operation("createSandbox", http.MethodPost, "/sandboxes", http.StatusCreated, "Create a sandbox"), s.createSandbox)
	route(s, operation("withdrawCreate", http.MethodPost, "/withdrawals", http.StatusOK, "For an edge: delete what a create has made whose answer was lost"),
		func(ctx context.Context, in *struct{ Body Withdrawal }) (*body[Withdrawn], error) {
			deleted, err := s.Sandboxes.Withdraw(ctx, keyOf(ctx).Project, in.Body.IdempotencyKey, in.Body.Attempt)
			return &body[Withdrawn]{Withdrawn{deleted}}, err
		})
	route(s, operation("forkSandbox", http.MethodPost, "/sandboxes/{id}/fork", http.StatusCreated, "Copy a sandbox with its processes, memory and files"), s.forkSandbox)
	route(s, operation("listSandboxes", http.MethodGet, "/sandboxes", http.StatusOK, "List the project's sandboxes"), s.listSandboxes)
	route(s, operation("getSandbox", http.MethodGet, "/sandboxes/{id}", http.StatusOK, "Describe a sandbox"),
		func(ctx context.Context, in *InSandbox) (*body[Sandbox], error) {
			record, err := s.Sandboxes.Get(ctx, keyOf(ctx).Project, in.ID)
			return described(record, err)
		})
	route(s, operation("updateSandbox", http.MethodPatch, "/sandboxes/{id}", http.StatusOK, "Change a sandbox's time to live, labels or idle settings"), s.updateSandbox)
	route(s, operation("resizeSandbox", http.MethodPost, "/sandboxes/{id}/resize", http.StatusOK, "Change a sandbox's CPUs, memory or disk; its programs run on"),
		func(ctx context.Context, in *struct {
			InSandbox
			Body ResizeSandbox
		}) (*body[Sandbox], error) {
			return described(s.Sandboxes.Resize(ctx, keyOf(ctx).Project, in.ID, in.Body.CPUs, in.Body.MemoryMiB, in.Body.DiskMiB))
		})
	route(s, operation("deleteSandbox", http.MethodDelete, "/sandboxes/{id}", http.StatusNoContent, "Delete a sandbox"),
		func(ctx context.Context, in *InSandbox) (*struct{}, error) {
			return nil, s.Sandboxes.Delete(ctx, keyOf(ctx).Project, in.ID)
		})
}

func (s *server) createSandbox(ctx context.Context, in *struct {
	Repeatable
	Body *CreateSandbox
}) (*body[Sandbox], error) {
	asked := orZero(in.Body)
	ttl, err := ttlOf(asked.TTLMS, asked.NoTTL)
	if err != nil {
		return nil, err
	}
	network, err := orZero(asked.Network).settingsOver(nil)
	if err != nil {
		return nil, err
	}
	var history *sandbox.Retention
	if asked.History != nil {
		history = &sandbox.Retention{Steps: asked.History.MaxSteps, MiB: asked.History.MaxMiB}
	}
	return described(s.Sandboxes.Create(ctx, keyOf(ctx).Project, sandbox.CreateRequest{
		Group: asked.Group, History: history, Network: network, Mounts: mountsOf(asked.Mounts),
		Source: sandbox.Source{Template: asked.Template, Image: asked.Image, Access: asked.access(ctx)},
		Env:    asked.Env, Name: asked.Name, Persistent: asked.Persistent,
		Snapshot: asked.Snapshot, FilesOnly: asked.FilesOnly, IdempotencyKey: in.IdempotencyKey,
		Resources: sandbox.Resources{Isolation: asked.Isolation, CPUs: orZero(asked.CPUs), MemoryMiB: orZero(asked.MemoryMiB), DiskMiB: orZero(asked.DiskMiB), MaxProcesses: orZero(asked.MaxProcesses), GPUs: asked.GPUs},
		TTL:       ttl, Idle: orZero(asked.Idle).settings(), Labels: asked.Labels,
	}))
}

func (s *server) forkSandbox(ctx context.Context, in *struct {
	InSandbox
	Repeatable
	Body *ForkSandbox
}) (*body[SandboxList], error) {
	asked := orZero(in.Body)
	children, err := s.Sandboxes.Fork(ctx, keyOf(ctx).Project, sandbox.ForkRequest{
		Step: asked.Step, Group: asked.Group, RepeatRandom: asked.RepeatRandom,
		ParentID: in.ID, Count: max(1, orZero(asked.Count)), TTL: time.Duration(orZero(asked.TTLMS)) * time.Millisecond, IdempotencyKey: in.IdempotencyKey,
	})
	var list SandboxList
	for _, child := range children {
		list.Sandboxes = append(list.Sandboxes, describe(child))
	}
	return &body[SandboxList]{list}, err
}

func (s *server) listSandboxes(ctx context.Context, in *struct {
	State    string   `query:"state" enum:"running,paused,ended,all" default:"running"`
	Group    string   `query:"group" maxLength:"63"`
	Template string   `query:"template" maxLength:"4096" doc:"A template or an image, as the create named it"`
	Labels   []string `query:"label,explode" doc:"NAME=VALUE. If it is repeated, all must match"`
	After    string   `query:"after" maxLength:"100"`
	Limit    int      `query:"limit" minimum:"1" maximum:"1000" default:"100"`
}) (*body[SandboxList], error) {
	labels, err := parseLabels(in.Labels)
	if err != nil {
		return nil, err
	}
	query := sandbox.Query{Project: keyOf(ctx).Project, Group: in.Group, Template: in.Template, Labels: labels, After: in.After, Limit: in.Limit + 1}
	if in.State != "all" {
		query.State = sandbox.State(in.State)
	}
	records, err := s.Sandboxes.List(ctx, query)
	list := SandboxList{Sandboxes: []Sandbox{}}
	if len(records) > in.Limit {
		records = records[:in.Limit]
		list.Next = records[in.Limit-1].ID
	}
	for _, record := range records {
		list.Sandboxes = append(list.Sandboxes, describe(record))
	}
	return &body[SandboxList]{list}, err
}

func parseLabels(pairs []string) (map[string]string, error) {
	labels := make(map[string]string)
	for _, pair := range pairs {
		name, value, found := strings.Cut(pair, "=")
		if other, twice := labels[name]; !found || (twice && other != value) {
			return nil, errdefs.Field("label", "%.200q is not NAME=VALUE, or contradicts another", pair)
		}
		labels[name] = value
	}
	return labels, nil
}

// inGuest registers an operation on the inside of a sandbox.
func inGuest[In any, Out any, Pointer interface {
	*In
	sandboxID() string
}](s *server, op huma.Operation, handle func(context.Context, *sandbox.Guest, Pointer) (*Out, error)) {
	op.Path = "/sandboxes/{id}" + op.Path
	routeWithin(s, op, func(in *In) string { return Pointer(in).sandboxID() }, func(ctx context.Context, in *In) (*Out, error) {
		g, err := s.Sandboxes.Guest(ctx, keyOf(ctx).Project, Pointer(in).sandboxID())
		if err != nil {
			return nil, err
		}
		out, err := handle(ctx, g, in)
		return out, g.Explain(err)
	})
}

func (in *InSandbox) sandboxID() string { return in.ID }
