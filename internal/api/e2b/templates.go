package e2b

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/image/template"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// A template's id is its name. Each build also has its own id as a tag, which outlasts the move of the others.

const defaultTag = "default"

// innerNames has the built-in templates that E2B's clients know by another name.
var innerNames = map[string]string{"code-interpreter-v1": "code-interpreter", "desktop": "desktop-e2b"}

// To E2B a snapshot is a template, so the id in a template's path may name a region.
var (
	readsTemplate   = routing.Rule{Node: routing.BuildsNode, Region: routing.IDRegion}
	changesTemplate = routing.Rule{Node: routing.BuildsNode, Region: routing.IDRegion, AssignsNode: true}
)

func (h *Handler) routeTemplates() {
	h.route("GET /templates", "listTemplates", apikey.Read, routing.Anywhere, h.listTemplates)
	h.route("GET /templates/{id}/{part}", "getTemplate", apikey.Read, readsTemplate, func(c *api.Call) error {
		if c.PathValue("id") == "aliases" { // The two patterns overlap.
			return h.getAlias(c, c.PathValue("part"))
		} else if c.PathValue("part") != "tags" {
			return errdefs.New(errdefs.NotFound, "Ramet has no route %.200s", c.Request.URL.Path)
		}
		return h.listTags(c)
	})
	h.route("DELETE /templates/{id}", "deleteTemplate", apikey.Sandboxes, changesTemplate, h.deleteTemplate)
	h.route("PATCH /v2/templates/{id}", "updateTemplate", apikey.All, changesTemplate, h.updateTemplate)
	h.route("POST /templates/tags", "tagTemplate", apikey.All, routing.ChangesTemplates, h.assignTags)
	h.route("DELETE /templates/tags", "untagTemplate", apikey.All, routing.ChangesTemplates, h.removeTags)
}

// splitName takes [PROJECT/]NAME[:TAG].
func splitName(c *api.Call, text string) (name, tag string) {
	name, tag, _ = strings.Cut(strings.TrimPrefix(text, c.Project+"/"), ":")
	return cmp.Or(innerNames[name], name), cmp.Or(tag, defaultTag)
}

func outerName(name string) string {
	for outer, inner := range innerNames {
		if name == inner {
			return outer
		}
	}
	return name
}

func tagOf(r template.Record) string {
	_, tag, _ := strings.Cut(r.Name, ":")
	return tag
}

func isBuildTag(r template.Record) bool { return tagOf(r) == r.Build }

// buildOf makes an id up for a template that was built through Ramet's own API.
func buildOf(r template.Record) string {
	return cmp.Or(r.Build, uuid.NewSHA1(uuid.Nil, []byte(r.Image+r.BuiltAt.UTC().Format(time.RFC3339Nano))).String())
}

func errNoTemplate(text string) error {
	return errdefs.New(errdefs.NotFound, "template '%.200s' was not found: it, or its tag, does not exist", text)
}

func (h *Handler) templateNamed(c *api.Call, text string) (template.Record, error) {
	name, tag := splitName(c, text)
	record, err := h.Templates.Get(c.Project, name+":"+tag)
	if err != nil && tag == defaultTag {
		record, err = h.Templates.Get(c.Project, name)
	} else if err != nil {
		for _, other := range h.Templates.Tags(c.Project, name) {
			if buildOf(other) == tag {
				return other, nil
			}
		}
	}
	if err != nil {
		return record, errNoTemplate(text)
	}
	return record, nil
}

// origin returns the template or the snapshot that a templateID stands for.
func (h *Handler) origin(c *api.Call, text string) (templateName, snapshotID string, err error) {
	if name, tag := splitName(c, text); h.Sandboxes.IsBuiltIn(name) && tag == defaultTag {
		return name, "", nil
	} else if record, err := h.templateNamed(c, text); err == nil {
		return record.Name, "", nil
	}
	snapshot, err := h.snapshotNamed(c, text)
	if errdefs.Is(err, errdefs.NotFound) {
		err = errNoTemplate(text)
	}
	return "", snapshot.ID, err
}

func (h *Handler) tagsOf(c *api.Call, text string) (name string, all []template.Record, err error) {
	name, _ = splitName(c, text)
	if all = h.Templates.Tags(c.Project, name); all == nil {
		err = errNoTemplate(text)
	}
	return name, all, err
}

func (h *Handler) getAlias(c *api.Call, alias string) error {
	name, _, err := h.tagsOf(c, alias)
	if err != nil || strings.Contains(alias, ":") {
		_, _, err = h.origin(c, alias)
	}
	if err != nil {
		return err
	}
	return c.Reply(http.StatusOK, object{"templateID": outerName(name), "public": h.Sandboxes.IsBuiltIn(name)})
}

func (h *Handler) listTags(c *api.Call) error {
	_, all, err := h.tagsOf(c, c.PathValue("id"))
	if err != nil {
		return err
	}
	return c.Reply(http.StatusOK, api.Map(slices.DeleteFunc(all, isBuildTag), func(r template.Record) object {
		return object{"tag": tagOf(r), "buildID": buildOf(r), "createdAt": r.BuiltAt}
	}))
}

