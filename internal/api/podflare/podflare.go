// Package podflare serves the routes that Podflare's client calls. It translates, and has no rules of its own.
//
// A Space is a paused sandbox, and has that sandbox's id.
package podflare

import (
	"cmp"
	"io"
	"net/http"
	"strings"
	"time"

	"ramet/internal/api"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// What a sandbox gets unless it asks.
const (
	usualTemplate = "podflare"
	usualTTL      = 30 * time.Minute
	usualIdle     = 5 * time.Minute
)

type server struct {
	api.Services
	mux *http.ServeMux
}

type object = map[string]any

// Takes reports whether a request is for Handler.
func Takes(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, "/v1/") }

// Handler serves /v1.
func Handler(services api.Services) http.Handler {
	s := &server{services, http.NewServeMux()}
	s.mux.HandleFunc("GET /v1/healthz", func(w http.ResponseWriter, r *http.Request) {
		if err := s.Sandboxes.Ready(); err != nil {
			http.Error(w, s.Classify(r.Context(), err).Message, http.StatusServiceUnavailable)
		} else {
			_, _ = io.WriteString(w, "ok") // The client may have gone.
		}
	})
	s.route("/", "unknown", api.Unknown)
	s.route("POST /v1/sandboxes", "createSandbox", s.create)
	s.route("DELETE /v1/sandboxes/{id}", "closeSandbox", s.close)
	s.route("POST /v1/sandboxes/{id}/fork", "forkSandbox", s.fork)
	s.route("POST /v1/sandboxes/{id}/merge_into/{winner}", "promote", func(c *api.Call) error {
		_, err := s.Sandboxes.Promote(c.Context(), c.Project, c.PathValue("winner"), c.PathValue("id"))
		return c.ReplyNoContent(err)
	})
	s.route("POST /v1/spaces/{id}/resume", "resumeSpace", s.resume)
	s.route("DELETE /v1/spaces/{id}", "deleteSpace", func(c *api.Call) error {
		return c.ReplyNoContent(noSpace(c, s.Sandboxes.DeletePaused(c.Context(), c.Project, c.PathValue("id"))))
	})
	s.inside("POST", "/exec", "exec", exec)
	s.inside("GET", "/replay", "replay", replay)
	s.routeTerminals()
	return s.mux
}

func (s *server) route(pattern, operation string, handle func(*api.Call) error) {
	s.mux.Handle(pattern, s.Serve(api.Route{
		Operation: "podflare." + operation, Scope: apikey.Sandboxes, Handle: handle,
		Identify: func(r *http.Request) (api.Caller, error) { return s.Identify(r, api.Bearer(r)) },
		WriteError: func(c *api.Call, err *errdefs.Error) {
			status := api.Status(err.Code)
			if err.Code == errdefs.SandboxEnded || err.Code == errdefs.SandboxPaused {
				status = http.StatusNotFound
			} else if status == http.StatusServiceUnavailable || err.Code == errdefs.RateLimited {
				c.Header().Set("Retry-After", "1")
			}
			_ = c.Reply(status, object{"error": err.Message, "code": err.Code}) // It always encodes.
		},
	}))
}

func (s *server) inside(method, path, operation string, handle func(*api.Call, *sandbox.Guest) error) {
	s.route(method+" /v1/sandboxes/{id}"+path, operation, func(c *api.Call) error {
		g, err := s.Sandboxes.RunningGuest(c.Context(), c.Project, c.PathValue("id"))
		if err != nil {
			return err
		}
		return g.Explain(handle(c, g))
	})
}

type lifetime struct {
	TimeoutSeconds     *int64 `json:"timeout_seconds"`
	IdleTimeoutSeconds *int64 `json:"idle_timeout_seconds"`
	Persistent         bool   `json:"persistent"`
	Egress             *bool  `json:"egress"`
}

