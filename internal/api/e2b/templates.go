package e2b

import (
	"net/http"
	"slices"
	"strings"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/image/template"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

type templateRoutes struct{ *Handler }

// To E2B a snapshot is a template, so the id in a template's path may name a region.
var (
	readsTemplate   = routing.Rule{Node: routing.BuildsNode, Region: routing.IDRegion}
	changesTemplate = routing.Rule{Node: routing.BuildsNode, Region: routing.IDRegion, AssignsNode: true}
)

func (h templateRoutes) register() {
	h.route("GET /templates", "listTemplates", apikey.Read, routing.Anywhere, h.list)
	h.route("GET /templates/{id}/{part}", "getTemplate", apikey.Read, readsTemplate, h.getAliasOrTags)
	h.route("DELETE /templates/{id}", "deleteTemplate", apikey.Sandboxes, changesTemplate, h.delete)
	h.route("PATCH /v2/templates/{id}", "updateTemplate", apikey.All, changesTemplate, h.update)
	h.route("POST /templates/tags", "tagTemplate", apikey.All, routing.ChangesTemplates, h.assignTags)
	h.route("DELETE /templates/tags", "untagTemplate", apikey.All, routing.ChangesTemplates, h.removeTags)
}

// tagsOf returns a template's bare name, even with an error, and a record for each of its tags.
func (h templateRoutes) tagsOf(c *api.Call, text string) (name string, tags []template.Record, err error) {
	name, _ = splitName(c, text)
	tags = h.Templates.Tags(c.Project, name)
	if tags == nil {
		return name, nil, errNoTemplate(text)
	}
	return name, tags, nil
}

// getAliasOrTags serves /templates/aliases/{alias} and /templates/{id}/tags, which overlap as patterns.
func (h templateRoutes) getAliasOrTags(c *api.Call) error {
	if c.PathValue("id") == "aliases" {
		return h.getAlias(c, c.PathValue("part"))
	}
	if c.PathValue("part") == "tags" {
		return h.listTags(c)
	}
	return errdefs.New(errdefs.NotFound, "Ramet has no route %.200s", c.Request.URL.Path)
}

func (h templateRoutes) getAlias(c *api.Call, alias string) error {
	name, _, err := h.tagsOf(c, alias)
	if err != nil || strings.Contains(alias, ":") {
		_, _, err = h.origin(c, alias)
	}
	if err != nil {
		return err
	}
	return c.Reply(http.StatusOK, object{"templateID": outerName(name), "public": h.Specs.IsBuiltIn(name)})
}

func (h templateRoutes) listTags(c *api.Call) error {
	_, tags, err := h.tagsOf(c, c.PathValue("id"))
	if err != nil {
		return err
	}
	return c.Reply(http.StatusOK, api.Map(slices.DeleteFunc(tags, template.Record.IsBuildTag), describeTag))
}

func describeTag(r template.Record) object {
	return object{"tag": tagOf(r), "buildID": buildOf(r), "createdAt": r.BuiltAt}
}

func (h templateRoutes) list(c *api.Call) error {
	templates := groupByName(h.Templates.List(c.Project, "", template.MaxTemplates))
	return c.Reply(http.StatusOK, api.Map(templates, func(tags []template.Record) object { return h.describe(c.Project, tags) }))
}

// groupByName takes records in the order of their names, and returns the tags of each template.
func groupByName(records []template.Record) [][]template.Record {
	var groups [][]template.Record
	for i, r := range records {
		if i == 0 || withoutTag(r.Name) != withoutTag(records[i-1].Name) {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], r)
	}
	return groups
}

