package e2b

import (
	"net/http"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/snapshots"
	"ramet/internal/sys/errdefs"
)

var allSnapshots = routing.Rule{Node: routing.AnyNode, Region: routing.MergedRegions, Paging: routing.Paging{Cursor: "nextToken"}}

type snapshotRoutes struct{ *Handler }

func (h snapshotRoutes) register() {
	h.route("POST /sandboxes/{id}/snapshots", "takeSnapshot", apikey.Sandboxes, routing.ToSandbox, h.takeSnapshot)
	h.route("GET /snapshots", "listSnapshots", apikey.Read, allSnapshots, h.listSnapshots)
}

// describeSnapshot uses a snapshot's name as its id, if it has one, so that the id passes to the next snapshot of that name.
func describeSnapshot(r sandbox.SnapshotRecord) object {
	if r.Name == "" {
		return object{"snapshotID": r.ID, "names": []string{}}
	}
	name := r.Project + "/" + r.Name + ":" + defaultTag
	return object{"snapshotID": name, "names": []string{name}}
}

func (h snapshotRoutes) takeSnapshot(c *api.Call) error {
	var asked struct {
		Name   string `json:"name"`
		Memory *bool  `json:"memory"`
	}
	source, err := h.decodeForLive(c, &asked)
	if err != nil {
		return err
	}
	name, tag := splitName(c, asked.Name)
	if tag != defaultTag {
		return api.Unsupported("name", "a snapshot's has no tag")
	}
	if h.Specs.IsBuiltIn(name) || h.Templates.Tags(c.Project, name) != nil {
		return errdefs.New(errdefs.Conflict, "name: %.100q is a template's", asked.Name)
	}
	filesOnly := isFalse(asked.Memory)
	record, err := h.Snapshots.Take(c.Context(), c.Project, snapshots.Request{SandboxID: source.ID, Name: name, Content: sandbox.Content(filesOnly), Replace: true})
	if err != nil {
		return err
	}
	c.CreatedID = record.ID
	return c.Reply(http.StatusCreated, describeSnapshot(record))
}

func (h snapshotRoutes) listSnapshots(c *api.Call) error {
	limit, err := pageSize(c)
	if err != nil {
		return err
	}
	found, err := h.findSnapshots(c, limit+1)
	if err != nil {
		return err
	}
	return replyPage(c, found, limit, func(r sandbox.SnapshotRecord) string { return r.Cursor }, describeSnapshot)
}

func (h snapshotRoutes) findSnapshots(c *api.Call, limit int) ([]sandbox.SnapshotRecord, error) {
	source, name := c.Query("sandboxID"), c.Query("name")
	if name == "" {
		return h.Snapshots.List(c.Context(), sandbox.Query{Project: c.Project, Source: source, After: c.Query("nextToken"), Limit: limit})
	}
	named, err := h.snapshotNamed(c, name)
	if errdefs.Is(err, errdefs.NotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if source != "" && source != named.SandboxID {
		return nil, nil
	}
	return []sandbox.SnapshotRecord{named}, nil
}