func (l lifetime) times() (time.Duration, sandbox.Idle, error) {
	ttl, ttlErr := api.Seconds("timeout_seconds", l.TimeoutSeconds, usualTTL, sandbox.MaxTTL)
	idle, idleErr := api.Seconds("idle_timeout_seconds", l.IdleTimeoutSeconds, usualIdle, sandbox.MaxTTL)
	if idleErr == nil && idle < time.Second {
		idleErr = errdefs.Field("idle_timeout_seconds", "must be at least 1")
	}
	return ttl, sandbox.Idle{After: idle, Delete: !l.Persistent}, cmp.Or(ttlErr, idleErr)
}

func replyReady(c *api.Call, status int, record sandbox.Record, err error) error {
	if err != nil {
		return err
	}
	c.CreatedID = record.ID
	return c.Reply(status, object{"id": record.ID, "state": "ready"})
}

func (s *server) create(c *api.Call) error {
	var asked struct {
		Template string `json:"template"`
		RAMMiB   int    `json:"ram_mib"`
		RootfsGB uint16 `json:"rootfs_gb"`
		lifetime
	}
	decodeErr := c.Decode(&asked)
	ttl, idle, err := asked.times()
	if err := cmp.Or(decodeErr, err); err != nil {
		return err
	} else if asked.Template == "" || asked.Template == "default" {
		asked.Template = usualTemplate
	}
	record, err := s.Sandboxes.Create(c.Context(), c.Project, sandbox.CreateRequest{
		Source: sandbox.Source{Template: asked.Template}, Resources: sandbox.Resources{MemoryMiB: asked.RAMMiB, DiskMiB: int(asked.RootfsGB) << 10},
		TTL: ttl, Idle: idle, Persistent: asked.Persistent, Network: sandbox.Network{Disabled: asked.Egress != nil && !*asked.Egress},
		OwnRules: asked.Egress != nil, IdempotencyKey: c.Request.Header.Get("Idempotency-Key"),
	})
	return replyReady(c, http.StatusCreated, record, err)
}

// close keeps a persistent sandbox, since the client also closes one that has become a Space meanwhile.
func (s *server) close(c *api.Call) error {
	return c.ReplyNoContent(s.Sandboxes.Dismiss(c.Context(), c.Project, c.PathValue("id")))
}

func (s *server) fork(c *api.Call) error {
	asked := struct{ N int }{1}
	if err := c.Decode(&asked); err != nil {
		return err
	}
	children, err := s.Sandboxes.Fork(c.Context(), c.Project, sandbox.ForkRequest{ParentID: c.PathValue("id"), Count: asked.N, DeleteWhenIdle: true})
	if err != nil {
		return err
	}
	var ids []string
	for _, child := range children {
		ids = append(ids, child.ID)
	}
	return c.Reply(http.StatusCreated, object{"children": ids})
}

// noSpace is for a sandbox that has ended, which Podflare does not tell from one that never was.
func noSpace(c *api.Call, err error) error {
	if errdefs.Is(err, errdefs.SandboxEnded) {
		return errdefs.New(errdefs.NotFound, "there is no Space %.40s: that sandbox is %s", c.PathValue("id"), sandbox.Ended)
	}
	return err
}

func (s *server) resume(c *api.Call) error {
	var asked lifetime
	if err := c.Decode(&asked); err != nil {
		return err
	}
	ttl, idle, err := asked.times()
	if err != nil {
		return err
	}
	settings := sandbox.ResumeSettings{Idle: idle, Persistent: asked.Persistent}
	if asked.Egress != nil {
		settings.NetworkDisabled = new(!*asked.Egress)
	}
	record, _, err := s.Sandboxes.Connect(c.Context(), c.Project, c.PathValue("id"), sandbox.ConnectRequest{ResumeRequest: sandbox.ResumeRequest{TTL: ttl}, Settings: &settings})
	return replyReady(c, http.StatusOK, record, noSpace(c, err))
}
