package imagecache

import (
	"context"

	"ramet/internal/sys/errdefs"
)

// NewExporter is NewMerger for an export. Exports take turns of their own, so that a slow reader holds up no build.
func (p *PinSet) NewExporter(ctx context.Context) (*Merger, error) {
	release, err := p.cache.limits.of(p.project).exports.acquire(ctx)
	if err != nil {
		return nil, err
	}
	return &Merger{pins: p, release: release}, nil
}

// Lookup returns the record of an image that the project has pulled. It pulls nothing.
func (c *Cache) Lookup(ctx context.Context, project, reference string) (Record, error) {
	notFound := errdefs.New(errdefs.NotFound, "the project has no image %.200q", reference)
	reference, err := canonical(reference)
	if err != nil {
		return Record{}, notFound
	}
	record, found, err := c.findRecord(ctx, project, reference)
	if err != nil {
		return Record{}, err
	}
	if !found {
		return Record{}, notFound
	}
	return record, nil
}
