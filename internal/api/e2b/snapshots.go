package e2b

import (
	"net/http"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

var allSnapshots = routing.Rule{Node: routing.AnyNode, Region: routing.MergedRegions, Paging: routing.Paging{Cursor: "nextToken"}}

func (h *Handler) routeSnapshots() {
	h.route("POST /sandboxes/{id}/snapshots", "takeSnapshot", apikey.Sandboxes, routing.ToSandbox, h.takeSnapshot)
	h.route("GET /snapshots", "listSnapshots", apikey.Read, allSnapshots, h.listSnapshots)
}

// describeSnapshot gives a named one an id that goes on to the next of its name.
func describeSnapshot(r sandbox.SnapshotRecord) object {
	if r.Name == "" {
		return object{"snapshotID": r.ID, "names": []string{}}
	}
	name := r.Project + "/" + r.Name + ":" + defaultTag
	return object{"snapshotID": name, "names": []string{name}}
}

func (h *Handler) takeSnapshot(c *api.Call) error {
	var asked struct {
		Name   string `json:"name"`
		Memory *bool  `json:"memory"`
	}
	source, err := h.liveWith(c, &asked)
	if err != nil {
		return err
	}
	name, tag := splitName(c, asked.Name)
	if tag != defaultTag {
		return api.Unsupported("name", "a snapshot's has no tag")
	} else if h.Sandboxes.IsBuiltIn(name) || h.Templates.Tags(c.Project, name) != nil {
		return errdefs.New(errdefs.Conflict, "name: %.100q is a template's", asked.Name)
	}
	record, err := h.Sandboxes.ReplaceSnapshot(c.Context(), c.Project, source.ID, name, isFalse(asked.Memory))
	if err != nil {
		return err
	}
	c.CreatedID = record.ID
	return c.Reply(http.StatusCreated, describeSnapshot(record))
}

func (h *Handler) snapshotNamed(c *api.Call, text string) (sandbox.SnapshotRecord, error) {
	if name, tag := splitName(c, text); tag == defaultTag {
		text = name
	}
	return h.Sandboxes.Snapshot(c.Context(), c.Project, text)
}

func (h *Handler) listSnapshots(c *api.Call) error {
	limit, err := pageSize(c)
	if err != nil {
		return err
	}
	var found []sandbox.SnapshotRecord
	if source := c.Query("sandboxID"); c.Query("name") == "" {
		found, err = h.Sandboxes.Snapshots(c.Context(), sandbox.Query{Project: c.Project, Source: source, After: c.Query("nextToken"), Limit: limit + 1})
	} else if one, failure := h.snapshotNamed(c, c.Query("name")); !errdefs.Is(failure, errdefs.NotFound) {
		if err = failure; source == "" || source == one.SandboxID {
			found = append(found, one)
		}
	}
	if err != nil {
		return err
	}
	return pageOf(c, found, limit, func(r sandbox.SnapshotRecord) string { return r.Cursor }, describeSnapshot)
}
