package template

import (
	"context"

	"ramet/internal/image/imagecache"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// Find implements sandbox.Catalog.
func (c *Catalog) Find(ctx context.Context, project string, source sandbox.Source) (_ sandbox.TemplateSpec, release func(), _ error) {
	pins := c.images.NewPinSet(project)
	spec, err := c.pinSpec(ctx, pins, project, source)
	if err != nil {
		pins.Close()
		return sandbox.TemplateSpec{}, func() {}, err
	}
	return spec, pins.Close, nil
}

func (c *Catalog) pinSpec(ctx context.Context, pins *imagecache.PinSet, project string, source sandbox.Source) (sandbox.TemplateSpec, error) {
	r, err := c.pinSource(ctx, pins, project, source)
	if err != nil {
		return sandbox.TemplateSpec{}, err
	}
	spec := c.specOf(r)
	if !source.UseEntrypoint {
		return spec, nil
	}
	const field = "use_entrypoint"
	if r.Config.IsZero() {
		return sandbox.TemplateSpec{}, errdefs.Field(field, "an older release has stored the image without its ENTRYPOINT and CMD, and its source does not give them now; pull it again")
	}
	spec.Entrypoint, err = withEntrypoint(sandbox.Startup{UseEntrypoint: true}, r.Config.Spec(), field)
	if err != nil {
		return sandbox.TemplateSpec{}, err
	}
	return spec, spec.CheckStartup()
}

func (c *Catalog) pinSource(ctx context.Context, pins *imagecache.PinSet, project string, source sandbox.Source) (Record, error) {
	if source.Image == "" {
		return c.pinTemplate(ctx, pins, project, source.Template)
	}
	pulled, err := pins.Get(ctx, imagecache.PullRequest{Reference: source.Image, Access: source.Access, WantsConfig: source.UseEntrypoint})
	return Record{Image: pulled.Image, Defaults: pulled.Defaults, Config: pulled.Config}, err
}

// pinTemplate returns a template whose image stays on the disk until the pins are closed.
func (c *Catalog) pinTemplate(ctx context.Context, pins *imagecache.PinSet, project, name string) (Record, error) {
	missing := ""
	for {
		r, err := c.getToRun(project, name)
		if err != nil {
			return Record{}, err
		}
		isHere, err := pins.Fetch(ctx, r.Image)
		if err != nil {
			return Record{}, err
		}
		if isHere {
			return r, nil
		}
		if r.Image == missing {
			return Record{}, errdefs.New(errdefs.Conflict, "the image of the template %s is gone from the server's disk; build it again", r.Name)
		}
		missing = r.Image // A build may have replaced the template just now.
	}
}

// Peek implements sandbox.Catalog.
func (c *Catalog) Peek(ctx context.Context, project string, source sandbox.Source) sandbox.TemplateSpec {
	if source.Image != "" {
		return c.specOf(Record{Image: c.images.Peek(ctx, project, source.Image)})
	}
	r, _ := c.getToRun(project, source.Template) // Of an unknown template, nothing is known.
	return c.specOf(r)
}

// getToRun is Get, but a name without a tag also stands for the tag "default", which E2B's clients give to their builds.
func (c *Catalog) getToRun(project, name string) (Record, error) {
	r, err := c.Get(project, name)
	if err == nil {
		return r, nil
	}
	if r, found := c.records.get(project, name+":default"); found {
		return r, nil
	}
	return Record{}, err
}

func (c *Catalog) specOf(r Record) sandbox.TemplateSpec {
	return sandbox.TemplateSpec{
		Image:     c.images.Path(r.Image),
		Defaults:  r.Defaults,
		Startup:   r.Startup,
		Egress:    r.Egress,
		Resources: sandbox.Resources{Isolation: r.Isolation, CPUs: r.CPUs, MemoryMiB: r.MemoryMiB, DiskMiB: r.DiskMiB},
	}
}
