package e2b

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

func (h *Handler) routeSandboxes() {
	for _, version := range []string{"", "/v2"} {
		h.route("POST "+version+"/sandboxes", "createSandbox", apikey.Sandboxes, routing.NewSandbox, h.create)
		h.route("POST "+version+"/sandboxes/{id}/connect", "connectSandbox", apikey.Sandboxes, routing.ToSandbox, h.connect)
	}
	h.route("POST /sandboxes/{id}/resume", "connectSandbox", apikey.Sandboxes, routing.ToSandbox, h.connect)
	h.route("GET /sandboxes/{id}", "getSandbox", apikey.Read, routing.ToSandboxRecord, h.get)
	h.route("DELETE /sandboxes/{id}", "deleteSandbox", apikey.Sandboxes, routing.ToSandbox, h.kill)
	h.route("POST /sandboxes/{id}/pause", "pauseSandbox", apikey.Sandboxes, routing.ToSandbox, h.pause)
	h.route("POST /sandboxes/{id}/timeout", "setTimeout", apikey.Sandboxes, routing.ToSandbox, h.setTimeout)
	h.route("PUT /sandboxes/{id}/paused-retention", "setRetention", apikey.Sandboxes, routing.ToSandbox, h.setRetention)
	h.route("POST /sandboxes/{id}/fork", "forkSandbox", apikey.Sandboxes, routing.ToSandbox, h.fork)
	h.route("PUT /sandboxes/{id}/network", "setNetwork", apikey.Sandboxes, routing.ToSandbox, h.setNetwork)
}

type volumeMount struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

type size struct {
	CPUCount int `json:"cpuCount"`
	MemoryMB int `json:"memoryMB"`
}

type retention struct {
	PausedRetentionSeconds *int64 `json:"pausedRetentionSeconds"`
}

func (r retention) duration() (time.Duration, error) {
	return api.Seconds("pausedRetentionSeconds", r.PausedRetentionSeconds, 0, sandbox.MaxPausedTime)
}

