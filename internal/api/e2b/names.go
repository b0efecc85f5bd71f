package e2b

import (
	"cmp"
	"strings"
	"time"

	"github.com/google/uuid"

	"ramet/internal/api"
	"ramet/internal/image/template"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// To E2B, templates and snapshots share one space of names, and a template's id is its name.
// Each build also has its own id as a tag, which stays when the other tags move to a later build.

const defaultTag = "default"

// innerNames has the built-in templates that E2B's clients know by another name.
var innerNames = map[string]string{"code-interpreter-v1": "code-interpreter", "desktop": "desktop-e2b"}

// splitName takes [PROJECT/]NAME[:TAG].
func splitName(c *api.Call, text string) (name, tag string) {
	name, tag, _ = strings.Cut(strings.TrimPrefix(text, c.Project+"/"), ":")
	return cmp.Or(innerNames[name], name), cmp.Or(tag, defaultTag)
}

// outerName returns the name by which E2B's clients know a template.
func outerName(name string) string {
	for outer, inner := range innerNames {
		if name == inner {
			return outer
		}
	}
	return name
}

func withoutTag(name string) string {
	name, _, _ = strings.Cut(name, ":")
	return name
}

func tagOf(r template.Record) string {
	_, tag, _ := strings.Cut(r.Name, ":")
	return tag
}

// buildOf returns the id of a template's build. It derives one for a template that was built through Ramet's own API.
func buildOf(r template.Record) string {
	if r.Build != "" {
		return r.Build
	}
	return uuid.NewSHA1(uuid.Nil, []byte(r.Image+r.BuiltAt.UTC().Format(time.RFC3339Nano))).String()
}

func errNoTemplate(text string) error {
	return errdefs.New(errdefs.NotFound, "template '%.200s' was not found: it, or its tag, does not exist", text)
}

// templateNamed also takes the id of a build in place of a tag.
func (h *Handler) templateNamed(c *api.Call, text string) (template.Record, error) {
	name, tag := splitName(c, text)
	if record, err := h.Templates.Get(c.Project, name+":"+tag); err == nil {
		return record, nil
	}
	if tag == defaultTag {
		record, err := h.Templates.Get(c.Project, name)
		if err != nil {
			return template.Record{}, errNoTemplate(text)
		}
		return record, nil
	}
	for _, record := range h.Templates.Tags(c.Project, name) {
		if buildOf(record) == tag {
			return record, nil
		}
	}
	return template.Record{}, errNoTemplate(text)
}

func (h *Handler) snapshotNamed(c *api.Call, text string) (sandbox.SnapshotRecord, error) {
	if name, tag := splitName(c, text); tag == defaultTag {
		text = name
	}
	return h.Snapshots.Get(c.Context(), c.Project, text)
}

// origin returns the template or the snapshot that a templateID stands for.
func (h *Handler) origin(c *api.Call, text string) (templateName, snapshotID string, err error) {
	if name, tag := splitName(c, text); tag == defaultTag && h.Specs.IsBuiltIn(name) {
		return name, "", nil
	}
	if record, err := h.templateNamed(c, text); err == nil {
		return record.Name, "", nil
	}
	snapshot, err := h.snapshotNamed(c, text)
	if errdefs.Is(err, errdefs.NotFound) {
		return "", "", errNoTemplate(text)
	}
	return "", snapshot.ID, err
}

// checkTags checks the tags that a caller wants to give a template.
func (h *Handler) checkTags(name string, tags []string) error {
	if len(tags) == 0 || len(tags) >= template.MaxTags {
		return errdefs.Field("tags", "must be from 1 to %d", template.MaxTags-1)
	}
	for _, tag := range tags {
		if uuid.Validate(tag) == nil {
			return errdefs.Field("tags", "%s has the form of a build's id", tag)
		}
		if err := h.Templates.CheckName(name + ":" + tag); err != nil {
			return err
		}
	}
	return nil
}
