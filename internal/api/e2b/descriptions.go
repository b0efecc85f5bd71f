package e2b

import (
	"cmp"
	"time"

	"ramet/internal/api"
	"ramet/internal/sandbox"
)

type volumeMount struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

type size struct {
	CPUCount int `json:"cpuCount"`
	MemoryMB int `json:"memoryMB"`
}

func (s size) resources() sandbox.Resources {
	return sandbox.Resources{CPUs: s.CPUCount, MemoryMiB: s.MemoryMB}
}

type retention struct {
	PausedRetentionSeconds *int64 `json:"pausedRetentionSeconds"`
}

func (r retention) duration() (time.Duration, error) {
	return api.Seconds("pausedRetentionSeconds", r.PausedRetentionSeconds, 0, sandbox.MaxPausedTime)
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
	name := outerName(withoutTag(r.Template))
	return identity{
		SandboxID:   r.ID,
		TemplateID:  cmp.Or(name, r.Image),
		Alias:       name,
		ClientID:    "ramet",
		EnvdVersion: envdVersion,
		size:        size{CPUCount: r.CPUs, MemoryMB: r.MemoryMiB},
	}
}

type credentials struct {
	Domain             string `json:"domain"`
	EnvdAccessToken    string `json:"envdAccessToken,omitempty"`
	TrafficAccessToken string `json:"trafficAccessToken,omitempty"`
}

func (h *Handler) credentialsFor(c *api.Call, r sandbox.Record) credentials {
	given := credentials{Domain: h.Domain.Host()}
	if grant, granted := h.GrantFor(c.Caller, r); granted {
		given.EnvdAccessToken = grant.AccessToken()
		given.TrafficAccessToken = h.trafficTokenFor(r, grant)
	}
	return given
}

// connection is what a client needs to use a sandbox.
type connection struct {
	identity
	credentials
}

func (h *Handler) connectionTo(c *api.Call, r sandbox.Record) connection {
	return connection{identity: identityOf(r), credentials: h.credentialsFor(c, r)}
}

// listed is a sandbox in a list.
type listed struct {
	identity
	retention
	State        sandbox.State     `json:"state"`
	StartedAt    time.Time         `json:"startedAt"`
	EndAt        time.Time         `json:"endAt"`
	ExpiresAt    *time.Time        `json:"expiresAt"`
	DiskSizeMB   int               `json:"diskSizeMB"`
	Metadata     map[string]string `json:"metadata,omitempty"`
	VolumeMounts []volumeMount     `json:"volumeMounts"`
}

// never stands for a missing deadline, which E2B cannot express.
var never = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

func listedOf(r sandbox.Record) listed {
	l := listed{
		identity:     identityOf(r),
		State:        r.State,
		StartedAt:    r.CreatedAt,
		EndAt:        cmp.Or(r.Deadline, never),
		DiskSizeMB:   r.DiskMiB,
		Metadata:     r.Labels,
		VolumeMounts: api.Map(r.Mounts, func(m sandbox.Mount) volumeMount { return volumeMount{Name: m.Volume, Path: m.Path} }),
	}
	if r.Idle.DeletePausedAfter > 0 {
		l.PausedRetentionSeconds = new(int64(r.Idle.DeletePausedAfter.Seconds()))
	}
	if r.State == sandbox.Paused {
		l.EndAt = r.PausedAt
	}
	if at := r.PurgeAt(); !at.IsZero() {
		l.ExpiresAt = &at
	}
	return l
}

// detail is the fullest description of a sandbox.
type detail struct {
	listed
	credentials
	AllowInternetAccess bool           `json:"allowInternetAccess"`
	Network             networkOptions `json:"network"`
	Lifecycle           object         `json:"lifecycle"`
}

func (h *Handler) detailOf(c *api.Call, r sandbox.Record) detail {
	given := h.credentialsFor(c, r)
	given.TrafficAccessToken = "" // E2B's description does not have it.
	onTimeout := "kill"
	if r.IsPersistent() {
		onTimeout = "pause"
	}
	return detail{
		listed:              listedOf(r),
		credentials:         given,
		AllowInternetAccess: !r.Network.Disabled && !allowsNothing(r.Network.Lists),
		Network:             h.describeNetwork(c, r),
		Lifecycle:           object{"autoResume": r.Network.Wake, "onTimeout": onTimeout},
	}
}
