package template

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"ramet/internal/image/build/frontend"
	"ramet/internal/image/imagecache"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/flight"
)

// Catalog has the templates of all projects. It implements sandbox.Catalog.
type Catalog struct {
	store     Store
	images    *imagecache.Cache
	sandboxes Sandboxes
	frontend  *frontend.Converter
	records   index
	// builds lets identical requests share one build.
	builds flight.Group[Event, Record]
	slots  buildSlots
	logs   *buildLogs
	// cacheLocks has a lock for each cache mount that is not shared.
	cacheLocks flight.Locks

	// changing is held throughout each change to the records. It is taken before the index's lock.
	changing sync.Mutex

	// loading guards revision, which is that of the last load.
	loading  sync.Mutex
	revision int64
}

// Open reads the records. Start must be called next.
func Open(ctx context.Context, store Store) (*Catalog, error) {
	c := &Catalog{store: store, logs: newBuildLogs(store)}
	c.builds.Abandon = true
	if err := c.load(ctx); err != nil {
		return nil, err
	}
	_ = store.FailBuilds(ctx, time.Now(), failurePrefix+"the server has stopped\n") // A full disk must not keep the server from starting.
	return c, nil
}

// Start fills the templates' pools. Its arguments cannot be given to Open, since they need the catalog themselves.
func (c *Catalog) Start(images *imagecache.Cache, sandboxes Sandboxes, converter *frontend.Converter) {
	c.frontend = converter
	c.images = images
	c.sandboxes = sandboxes
	c.updatePools()
}

// Close ends the builds in progress.
func (c *Catalog) Close() { c.builds.Close() }

func (c *Catalog) load(ctx context.Context) error {
	c.loading.Lock()
	defer c.loading.Unlock()
	changes, err := c.store.TemplateChanges(ctx, c.revision)
	if err != nil {
		return err
	}
	c.revision = changes.Revision
	if changes.IsAll {
		c.records.replace(changes.Records)
		return nil
	}
	c.records.put(changes.Records) // These come first, so that the image of a renamed template stays needed.
	for _, key := range changes.Deleted {
		c.records.remove(key.Project, []string{key.Name})
	}
	return nil
}

// Reload reads the records that other nodes may have changed.
func (c *Catalog) Reload(ctx context.Context) error {
	if err := c.load(ctx); err != nil {
		return err
	}
	c.updatePools()
	return nil
}

// CheckName refuses a NAME:TAG that no template can have.
func (c *Catalog) CheckName(name string) error {
	if !validName.MatchString(name) {
		return errdefs.Field("name", "%.200q is not NAME or NAME:TAG, of letters, digits, dots, dashes and underscores", name)
	}
	if bare := withoutTag(name); c.sandboxes.IsBuiltIn(bare) {
		return errdefs.Field("name", "%s is one of the server's own templates", bare)
	}
	return nil
}

// Get returns a template by NAME or NAME:TAG.
func (c *Catalog) Get(project, name string) (Record, error) {
	r, found := c.records.get(project, withTag(name))
	if !found {
		message := fmt.Sprintf("template: the project has no template %.200q; the server's own are base, code-interpreter, desktop and docker", name)
		return Record{}, &errdefs.Error{Code: errdefs.NotFound, Field: "template", Message: message}
	}
	return r, nil
}

// List returns a page of a project's templates, in the order of their names.
func (c *Catalog) List(project, after string, limit int) []Record {
	return c.records.page(project, "", after, limit)
}

// Tags returns all tags of one name, the oldest first.
func (c *Catalog) Tags(project, name string) []Record {
	records := c.records.page(project, name+":", "", MaxTemplates)
	slices.SortFunc(records, func(a, b Record) int { return cmp.Or(a.BuiltAt.Compare(b.BuiltAt), cmp.Compare(a.Name, b.Name)) })
	return records
}

// Named returns PROJECT/NAME:TAG of each template whose image matches.
func (c *Catalog) Named(matches func(image string) bool) []string {
	var names []string
	for r := range c.records.all {
		if matches(r.Image) {
			names = append(names, r.Project+"/"+r.Name)
		}
	}
	slices.Sort(names)
	return names
}

// All returns a project's templates in no order, or those of all projects if the project is empty.
func (c *Catalog) All(project string) []Record {
	if project == "" {
		return slices.Collect(c.records.all)
	}
	return c.List(project, "", MaxTemplates)
}

// NeedOf says how much the templates depend on an image.
func (c *Catalog) NeedOf(image string) imagecache.Need { return c.records.needOf(image) }

// Images returns the images of all templates.
func (c *Catalog) Images() []string {
	var images []string
	for r := range c.records.all {
		images = append(images, r.Image)
	}
	return images
}
