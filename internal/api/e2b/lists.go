package e2b

import (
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

type listRoutes struct{ *Handler }

var allSandboxes = routing.Rule{
	Node: routing.AnyNode, Region: routing.MergedRegions,
	Paging: routing.Paging{Cursor: "nextToken", IDIsCursor: true},
}

func (h listRoutes) register() {
	h.route("GET /v2/sandboxes", "listSandboxes", apikey.Read, allSandboxes, h.listSandboxes)
	h.route("GET /sandboxes/{id}/metrics", "getMetrics", apikey.Read, routing.ToSandbox, h.metrics)
	h.route("GET /sandboxes/{id}/logs", "getLogs", apikey.Read, routing.ToSandbox, h.logs)
	h.route("GET /teams", "listTeams", apikey.Read, routing.Anywhere, listTeams)
}

// listTeams shows the key's project as the only team.
func listTeams(c *api.Call) error {
	return c.Reply(http.StatusOK, []object{{"teamID": c.Project, "name": c.Project, "apiKey": KeyOf(c.Request), "isDefault": true}})
}

func (h listRoutes) listSandboxes(c *api.Call) error {
	query, err := parseFilter(c)
	if err != nil {
		return err
	}
	limit, err := pageSize(c)
	if err != nil {
		return err
	}
	query.Limit = limit + 1
	found, err := h.Sandboxes.List(c.Context(), query)
	if err != nil {
		return err
	}
	return replyPage(c, found, limit, func(r sandbox.Record) string { return r.ID }, listedOf)
}

func parseFilter(c *api.Call) (sandbox.Query, error) {
	query := sandbox.Query{Project: c.Project, Live: true, After: c.Query("nextToken")}
	name, tag := splitName(c, c.Query("template"))
	if tag != defaultTag {
		return query, api.Unsupported("template", "filter by its name, without a tag")
	}
	query.Template = name

	order := c.Query("order")
	if order != "" && order != "asc" && order != "desc" {
		return query, errdefs.Field("order", "must be asc or desc")
	}
	query.OldestFirst = order == "asc"

	var err error
	if since := c.Query("startedAfter"); since != "" {
		err = query.Since.UnmarshalText([]byte(since))
		if err != nil {
			return query, errdefs.Field("startedAfter", "is not a time of RFC 3339")
		}
	}
	query.State, err = parseStates(c.Request.URL.Query()["state"])
	if err != nil {
		return query, err
	}
	query.Labels, err = parseMetadata(c.Query("metadata"))
	return query, err
}

// parseStates reads lists that are separated by commas. It returns no state unless they name exactly one.
func parseStates(lists []string) (sandbox.State, error) {
	var states []sandbox.State
	for name := range strings.SplitSeq(strings.Join(lists, ","), ",") {
		state := sandbox.State(name)
		switch {
		case name == "" || slices.Contains(states, state):
		case state == sandbox.Running || state == sandbox.Paused:
			states = append(states, state)
		default:
			return "", errdefs.Field("state", "must be running or paused")
		}
	}
	if len(states) != 1 {
		return "", nil
	}
	return states[0], nil
}

// parseMetadata reads a filter, whose names and values are escaped once more than a form's.
func parseMetadata(filter string) (map[string]string, error) {
	malformed := func(err error) error { return errdefs.Field("metadata", "is not an escaped form: %.100s", err) }
	form, err := url.ParseQuery(filter)
	if err != nil {
		return nil, malformed(err)
	}
	labels := make(map[string]string)
	for escaped, values := range form {
		name, err := url.PathUnescape(escaped)
		if err != nil {
			return nil, malformed(err)
		}
		labels[name], err = url.PathUnescape(values[0])
		if err != nil {
			return nil, malformed(err)
		}
	}
	return labels, nil
}

// metrics responds with one sample, of the present, if that lies in the range of time that was asked for.
func (h listRoutes) metrics(c *api.Call) error {
	const slackSeconds = 5 // The caller may round, and its clock may differ.
	record, err := h.live(c)
	if err != nil {
		return err
	}
	start, err := c.QueryInt("start", 0, math.MaxInt64, 0)
	if err != nil {
		return err
	}
	end, err := c.QueryInt("end", 0, math.MaxInt64, math.MaxInt64)
	if err != nil {
		return err
	}
	now := time.Now().Unix()
	if record.State != sandbox.Running || now+slackSeconds < start || now-slackSeconds > end {
		return c.Reply(http.StatusOK, []object{})
	}
	m, err := h.Monitor.Measure(c.Context(), c.Project, record.ID)
	if err != nil {
		return err
	}
	return c.Reply(http.StatusOK, []object{{
		"timestamp":     m.At,
		"timestampUnix": m.At.Unix(),
		"cpuCount":      m.CPUs,
		"cpuUsedPct":    min(100, 100*m.BusyCPUs/float64(m.CPUs)),
		"memUsed":       m.MemoryBytes,
		"memTotal":      int64(m.MemoryMiB) << 20,
		"memCache":      0,
		"diskUsed":      m.DiskBytes,
		"diskTotal":     int64(m.DiskMiB) << 20,
	}})
}

// logs shows the sandbox's events as its log.
func (h listRoutes) logs(c *api.Call) error {
	startMS, err := c.QueryInt("start", 0, math.MaxInt64, 0)
	if err != nil {
		return err
	}
	limit, err := c.QueryInt("limit", 1, 1000, 1000)
	if err != nil {
		return err
	}
	found, err := h.eventsFrom(c, startMS, int(limit))
	if err != nil {
		return err
	}
	return c.Reply(http.StatusOK, object{"logs": api.Map(found, logLineOf), "logEntries": api.Map(found, logEntryOf)})
}

// eventsFrom returns the first events of the sandbox in the wildcard {id} that are not older than a time.
func (h listRoutes) eventsFrom(c *api.Call, startMS int64, limit int) ([]events.Event, error) {
	var found []events.Event
	query := events.Query{Project: c.Project, SandboxID: c.PathValue("id"), Limit: 1000}
	for len(found) < limit {
		page, err := h.Events.List(c.Context(), query)
		if err != nil {
			return nil, err
		}
		if len(page) == 0 {
			break
		}
		query.After = page[len(page)-1].Number
		found = append(found, slices.DeleteFunc(page, func(e events.Event) bool { return e.At.UnixMilli() < startMS })...)
	}
	if query.After == 0 {
		return nil, errdefs.New(errdefs.NotFound, "there are no logs of a sandbox %.40q", c.PathValue("id"))
	}
	return found[:min(len(found), limit)], nil
}

func messageOf(e events.Event) string {
	return strings.TrimSpace(e.Type + " " + e.Reason + " " + e.Detail)
}

func logLineOf(e events.Event) object {
	line, _ := json.Marshal(object{"level": "info", "logger": "ramet", "message": messageOf(e)}) // Strings always encode.
	return object{"timestamp": e.At, "line": string(line)}
}

func logEntryOf(e events.Event) object {
	return object{"timestamp": e.At, "level": "info", "message": messageOf(e), "fields": object{}}
}
