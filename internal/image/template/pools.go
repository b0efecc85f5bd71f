package template

import (
	"context"
	"errors"

	"ramet/internal/image/imagecache"
	"ramet/internal/sandbox"
)

func hasPool(r Record) bool { return r.Pool > 0 }

func (c *Catalog) imageIsHere(r Record) bool {
	return c.images.IsHere(imagecache.Record{Image: r.Image})
}

// updatePools asks for the pools of all templates whose images are on this host.
func (c *Catalog) updatePools() {
	var requests []sandbox.PoolRequest
	for _, r := range c.records.withPools() {
		if c.imageIsHere(r) {
			requests = append(requests, sandbox.PoolRequest{Project: r.Project, Spec: c.specOf(r), Size: r.Pool})
		}
	}
	c.sandboxes.SetPools(requests)
}

// FillPools fetches the missing images of the templates that have pools. Other nodes have built those templates, or the images were evicted before they had pools.
func (c *Catalog) FillPools(ctx context.Context) error {
	var missing []string
	for _, r := range c.records.withPools() {
		if !c.imageIsHere(r) {
			missing = append(missing, r.Image)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	var failures []error
	for _, image := range missing {
		failures = append(failures, c.images.Fetch(ctx, image))
	}
	c.updatePools()
	return errors.Join(failures...)
}

// SetPool changes how many of a template's sandboxes are kept ready.
func (c *Catalog) SetPool(ctx context.Context, project, name string, size int) (Record, error) {
	c.changing.Lock()
	defer c.changing.Unlock()
	r, err := c.Get(project, name)
	if err != nil {
		return Record{}, err
	}
	if err := checkPoolSize(size); err != nil {
		return Record{}, err
	}
	r.Pool = size
	return c.putLocked(ctx, []Record{r})
}