type newSandbox struct {
	TemplateID string `json:"templateID"`
	Timeout    *int64 `json:"timeout"`
	size
	retention
	Metadata        map[string]string `json:"metadata"`
	EnvVars         map[string]string `json:"envVars"`
	AutoPause       bool              `json:"autoPause"`
	AutoPauseMemory *bool             `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
	AllowInternetAccess *bool          `json:"allow_internet_access"`
	Network             networkOptions `json:"network"`
	VolumeMounts        []volumeMount  `json:"volumeMounts"`
	IAM                 struct {
		Tokens map[string]json.RawMessage `json:"tokens"`
	} `json:"iam"`
	// Every sandbox is secure, and the client itself starts the MCP gateway.
	Secure bool            `json:"secure"`
	MCP    json.RawMessage `json:"mcp"`
}

func ttlOf(seconds *int64) (time.Duration, error) {
	return api.Seconds("timeout", seconds, sandbox.DefaultTTL, sandbox.MaxTTL)
}

func (h *Handler) create(c *api.Call) error {
	var asked newSandbox
	if err := c.Decode(&asked); err != nil {
		return err
	} else if len(asked.IAM.Tokens) > 0 {
		return api.Unsupported("iam", "keep a credential as a secret")
	}
	request := sandbox.CreateRequest{
		Resources: sandbox.Resources{CPUs: asked.CPUCount, MemoryMiB: asked.MemoryMB}, Env: asked.EnvVars, Labels: asked.Metadata,
		Persistent: asked.AutoPause, Idle: sandbox.Idle{FilesOnly: isFalse(asked.AutoPauseMemory)}, IdempotencyKey: c.Request.Header.Get("Idempotency-Key"),
	}
	for _, m := range asked.VolumeMounts {
		request.Mounts = append(request.Mounts, sandbox.Mount{Volume: m.Name, Path: m.Path})
	}
	var ttlErr, retentionErr, networkErr, originErr error
	request.TTL, ttlErr = ttlOf(asked.Timeout)
	request.Idle.DeletePausedAfter, retentionErr = asked.duration()
	request.Network, networkErr = asked.Network.settings(asked.AllowInternetAccess, !h.Network.Ceiling(c.Project).PrivatePorts)
	request.Network.Wake = asked.AutoResume.Enabled
	request.OwnRules = len(asked.Network.AllowOut) > 0 // allow_internet_access says nothing here, since the clients always send it.
	request.Template, request.Snapshot, originErr = h.origin(c, cmp.Or(asked.TemplateID, sandbox.BaseTemplate))
	if err := cmp.Or(ttlErr, retentionErr, networkErr, originErr); err != nil {
		return err
	}
	if err := h.prepareHeaders(c, request.Network.Headers, nil); err != nil {
		return err
	}
	record, err := h.Sandboxes.Create(c.Context(), c.Project, request)
	if errdefs.Is(err, errdefs.LimitReached) {
		return fmt.Errorf("the maximum number of concurrent sandboxes is reached: %w", err) // Harbor waits for room on these words.
	} else if err != nil {
		return err
	}
	c.CreatedID = record.ID
	return c.Reply(http.StatusCreated, h.handleOf(c, record))
}

// identity is in every description of a sandbox.
type identity struct {
	SandboxID   string `json:"sandboxID"`
	TemplateID  string `json:"templateID"`
	Alias       string `json:"alias,omitempty"`
	ClientID    string `json:"clientID"`
	EnvdVersion string `json:"envdVersion"`
	size
}

func identityOf(r sandbox.Record) identity {
	name, _, _ := strings.Cut(r.Template, ":")
	name = outerName(name)
	return identity{r.ID, cmp.Or(name, r.Image), name, "ramet", envdVersion, size{r.CPUs, r.MemoryMiB}}
}

type credentials struct {
	Domain             string `json:"domain"`
	EnvdAccessToken    string `json:"envdAccessToken,omitempty"`
	TrafficAccessToken string `json:"trafficAccessToken,omitempty"`
}

type handle struct {
	identity
	credentials
}

func (h *Handler) handleOf(c *api.Call, r sandbox.Record) handle {
	given := credentials{Domain: h.Domain.Host()}
	if grant, granted := h.GrantFor(c.Caller, r); granted {
		given.EnvdAccessToken = grant.AccessToken()
		given.TrafficAccessToken = h.trafficTokenFor(r, grant)
	}
	return handle{identityOf(r), given}
}

// live returns the sandbox of a route. To E2B, one that has ended does not exist.
func (h *Handler) live(c *api.Call) (sandbox.Record, error) {
	record, err := h.Sandboxes.Get(c.Context(), c.Project, c.PathValue("id"))
	if err == nil && record.State == sandbox.Ended {
		err = errdefs.New(errdefs.NotFound, "sandbox %s has ended (%s): %s", record.ID, record.EndReason, record.EndDetail)
	}
	return record, err
}

// liveWith also reads the request's body.
func (h *Handler) liveWith(c *api.Call, body any) (sandbox.Record, error) {
	if err := c.Decode(body); err != nil {
		return sandbox.Record{}, err
	}
	return h.live(c)
}

func (h *Handler) get(c *api.Call) error {
	r, err := h.live(c)
	if err != nil {
		return err
	}
	detail := struct {
		listed
		credentials
		AllowInternetAccess bool           `json:"allowInternetAccess"`
		Network             networkOptions `json:"network"`
		Lifecycle           object         `json:"lifecycle"`
	}{
		listed: listedOf(r), credentials: credentials{Domain: h.Domain.Host(), EnvdAccessToken: h.handleOf(c, r).EnvdAccessToken}, Network: h.describeNetwork(c, r),
		AllowInternetAccess: !r.Network.Disabled && !allowsNothing(r.Network.Lists),
		Lifecycle:           object{"autoResume": r.Network.Wake, "onTimeout": map[bool]string{false: "kill", true: "pause"}[r.IsPersistent()]},
	}
	return c.Reply(http.StatusOK, detail)
}

func (h *Handler) kill(c *api.Call) error {
	record, err := h.live(c)
	if err != nil {
		return err
	}
	return c.ReplyNoContent(h.Sandboxes.Delete(c.Context(), c.Project, record.ID))
}

func (h *Handler) connect(c *api.Call) error {
	var asked struct {
		Timeout *int64 `json:"timeout"`
		Memory  *bool  `json:"memory"`
		size
	}
	record, err := h.liveWith(c, &asked)
	ttl, ttlErr := ttlOf(asked.Timeout)
	if err := cmp.Or(err, ttlErr); err != nil {
		return err
	}
	record, resumed, err := h.Sandboxes.Connect(c.Context(), c.Project, record.ID, sandbox.ConnectRequest{
		ResumeRequest: sandbox.ResumeRequest{TTL: ttl, FilesOnly: isFalse(asked.Memory), AfterReport: true}, CPUs: asked.CPUCount, MemoryMiB: asked.MemoryMB,
	})
	if err != nil {
		return h.reportLoss(c, c.PathValue("id"), err)
	}
	status := http.StatusOK
	if resumed {
		status = http.StatusCreated
	}
	return c.Reply(status, h.handleOf(c, record))
}

func (h *Handler) pause(c *api.Call) error {
	var asked struct {
		Memory *bool `json:"memory"`
		// No pause succeeds without the agent.
		RequireHealthyGuest bool `json:"requireHealthyGuest"`
	}
	record, err := h.liveWith(c, &asked)
	if err != nil {
		return err
	}
	wasPaused := record.State == sandbox.Paused
	// One that Ramet has paused for a reason of its own must now stay so.
	_, err = h.Sandboxes.Pause(c.Context(), c.Project, record.ID, isFalse(asked.Memory) && !wasPaused)
	if err == nil && wasPaused {
		err = errdefs.New(errdefs.Conflict, "sandbox %s is paused already", record.ID)
	}
	return c.ReplyNoContent(h.reportLoss(c, record.ID, err))
}

func (h *Handler) setTimeout(c *api.Call) error {
	var asked struct {
		Timeout *int64 `json:"timeout"`
	}
	record, err := h.liveWith(c, &asked)
	ttl, ttlErr := ttlOf(asked.Timeout)
	if err = cmp.Or(err, ttlErr); err == nil {
		_, err = h.Sandboxes.Update(c.Context(), c.Project, record.ID, sandbox.Update{TTL: ttl})
	}
	return c.ReplyNoContent(err)
}

func (h *Handler) setRetention(c *api.Call) error {
	var asked retention
	record, err := h.liveWith(c, &asked)
	if err != nil {
		return err
	}
	retention, err := asked.duration()
	if err != nil {
		return err
	}
	_, err = h.Sandboxes.Update(c.Context(), c.Project, record.ID, sandbox.Update{DeletePausedAfter: &retention})
	return c.ReplyNoContent(err)
}

func (h *Handler) fork(c *api.Call) error {
	var asked struct {
		Timeout *int64 `json:"timeout"`
		Count   *int   `json:"count"`
	}
	parent, err := h.liveWith(c, &asked)
	ttl, ttlErr := ttlOf(asked.Timeout)
	if err := cmp.Or(err, ttlErr); err != nil {
		return err
	}
	children, err := h.Sandboxes.Fork(c.Context(), c.Project, sandbox.ForkRequest{
		ParentID: parent.ID, Count: *cmp.Or(asked.Count, new(1)), TTL: ttl, Persistent: parent.Persistent, IdempotencyKey: c.Request.Header.Get("Idempotency-Key"),
	})
	if err != nil {
		return err
	}
	return c.Reply(http.StatusCreated, api.Map(children, func(child sandbox.Record) object { return object{"sandbox": h.handleOf(c, child)} }))
}
