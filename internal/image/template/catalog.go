// Package template builds the projects' own templates, and keeps their names.
//
// A template is an image and what to start in it. Each step of a build runs in a sandbox, whose changes become one more layer.
package template

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"ramet/internal/guest"
	"ramet/internal/image/imagecache"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/flight"
)

// Settings are a template's, besides its files.
type Settings struct {
	Startup   sandbox.Startup `json:"start,omitzero"`
	CPUs      int             `json:"cpus,omitempty"`
	MemoryMiB int             `json:"memory_mib,omitempty"`
	DiskMiB   int             `json:"disk_mib,omitempty"`
	Isolation string          `json:"isolation,omitempty"`
	// Pool is how many sandboxes are kept ready.
	Pool int `json:"pool,omitempty"`
}

// Record is one tag of a template.
type Record struct {
	Project string `json:"project"`
	// Name is NAME:TAG.
	Name     string         `json:"name"`
	Image    string         `json:"image"`
	Defaults guest.Defaults `json:"defaults"`
	Settings
	// Egress holds for its start command, and for the sandboxes and templates that are made from it.
	Egress sandbox.Egress `json:"network,omitzero"`
	// Bytes includes what it shares.
	Bytes   int64     `json:"bytes"`
	BuiltAt time.Time `json:"built_at"`
	Build   string    `json:"build,omitempty"`
}

// Store keeps records. A write that has returned survives a power cut.
type Store interface {
	// These two write all or none.
	PutTemplates(ctx context.Context, records ...Record) error
	DeleteTemplates(ctx context.Context, project string, names ...string) error
	Templates(ctx context.Context) ([]Record, error)
	BuildStore
}

// Limits on a project's templates.
const (
	MaxTemplates = 100_000
	MaxTags      = 32
)

// Catalog implements sandbox.Catalog.
type Catalog struct {
	store     Store
	library   *imagecache.Library
	sandboxes *sandbox.Manager
	builds    flight.Group[Event, Record]
	// liveLogs has a *liveLog under the id of each build in progress.
	liveLogs sync.Map

	// changing makes changes happen one at a time, and mu guards only the map.
	changing  sync.Mutex
	mu        sync.RWMutex
	byProject map[string]map[string]Record
}

// Open reads the records. Start must be called next.
func Open(ctx context.Context, store Store) (*Catalog, error) {
	c := &Catalog{store: store, byProject: make(map[string]map[string]Record)}
	c.builds.Abandon = true
	err := c.load(ctx)
	_ = store.FailBuilds(ctx, time.Now(), failurePrefix+"the server has stopped\n") // A full disk must not keep it from starting.
	return c, err
}

func (c *Catalog) load(ctx context.Context) error {
	records, err := c.store.Templates(ctx)
	if err == nil {
		fresh := &Catalog{byProject: make(map[string]map[string]Record)}
		fresh.remember(records...)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.byProject = fresh.byProject
	}
	return err
}

// Reload takes up what other nodes have changed.
func (c *Catalog) Reload(ctx context.Context) error {
	err := c.load(ctx)
	if err == nil {
		c.setPools()
	}
	return err
}

// FillPools fetches the images of the templates that have pools, if other nodes have built them.
func (c *Catalog) FillPools(ctx context.Context) (err error) {
	var missing []string
	c.each(func(r Record) {
		if r.Pool > 0 && !c.library.IsHere(imagecache.Record{Image: r.Image}) {
			missing = append(missing, r.Image)
		}
	})
	for _, name := range missing {
		err = errors.Join(err, c.library.Bring(ctx, name))
	}
	if len(missing) > 0 {
		c.setPools()
	}
	return err
}

// Start gives the catalog the two that need it in turn, and fills its pools.
func (c *Catalog) Start(images *imagecache.Library, sandboxes *sandbox.Manager) {
	c.library, c.sandboxes = images, sandboxes
	c.setPools()
}

// Close ends the builds in progress.
func (c *Catalog) Close() { c.builds.Close() }

func (c *Catalog) remember(records ...Record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range records {
		if c.byProject[r.Project] == nil {
			c.byProject[r.Project] = make(map[string]Record)
		}
		c.byProject[r.Project][r.Name] = r
	}
}

func (c *Catalog) each(visit func(Record)) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, records := range c.byProject {
		for _, r := range records {
			visit(r)
		}
	}
}

// Named returns the project and name of each template whose image matches.
func (c *Catalog) Named(matches func(image string) bool) (names []string) {
	c.each(func(r Record) {
		if matches(r.Image) {
			names = append(names, r.Project+"/"+r.Name)
		}
	})
	slices.Sort(names)
	return names
}