func (h templateRoutes) describe(project string, tags []template.Record) object {
	byTime := func(a, b template.Record) int { return a.BuiltAt.Compare(b.BuiltAt) }
	first := slices.MinFunc(tags, byTime)
	last := slices.MaxFunc(tags, byTime)
	builds := make(map[string]bool)
	for _, r := range tags {
		builds[buildOf(r)] = true
	}
	name := withoutTag(last.Name)
	asked := sandbox.Resources{CPUs: last.CPUs, MemoryMiB: last.MemoryMiB, DiskMiB: last.DiskMiB}
	resources, _ := h.Specs.ResourcesOf("", sandbox.TemplateSpec{Resources: asked}) // A template that no longer fits is listed too.
	return object{
		"templateID":    name,
		"buildID":       buildOf(last),
		"names":         []string{project + "/" + name},
		"aliases":       []string{name},
		"public":        false,
		"cpuCount":      resources.CPUs,
		"memoryMB":      resources.MemoryMiB,
		"diskSizeMB":    resources.DiskMiB,
		"envdVersion":   envdVersion,
		"buildStatus":   ready,
		"buildCount":    len(builds),
		"spawnCount":    0,
		"createdAt":     first.BuiltAt,
		"updatedAt":     last.BuiltAt,
		"createdBy":     nil,
		"lastSpawnedAt": nil,
	}
}

// delete takes a snapshot or a template. The route's scope is enough only for a snapshot.
func (h templateRoutes) delete(c *api.Call) error {
	id := c.PathValue("id")
	name, _, templateErr := h.tagsOf(c, id)
	snapshot, snapshotErr := h.snapshotNamed(c, id)
	switch {
	case snapshotErr == nil && templateErr == nil:
		return errdefs.New(errdefs.Conflict, "both a template and a snapshot have that name; the snapshot's id is %s", snapshot.ID)
	case snapshotErr == nil:
		return c.ReplyNoContent(h.Snapshots.Delete(c.Context(), c.Project, snapshot.ID))
	case templateErr != nil:
		return templateErr
	case strings.Contains(id, ":"):
		return errdefs.Field("templateID", "names a tag; remove that, or delete the template by its bare name")
	}
	if err := c.Authorize(apikey.All, ""); err != nil {
		return err
	}
	everyTag := func(template.Record) bool { return true }
	return c.ReplyNoContent(h.Templates.DeleteTags(c.Context(), c.Project, name, everyTag))
}

func (h templateRoutes) update(c *api.Call) error {
	name, _, err := h.tagsOf(c, c.PathValue("id"))
	if err != nil {
		return err
	}
	var asked struct {
		Public bool `json:"public"`
	}
	if err := c.Decode(&asked); err != nil {
		return err
	}
	if asked.Public {
		return api.Unsupported("public", "a template belongs to one project")
	}
	return c.Reply(http.StatusOK, object{"names": []string{c.Project + "/" + name}})
}

func (h templateRoutes) assignTags(c *api.Call) error {
	var asked struct {
		Target string   `json:"target"`
		Tags   []string `json:"tags"`
	}
	if err := c.Decode(&asked); err != nil {
		return err
	}
	target, err := h.templateNamed(c, asked.Target)
	if err != nil {
		return err
	}
	name, _ := splitName(c, asked.Target)
	if err := h.checkTags(name, asked.Tags); err != nil {
		return err
	}
	names := api.Map(asked.Tags, func(tag string) string { return name + ":" + tag })
	tagged, err := h.Templates.Tag(c.Context(), c.Project, target.Name, names...)
	if err != nil {
		return err
	}
	return c.Reply(http.StatusCreated, object{"buildID": buildOf(tagged), "tags": asked.Tags})
}

func (h templateRoutes) removeTags(c *api.Call) error {
	var asked struct {
		Name string   `json:"name"`
		Tags []string `json:"tags"`
	}
	if err := c.Decode(&asked); err != nil {
		return err
	}
	name, _, err := h.tagsOf(c, asked.Name)
	if err != nil {
		return err
	}
	isAsked := func(r template.Record) bool { return slices.Contains(asked.Tags, tagOf(r)) }
	return c.ReplyNoContent(h.Templates.DeleteTags(c.Context(), c.Project, name, isAsked))
}