func (h *Handler) listTemplates(c *api.Call) error {
	described := []object{}
	for all := h.Templates.List(c.Project, "", template.MaxTemplates); len(all) > 0; {
		name, _, _ := strings.Cut(all[0].Name, ":")
		first, last, builds := all[0], all[0], make(map[string]bool)
		for ; len(all) > 0 && strings.HasPrefix(all[0].Name, name+":"); all = all[1:] {
			if builds[buildOf(all[0])] = true; all[0].BuiltAt.After(last.BuiltAt) {
				last = all[0]
			} else if all[0].BuiltAt.Before(first.BuiltAt) {
				first = all[0]
			}
		}
		shape, _ := h.Sandboxes.Complete(sandbox.TemplateSpec{Resources: sandbox.Resources{CPUs: last.CPUs, MemoryMiB: last.MemoryMiB, DiskMiB: last.DiskMiB}}) // It may no longer fit.
		described = append(described, object{
			"templateID": name, "buildID": buildOf(last), "names": []string{c.Project + "/" + name}, "aliases": []string{name}, "public": false,
			"cpuCount": shape.CPUs, "memoryMB": shape.MemoryMiB, "diskSizeMB": shape.DiskMiB, "envdVersion": envdVersion, "buildStatus": ready, "buildCount": len(builds),
			"spawnCount": 0, "createdAt": first.BuiltAt, "updatedAt": last.BuiltAt, "createdBy": nil, "lastSpawnedAt": nil,
		})
	}
	return c.Reply(http.StatusOK, described)
}

// deleteTemplate also deletes snapshots.
func (h *Handler) deleteTemplate(c *api.Call) error {
	_, all, err := h.tagsOf(c, c.PathValue("id"))
	if snapshot, missing := h.snapshotNamed(c, c.PathValue("id")); missing == nil && err == nil {
		return errdefs.New(errdefs.Conflict, "both a template and a snapshot have that name; the snapshot's id is %s", snapshot.ID)
	} else if missing == nil {
		return c.ReplyNoContent(h.Sandboxes.DeleteSnapshot(c.Context(), c.Project, snapshot.ID))
	}
	if err == nil && strings.Contains(c.PathValue("id"), ":") {
		err = errdefs.Field("templateID", "names a tag; remove that, or delete the template by its bare name")
	}
	if err := cmp.Or(err, c.Authorize(apikey.All, "")); err != nil {
		return err
	}
	return c.ReplyNoContent(h.deleteTags(c, all[0], func(template.Record) bool { return true }))
}

// deleteTags takes any one tag of the template.
func (h *Handler) deleteTags(c *api.Call, of template.Record, which func(template.Record) bool) error {
	name, _, _ := strings.Cut(of.Name, ":")
	return h.Templates.DeleteTags(c.Context(), c.Project, name, which)
}

func (h *Handler) updateTemplate(c *api.Call) error {
	var asked struct {
		Public bool `json:"public"`
	}
	name, _, err := h.tagsOf(c, c.PathValue("id"))
	if err := cmp.Or(err, c.Decode(&asked)); err != nil {
		return err
	} else if asked.Public {
		return api.Unsupported("public", "a template belongs to one project")
	}
	return c.Reply(http.StatusOK, object{"names": []string{c.Project + "/" + name}})
}

func (h *Handler) checkTags(name string, tags []string) (err error) {
	if len(tags) == 0 || len(tags) >= template.MaxTags {
		return errdefs.Field("tags", "must be from 1 to %d", template.MaxTags-1)
	}
	for _, tag := range tags {
		if err = cmp.Or(err, h.Templates.CheckName(name+":"+tag)); uuid.Validate(tag) == nil {
			return errdefs.Field("tags", "%s has the form of a build's id", tag)
		}
	}
	return err
}

func (h *Handler) assignTags(c *api.Call) error {
	var asked struct {
		Target string   `json:"target"`
		Tags   []string `json:"tags"`
	}
	if err := c.Decode(&asked); err != nil {
		return err
	}
	name, _ := splitName(c, asked.Target)
	target, err := h.templateNamed(c, asked.Target)
	if err != nil {
		return err
	}
	if err := h.checkTags(name, asked.Tags); err != nil {
		return err
	}
	_, err = h.Templates.Tag(c.Context(), c.Project, target.Name, api.Map(asked.Tags, func(tag string) string { return name + ":" + tag })...)
	if err != nil {
		return err
	}
	return c.Reply(http.StatusCreated, object{"buildID": buildOf(target), "tags": asked.Tags})
}

func (h *Handler) removeTags(c *api.Call) error {
	var asked struct {
		Name string   `json:"name"`
		Tags []string `json:"tags"`
	}
	if err := c.Decode(&asked); err != nil {
		return err
	}
	_, all, err := h.tagsOf(c, asked.Name)
	if err != nil {
		return err
	}
	return c.ReplyNoContent(h.deleteTags(c, all[0], func(r template.Record) bool { return slices.Contains(asked.Tags, tagOf(r)) }))
}
