package e2b

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/network/controller"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/lifecycle"
	"ramet/internal/sandbox/settings"
	"ramet/internal/sys/errdefs"
)

type sandboxRoutes struct{ *Handler }

func (h sandboxRoutes) register() {
	h.route("POST /sandboxes", "createSandbox", apikey.Sandboxes, routing.NewSandbox, h.create)
	h.route("POST /v2/sandboxes", "createSandbox", apikey.Sandboxes, routing.NewSandbox, h.create)
	h.route("POST /sandboxes/{id}/connect", "connectSandbox", apikey.Sandboxes, routing.ToSandbox, h.connect)
	h.route("POST /v2/sandboxes/{id}/connect", "connectSandbox", apikey.Sandboxes, routing.ToSandbox, h.connect)
	h.route("POST /sandboxes/{id}/resume", "connectSandbox", apikey.Sandboxes, routing.ToSandbox, h.connect)
	h.route("GET /sandboxes/{id}", "getSandbox", apikey.Read, routing.ToSandboxRecord, h.get)
	h.route("DELETE /sandboxes/{id}", "deleteSandbox", apikey.Sandboxes, routing.ToSandbox, h.kill)
	h.route("POST /sandboxes/{id}/pause", "pauseSandbox", apikey.Sandboxes, routing.ToSandbox, h.pause)
	h.route("POST /sandboxes/{id}/timeout", "setTimeout", apikey.Sandboxes, routing.ToSandbox, h.setTimeout)
	h.route("PUT /sandboxes/{id}/paused-retention", "setRetention", apikey.Sandboxes, routing.ToSandbox, h.setRetention)
	h.route("POST /sandboxes/{id}/fork", "forkSandbox", apikey.Sandboxes, routing.ToSandbox, h.fork)
	h.route("PUT /sandboxes/{id}/network", "setNetwork", apikey.Sandboxes, routing.ToSandbox, h.setNetwork)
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
	// These two are ignored. Every sandbox is secure, and the client itself starts the MCP gateway.
	Secure bool            `json:"secure"`
	MCP    json.RawMessage `json:"mcp"`
}

func ttlOf(seconds *int64) (time.Duration, error) {
	return api.Seconds("timeout", seconds, sandbox.DefaultTTL, sandbox.MaxTTL)
}

// request translates all but the template, which has to be looked up.
func (n newSandbox) request(ceiling controller.Ceiling) (sandbox.CreateRequest, error) {
	if len(n.IAM.Tokens) > 0 {
		return sandbox.CreateRequest{}, api.Unsupported("iam", "keep a credential as a secret")
	}
	ttl, err := ttlOf(n.Timeout)
	if err != nil {
		return sandbox.CreateRequest{}, err
	}
	retention, err := n.duration()
	if err != nil {
		return sandbox.CreateRequest{}, err
	}
	network, err := n.Network.settings(n.AllowInternetAccess, ceiling)
	if err != nil {
		return sandbox.CreateRequest{}, err
	}
	network.Wake = n.AutoResume.Enabled
	request := sandbox.CreateRequest{
		Resources:  n.resources(),
		Env:        n.EnvVars,
		Labels:     n.Metadata,
		Persistent: n.AutoPause,
		TTL:        ttl,
		Idle:       sandbox.Idle{FilesOnly: isFalse(n.AutoPauseMemory), DeletePausedAfter: retention},
		Network:    network,
		OwnRules:   len(n.Network.AllowOut) > 0, // allow_internet_access says nothing here, since the clients always send it.
	}
	for _, m := range n.VolumeMounts {
		request.Mounts = append(request.Mounts, sandbox.Mount{Volume: m.Name, Path: m.Path})
	}
	return request, nil
}

func (h sandboxRoutes) create(c *api.Call) error {
	var asked newSandbox
	if err := c.Decode(&asked); err != nil {
		return err
	}
	request, err := asked.request(h.Network.Ceiling(c.Project))
	if err != nil {
		return err
	}
	request.IdempotencyKey = c.Request.Header.Get("Idempotency-Key")
	request.Template, request.Snapshot, err = h.origin(c, cmp.Or(asked.TemplateID, sandbox.BaseTemplate))
	if err != nil {
		return err
	}
	if err := h.Network.Unmask(c.Project, request.Network.Headers, nil); err != nil { // A new sandbox has no header to keep.
		return err
	}
	request.Network.BindsSecrets = mayBindSecrets(c)
	request.Attempt = api.AttemptOf(c.Request)
	record, err := h.Lifecycle.Create(c.Context(), c.Project, request)
	if errdefs.Is(err, errdefs.LimitReached) {
		return fmt.Errorf("the maximum number of concurrent sandboxes is reached: %w", err) // Harbor waits for room on these words.
	}
	if err != nil {
		return err
	}
	c.CreatedID = record.ID
	return c.Reply(http.StatusCreated, h.connectionTo(c, record))
}

