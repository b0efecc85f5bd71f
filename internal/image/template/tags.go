package template

import (
	"context"
	"slices"
	"time"

	"ramet/internal/sys/errdefs"
)

// Tag gives a template one or more other names, all or none. A name that exists moves to the template, and keeps its pool.
func (c *Catalog) Tag(ctx context.Context, project, name string, newNames ...string) (Record, error) {
	c.changing.Lock()
	defer c.changing.Unlock()
	r, err := c.Get(project, name)
	if err != nil {
		return Record{}, err
	}
	var records []Record
	for _, newName := range slices.Compact(slices.Sorted(slices.Values(newNames))) {
		r.Name = withTag(newName)
		replaced, _ := c.records.get(project, r.Name)
		r.Pool = replaced.Pool
		records = append(records, r)
	}
	return c.putLocked(ctx, records)
}

// putLocked stores all records or none, and returns the first.
func (c *Catalog) putLocked(ctx context.Context, records []Record) (Record, error) {
	changesPools := false
	for _, r := range records {
		if err := c.CheckName(r.Name); err != nil {
			return Record{}, err
		}
		old, exists := c.records.get(r.Project, r.Name)
		if !exists && c.records.count(r.Project) >= MaxTemplates {
			return Record{}, errdefs.New(errdefs.LimitReached, "a project has at most %d templates", MaxTemplates)
		}
		if hasPool(r) || hasPool(old) {
			changesPools = true
		}
	}
	if err := c.store.PutTemplates(context.WithoutCancel(ctx), records...); err != nil {
		return Record{}, err
	}
	c.records.put(records)
	if changesPools {
		c.updatePools()
	}
	return records[0], nil
}

// Delete removes one tag, and with a name's last tag the logs of its builds.
// Sandboxes and snapshots keep the image, which is otherwise evicted in time.
func (c *Catalog) Delete(ctx context.Context, project, name string) error {
	c.changing.Lock()
	defer c.changing.Unlock()
	r, err := c.Get(project, name)
	if err != nil {
		return err
	}
	return c.deleteLocked(ctx, project, []Record{r})
}

// DeleteTags is Delete for the tags of a name that match, all or none.
func (c *Catalog) DeleteTags(ctx context.Context, project, name string, matches func(Record) bool) error {
	c.changing.Lock()
	defer c.changing.Unlock()
	records := slices.DeleteFunc(c.Tags(project, name), func(r Record) bool { return !matches(r) })
	if len(records) == 0 {
		return nil
	}
	return c.deleteLocked(ctx, project, records)
}

// spareBuilds is how many old builds of a template stay although no tag names them.
const spareBuilds = 4

// DeleteOldBuilds deletes the builds of a template, except those that a tag names, those younger than keptFor, and a few more.
func (c *Catalog) DeleteOldBuilds(ctx context.Context, project, name string, keptFor time.Duration) error {
	c.changing.Lock()
	defer c.changing.Unlock()
	all := c.Tags(project, name)
	tagged := make(map[string]bool)
	for _, r := range all {
		if !r.IsBuildTag() {
			tagged[r.Build] = true
		}
	}
	old := slices.DeleteFunc(all, func(r Record) bool { return tagged[r.Build] || time.Since(r.BuiltAt) < keptFor })
	if len(old) <= spareBuilds {
		return nil
	}
	return c.deleteLocked(ctx, project, old[:len(old)-spareBuilds])
}

// deleteLocked takes one or more tags of the same name.
func (c *Catalog) deleteLocked(ctx context.Context, project string, records []Record) error {
	ctx = context.WithoutCancel(ctx)
	var names []string
	for _, r := range records {
		names = append(names, r.Name)
	}
	if err := c.store.DeleteTemplates(ctx, project, names...); err != nil {
		return err
	}
	c.records.remove(project, names)
	if slices.ContainsFunc(records, hasPool) {
		c.updatePools()
	}
	bare := withoutTag(names[0])
	if len(c.Tags(project, bare)) == 0 {
		_ = c.store.DeleteBuilds(ctx, project, bare) // If this fails, newer builds push these out.
	}
	return nil
}
