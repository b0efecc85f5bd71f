package podflare

import (
	"net/http"
	"time"

	"ramet/internal/api"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/lifecycle"
	"ramet/internal/sandbox/settings"
	"ramet/internal/sys/errdefs"
)

// A sandbox gets these unless it asks for others.
const (
	defaultTemplate = "podflare"
	defaultTTL      = 30 * time.Minute
	defaultIdle     = 5 * time.Minute
)

// lifetime is the part that a create and a resume share.
type lifetime struct {
	TimeoutSeconds     *int64 `json:"timeout_seconds"`
	IdleTimeoutSeconds *int64 `json:"idle_timeout_seconds"`
	Persistent         bool   `json:"persistent"`
	Egress             *bool  `json:"egress"`
}

func (l lifetime) times() (time.Duration, sandbox.Idle, error) {
	ttl, err := api.Seconds("timeout_seconds", l.TimeoutSeconds, defaultTTL, sandbox.MaxTTL)
	if err != nil {
		return 0, sandbox.Idle{}, err
	}
	idle, err := api.Seconds("idle_timeout_seconds", l.IdleTimeoutSeconds, defaultIdle, sandbox.MaxTTL)
	if err != nil {
		return 0, sandbox.Idle{}, err
	}
	if idle < time.Second {
		return 0, sandbox.Idle{}, errdefs.Field("idle_timeout_seconds", "must be at least 1")
	}
	return ttl, sandbox.Idle{After: idle, Delete: !l.Persistent}, nil
}

func replyReady(c *api.Call, status int, record sandbox.Record) error {
	c.CreatedID = record.ID
	return c.Reply(status, object{"id": record.ID, "state": "ready"})
}

func (h *Handler) create(c *api.Call) error {
	var asked struct {
		Template string `json:"template"`
		RAMMiB   int    `json:"ram_mib"`
		RootfsGB uint16 `json:"rootfs_gb"`
		lifetime
	}
	if err := c.Decode(&asked); err != nil {
		return err
	}
	ttl, idle, err := asked.times()
	if err != nil {
		return err
	}
	if asked.Template == "" || asked.Template == "default" {
		asked.Template = defaultTemplate
	}
	record, err := h.Lifecycle.Create(c.Context(), c.Project, sandbox.CreateRequest{
		Attempt:        api.AttemptOf(c.Request),
		Source:         sandbox.Source{Template: asked.Template},
		Resources:      sandbox.Resources{MemoryMiB: asked.RAMMiB, DiskMiB: int(asked.RootfsGB) << 10},
		TTL:            ttl,
		Idle:           idle,
		Persistent:     asked.Persistent,
		Network:        sandbox.Network{Disabled: asked.Egress != nil && !*asked.Egress},
		OwnRules:       asked.Egress != nil,
		IdempotencyKey: c.Request.Header.Get("Idempotency-Key"),
	})
	if err != nil {
		return err
	}
	return replyReady(c, http.StatusCreated, record)
}

// close keeps a persistent sandbox, since the client also closes one that has become a Space meanwhile.
func (h *Handler) close(c *api.Call) error {
	return c.ReplyNoContent(h.Lifecycle.PauseOrDelete(c.Context(), c.Project, c.PathValue("id")))
}

func (h *Handler) fork(c *api.Call) error {
	asked := struct{ N int }{N: 1}
	if err := c.Decode(&asked); err != nil {
		return err
	}
	request := sandbox.ForkRequest{ParentID: c.PathValue("id"), Count: asked.N, DeleteWhenIdle: true}
	children, err := h.Branches.Fork(c.Context(), c.Project, request)
	if err != nil {
		return err
	}
	ids := api.Map(children, func(child sandbox.Record) string { return child.ID })
	return c.Reply(http.StatusCreated, object{"children": ids})
}

func (h *Handler) promote(c *api.Call) error {
	_, err := h.Branches.Promote(c.Context(), c.Project, c.PathValue("winner"), c.PathValue("id"))
	return c.ReplyNoContent(err)
}

func (h *Handler) resumeSpace(c *api.Call) error {
	var asked lifetime
	if err := c.Decode(&asked); err != nil {
		return err
	}
	ttl, idle, err := asked.times()
	if err != nil {
		return err
	}
	wanted := settings.ResumeSettings{Idle: idle, Persistent: asked.Persistent}
	if asked.Egress != nil {
		wanted.NetworkDisabled = new(!*asked.Egress)
	}
	request := settings.ConnectRequest{ResumeRequest: lifecycle.ResumeRequest{TTL: ttl}, Settings: &wanted}
	record, _, err := h.Settings.Connect(c.Context(), c.Project, c.PathValue("id"), request)
	if err != nil {
		return spaceError(c, err)
	}
	return replyReady(c, http.StatusOK, record)
}

func (h *Handler) deleteSpace(c *api.Call) error {
	err := h.Lifecycle.DeletePaused(c.Context(), c.Project, c.PathValue("id"))
	return c.ReplyNoContent(spaceError(c, err))
}

// spaceError reports a sandbox that has ended as missing, since Podflare does not tell the two apart.
func spaceError(c *api.Call, err error) error {
	if errdefs.Is(err, errdefs.SandboxEnded) {
		return errdefs.New(errdefs.NotFound, "there is no Space %.40s: that sandbox is %s", c.PathValue("id"), sandbox.Ended)
	}
	return err
}