// Images returns those of all templates.
func (c *Catalog) Images() (names []string) {
	c.each(func(r Record) { names = append(names, r.Image) })
	return names
}

func (c *Catalog) setPools() {
	var requests []sandbox.PoolRequest
	c.each(func(r Record) {
		if r.Pool > 0 && c.library.IsHere(imagecache.Record{Image: r.Image}) {
			requests = append(requests, sandbox.PoolRequest{Project: r.Project, Spec: c.blueprintOf(r), Size: r.Pool})
		}
	})
	c.sandboxes.SetPools(requests)
}

func (c *Catalog) blueprintOf(r Record) sandbox.TemplateSpec {
	return sandbox.TemplateSpec{
		Image: c.library.Path(r.Image), Defaults: r.Defaults, Startup: r.Startup, Egress: r.Egress,
		Resources: sandbox.Resources{Isolation: r.Isolation, CPUs: r.CPUs, MemoryMiB: r.MemoryMiB, DiskMiB: r.DiskMiB},
	}
}

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}:[A-Za-z0-9_][A-Za-z0-9._-]{0,62}$`)

func withTag(name string) string {
	if strings.Contains(name, ":") {
		return name
	}
	return name + ":latest"
}

// CheckName refuses a NAME:TAG that no template can have.
func (c *Catalog) CheckName(name string) error {
	if bare, _, _ := strings.Cut(name, ":"); !validName.MatchString(name) {
		return errdefs.Field("name", "%.200q is not NAME or NAME:TAG, of letters, digits, dots, dashes and underscores", name)
	} else if c.sandboxes.IsBuiltIn(bare) {
		return errdefs.Field("name", "%s is one of the server's own templates", bare)
	}
	return nil
}

// Get takes NAME or NAME:TAG.
func (c *Catalog) Get(project, name string) (Record, error) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if r, ok := c.byProject[project][withTag(name)]; ok {
		return r, nil
	}
	return Record{}, &errdefs.Error{Code: errdefs.NotFound, Field: "template", Message: fmt.Sprintf("template: the project has no template %.200q; the server's own are base, code-interpreter, desktop and docker", name)}
}

// List returns a page of a project's, by name.
func (c *Catalog) List(project, after string, limit int) []Record {
	c.mu.RLock()
	defer c.mu.RUnlock()
	all := slices.SortedFunc(maps.Values(c.byProject[project]), func(a, b Record) int { return cmp.Compare(a.Name, b.Name) })
	all = slices.DeleteFunc(all, func(r Record) bool { return r.Name <= after })
	return all[:min(len(all), limit)]
}

// Tags returns all of one name, oldest first.
func (c *Catalog) Tags(project, name string) (all []Record) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, r := range c.byProject[project] {
		if bare, _, _ := strings.Cut(r.Name, ":"); bare == name {
			all = append(all, r)
		}
	}
	slices.SortFunc(all, func(a, b Record) int { return cmp.Or(a.BuiltAt.Compare(b.BuiltAt), cmp.Compare(a.Name, b.Name)) })
	return all
}

// Find implements sandbox.Catalog.
func (c *Catalog) Find(ctx context.Context, project string, source sandbox.Source) (_ sandbox.TemplateSpec, release func(), err error) {
	desk := c.library.Desk(project)
	var r Record
	if source.Image != "" {
		var pulled imagecache.Record
		pulled, err = desk.Get(ctx, source.Image, source.Access, false, nil)
		r = Record{Image: pulled.Image, Defaults: pulled.Defaults}
	} else {
		r, err = c.use(ctx, desk, project, source.Template)
	}
	if err != nil {
		desk.Close()
	}
	return c.blueprintOf(r), desk.Close, err
}

// Peek implements sandbox.Catalog.
func (c *Catalog) Peek(ctx context.Context, project string, source sandbox.Source) sandbox.TemplateSpec {
	if source.Image != "" {
		return c.blueprintOf(Record{Image: c.library.Peek(ctx, project, source.Image)})
	}
	r, _ := c.toRun(project, source.Template)
	return c.blueprintOf(r)
}

// toRun lets a bare name also stand for the tag that E2B's clients give.
func (c *Catalog) toRun(project, name string) (Record, error) {
	r, err := c.Get(project, name)
	if err != nil {
		if other, missing := c.Get(project, name+":default"); missing == nil {
			return other, nil
		}
	}
	return r, err
}

// use returns a template whose image stays for as long as the desk.
func (c *Catalog) use(ctx context.Context, desk *imagecache.Desk, project, name string) (Record, error) {
	for last := ""; ; {
		r, err := c.toRun(project, name)
		if err != nil {
			return r, err
		} else if isHere, err := desk.Bring(ctx, r.Image); isHere || err != nil {
			return r, err
		} else if r.Image == last {
			return r, errdefs.New(errdefs.Conflict, "the image of the template %s is gone from the server's disk; build it again", r.Name)
		}
		last = r.Image // It may have been replaced just now.
	}
}

func (c *Catalog) count(project string) int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return len(c.byProject[project])
}

// put stores a template under some names. edit makes it, while nothing else changes.
func (c *Catalog) put(ctx context.Context, names []string, edit func() (Record, error)) (Record, error) {
	c.changing.Lock()
	defer c.changing.Unlock()
	r, err := edit()
	if err != nil {
		return Record{}, err
	} else if r.Pool < 0 || r.Pool > sandbox.MaxPool {
		return Record{}, errPoolSize
	}
	var records []Record
	for _, name := range slices.Compact(names) {
		r.Name = withTag(name)
		records = append(records, r)
		r.Pool = 0 // One name has it, and so can end it.
	}
	return c.putLocked(ctx, records)
}

// putLocked stores all or none, and returns the first.
func (c *Catalog) putLocked(ctx context.Context, records []Record) (Record, error) {
	pools := false
	for _, r := range records {
		if err := c.CheckName(r.Name); err != nil {
			return Record{}, err
		}
		old, err := c.Get(r.Project, r.Name)
		if err != nil && c.count(r.Project) >= MaxTemplates {
			return Record{}, errdefs.New(errdefs.LimitReached, "a project has at most %d templates", MaxTemplates)
		}
		pools = pools || r.Pool > 0 || old.Pool > 0
	}
	if err := c.store.PutTemplates(context.WithoutCancel(ctx), records...); err != nil {
		return Record{}, err
	}
	if c.remember(records...); pools {
		c.setPools()
	}
	return records[0], nil
}

var errPoolSize = errdefs.Field("pool", "must be from 0 to %d", sandbox.MaxPool)

// Tag gives a template one or more other names, all or none. One that exists is moved to it with its pool.
func (c *Catalog) Tag(ctx context.Context, project, name string, newNames ...string) (Record, error) {
	c.changing.Lock()
	defer c.changing.Unlock()
	r, err := c.Get(project, name)
	if err != nil {
		return Record{}, err
	}
	var records []Record
	for _, newName := range slices.Compact(slices.Sorted(slices.Values(newNames))) {
		replaced, _ := c.Get(project, newName)
		r.Name, r.Pool = withTag(newName), replaced.Pool
		records = append(records, r)
	}
	return c.putLocked(ctx, records)
}

// SetPool changes how many of a template's sandboxes are kept ready.
func (c *Catalog) SetPool(ctx context.Context, project, name string, size int) (Record, error) {
	return c.put(ctx, []string{name}, func() (Record, error) {
		r, err := c.Get(project, name)
		r.Pool = size
		return r, err
	})
}

// Delete removes a name, and with its last tag its builds. Sandboxes and snapshots keep its image, which is otherwise evicted in time.
func (c *Catalog) Delete(ctx context.Context, project, name string) error {
	c.changing.Lock()
	defer c.changing.Unlock()
	r, err := c.Get(project, name)
	if err != nil {
		return err
	}
	return c.deleteLocked(ctx, project, []Record{r})
}

// DeleteTags is Delete for some of a name's tags, all or none.
func (c *Catalog) DeleteTags(ctx context.Context, project, name string, which func(Record) bool) error {
	c.changing.Lock()
	defer c.changing.Unlock()
	records := slices.DeleteFunc(c.Tags(project, name), func(r Record) bool { return !which(r) })
	if len(records) == 0 {
		return nil
	}
	return c.deleteLocked(ctx, project, records)
}

// deleteLocked takes tags of one name.
func (c *Catalog) deleteLocked(ctx context.Context, project string, records []Record) error {
	ctx = context.WithoutCancel(ctx)
	var names []string
	for _, r := range records {
		names = append(names, r.Name)
	}
	if err := c.store.DeleteTemplates(ctx, project, names...); err != nil {
		return err
	}
	c.mu.Lock()
	for _, name := range names {
		delete(c.byProject[project], name)
	}
	c.mu.Unlock()
	if slices.ContainsFunc(records, func(r Record) bool { return r.Pool > 0 }) {
		c.setPools()
	}
	if bare, _, _ := strings.Cut(names[0], ":"); len(c.Tags(project, bare)) == 0 {
		_ = c.store.DeleteBuilds(ctx, project, bare) // Newer ones push them out otherwise.
	}
	return nil
}