// live returns the sandbox in the wildcard {id}. To E2B, a sandbox that has ended does not exist.
func (h *Handler) live(c *api.Call) (sandbox.Record, error) {
	record, err := h.Sandboxes.GetLive(c.Context(), c.Project, c.PathValue("id"))
	if errdefs.Is(err, errdefs.SandboxEnded) {
		return sandbox.Record{}, errdefs.New(errdefs.NotFound, "%v", err)
	}
	return record, err
}

// decodeForLive reads the request's body, and then returns what live does.
func (h *Handler) decodeForLive(c *api.Call, body any) (sandbox.Record, error) {
	if err := c.Decode(body); err != nil {
		return sandbox.Record{}, err
	}
	return h.live(c)
}

func (h sandboxRoutes) get(c *api.Call) error {
	record, err := h.live(c)
	if err != nil {
		return err
	}
	return c.Reply(http.StatusOK, h.detailOf(c, record))
}

func (h sandboxRoutes) kill(c *api.Call) error {
	record, err := h.live(c)
	if err != nil {
		return err
	}
	return c.ReplyNoContent(h.Lifecycle.Delete(c.Context(), c.Project, record.ID))
}

func (h sandboxRoutes) connect(c *api.Call) error {
	var asked struct {
		Timeout *int64 `json:"timeout"`
		Memory  *bool  `json:"memory"`
		size
	}
	record, err := h.decodeForLive(c, &asked)
	if err != nil {
		return err
	}
	ttl, err := ttlOf(asked.Timeout)
	if err != nil {
		return err
	}
	connected, resumed, err := h.Settings.Connect(c.Context(), c.Project, record.ID, settings.ConnectRequest{
		ResumeRequest: lifecycle.ResumeRequest{
			TTL:         ttl,
			FilesOnly:   isFalse(asked.Memory),
			AfterReport: true,
			Resize:      sandbox.Resources{CPUs: asked.CPUCount, MemoryMiB: asked.MemoryMB},
		},
	})
	if err != nil {
		return h.reportLoss(c, record.ID, err)
	}
	status := http.StatusOK
	if resumed {
		status = http.StatusCreated
	}
	return c.Reply(status, h.connectionTo(c, connected))
}

func (h sandboxRoutes) pause(c *api.Call) error {
	var asked struct {
		Memory *bool `json:"memory"`
		// This is ignored, since no pause succeeds without the guest agent.
		RequireHealthyGuest bool `json:"requireHealthyGuest"`
	}
	record, err := h.decodeForLive(c, &asked)
	if err != nil {
		return err
	}
	filesOnly := isFalse(asked.Memory)
	_, err = h.Lifecycle.PauseRunning(c.Context(), c.Project, record.ID, sandbox.Content(filesOnly))
	return c.ReplyNoContent(h.reportLoss(c, record.ID, err))
}

func (h sandboxRoutes) setTimeout(c *api.Call) error {
	var asked struct {
		Timeout *int64 `json:"timeout"`
	}
	record, err := h.decodeForLive(c, &asked)
	if err != nil {
		return err
	}
	ttl, err := ttlOf(asked.Timeout)
	if err != nil {
		return err
	}
	_, err = h.Settings.Update(c.Context(), c.Project, record.ID, settings.Update{TTL: ttl})
	return c.ReplyNoContent(err)
}

func (h sandboxRoutes) setRetention(c *api.Call) error {
	var asked retention
	record, err := h.decodeForLive(c, &asked)
	if err != nil {
		return err
	}
	retention, err := asked.duration()
	if err != nil {
		return err
	}
	_, err = h.Settings.Update(c.Context(), c.Project, record.ID, settings.Update{DeletePausedAfter: &retention})
	return c.ReplyNoContent(err)
}

func (h sandboxRoutes) fork(c *api.Call) error {
	asked := struct {
		Timeout *int64 `json:"timeout"`
		Count   int    `json:"count"`
	}{Count: 1}
	parent, err := h.decodeForLive(c, &asked)
	if err != nil {
		return err
	}
	ttl, err := ttlOf(asked.Timeout)
	if err != nil {
		return err
	}
	children, err := h.Branches.Fork(c.Context(), c.Project, sandbox.ForkRequest{
		ParentID:       parent.ID,
		Count:          asked.Count,
		TTL:            ttl,
		Persistent:     parent.Persistent,
		IdempotencyKey: c.Request.Header.Get("Idempotency-Key"),
	})
	if err != nil {
		return err
	}
	described := api.Map(children, func(child sandbox.Record) object { return object{"sandbox": h.connectionTo(c, child)} })
	return c.Reply(http.StatusCreated, described)
}
