package e2b

import (
	"cmp"
	"encoding/json"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/project/events"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

var allSandboxes = routing.Rule{
	Node: routing.AnyNode, Region: routing.MergedRegions,
	Paging: routing.Paging{Cursor: "nextToken", IDIsCursor: true},
}

func (h *Handler) routeLists() {
	h.route("GET /v2/sandboxes", "listSandboxes", apikey.Read, allSandboxes, h.list)
	h.route("GET /sandboxes/{id}/metrics", "getMetrics", apikey.Read, routing.ToSandbox, h.metrics)
	h.route("GET /sandboxes/{id}/logs", "getLogs", apikey.Read, routing.ToSandbox, h.logs)
	h.route("GET /teams", "listTeams", apikey.Read, routing.Anywhere, func(c *api.Call) error {
		return c.Reply(http.StatusOK, []object{{"teamID": c.Project, "name": c.Project, "apiKey": KeyOf(c.Request), "isDefault": true}})
	})
}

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

// never stands for a missing deadline, which E2B cannot say.
var never = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

func listedOf(r sandbox.Record) listed {
	l := listed{
		identity: identityOf(r), State: r.State, StartedAt: r.CreatedAt, EndAt: cmp.Or(r.Deadline, never), DiskSizeMB: r.DiskMiB, Metadata: r.Labels,
		VolumeMounts: api.Map(r.Mounts, func(m sandbox.Mount) volumeMount { return volumeMount{m.Volume, m.Path} }),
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

// parseMetadata reads a filter, whose names and values are escaped once more than a form's.
func parseMetadata(filter string) (map[string]string, error) {
	form, err := url.ParseQuery(filter)
	labels := make(map[string]string)
	for escaped, values := range form {
		name, nameErr := url.PathUnescape(escaped)
		value, valueErr := url.PathUnescape(values[0])
		labels[name], err = value, cmp.Or(err, nameErr, valueErr)
	}
	if err != nil {
		return nil, errdefs.Field("metadata", "is not an escaped form: %.100s", err)
	}
	return labels, nil
}

func (h *Handler) list(c *api.Call) error {
	limit, limitErr := pageSize(c)
	labels, err := parseMetadata(c.Query("metadata"))
	query := sandbox.Query{Project: c.Project, Live: true, Labels: labels, After: c.Query("nextToken"), Limit: limit + 1, OldestFirst: c.Query("order") == "asc"}
	states := strings.FieldsFunc(strings.Join(c.Request.URL.Query()["state"], ","), func(r rune) bool { return r == ',' })
	if slices.Sort(states); len(slices.Compact(states)) == 1 {
		query.State = sandbox.State(states[0])
	}
	if slices.ContainsFunc(states, func(state string) bool { return state != "running" && state != "paused" && state != "" }) {
		err = errdefs.Field("state", "must be running or paused")
	}
	if since := c.Query("startedAfter"); since != "" && query.Since.UnmarshalText([]byte(since)) != nil {
		err = errdefs.Field("startedAfter", "is not a time of RFC 3339")
	}
	if !slices.Contains([]string{"", "asc", "desc"}, c.Query("order")) {
		err = errdefs.Field("order", "must be asc or desc")
	}
	if template := c.Query("template"); template != "" {
		name, tag := splitName(c, template)
		if query.Template = name; tag != defaultTag {
			err = api.Unsupported("template", "filter by its name, without a tag")
		}
	}
	if err := cmp.Or(err, limitErr); err != nil {
		return err
	}
	found, err := h.Sandboxes.List(c.Context(), query)
	if err != nil {
		return err
	}
	return pageOf(c, found, limit, func(r sandbox.Record) string { return r.ID }, listedOf)
}

// metrics has one sample, of the present.
func (h *Handler) metrics(c *api.Call) error {
	record, err := h.live(c)
	start, startErr := c.QueryInt("start", 0, math.MaxInt64, 0)
	end, endErr := c.QueryInt("end", 0, math.MaxInt64, math.MaxInt64)
	if err := cmp.Or(err, startErr, endErr); err != nil {
		return err
	}
	const slack = 5 // for the caller's rounding and its clock
	if now := time.Now().Unix(); record.State != sandbox.Running || now+slack < start || now-slack > end {
		return c.Reply(http.StatusOK, []object{})
	}
	m, err := h.Sandboxes.Measure(c.Context(), c.Project, record.ID)
	if err != nil {
		return err
	}
	return c.Reply(http.StatusOK, []object{{
		"timestamp": m.At, "timestampUnix": m.At.Unix(), "cpuCount": m.CPUs, "cpuUsedPct": min(100, 100*m.BusyCPUs/float64(m.CPUs)),
		"memUsed": m.MemoryBytes, "memTotal": int64(m.MemoryMiB) << 20, "memCache": 0, "diskUsed": m.DiskBytes, "diskTotal": int64(m.DiskMiB) << 20,
	}})
}

// logs are the sandbox's events.
func (h *Handler) logs(c *api.Call) error {
	start, startErr := c.QueryInt("start", 0, math.MaxInt64, 0)
	limit, limitErr := c.QueryInt("limit", 1, 1000, 1000)
	if err := cmp.Or(startErr, limitErr); err != nil {
		return err
	}
	lines, entries := []object{}, []object{}
	for query := (events.Query{Project: c.Project, SandboxID: c.PathValue("id"), Limit: 1000}); len(lines) < int(limit); {
		page, err := h.Events.List(c.Context(), query)
		if err != nil {
			return err
		} else if len(page) == 0 && query.After == 0 {
			return errdefs.New(errdefs.NotFound, "there are no logs of a sandbox %.40q", c.PathValue("id"))
		} else if len(page) == 0 {
			break
		}
		for _, e := range page {
			if query.After = e.Number; e.At.UnixMilli() >= start && len(lines) < int(limit) {
				message := strings.TrimSpace(e.Type + " " + e.Reason + " " + e.Detail)
				line, _ := json.Marshal(object{"level": "info", "logger": "ramet", "message": message}) // Strings always encode.
				lines = append(lines, object{"timestamp": e.At, "line": string(line)})
				entries = append(entries, object{"timestamp": e.At, "level": "info", "message": message, "fields": object{}})
			}
		}
	}
	return c.Reply(http.StatusOK, object{"logs": lines, "logEntries": entries})
}
