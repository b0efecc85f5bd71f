package imagecache

import (
	"context"
	"time"

	"ramet/internal/guest"
	"ramet/internal/image/imageconfig"
	"ramet/internal/sys/errdefs"
)

// Record says what a reference stood for when it was last pulled. It outlasts the image's eviction.
type Record struct {
	Project   string `json:"project"`
	Reference string `json:"reference"`
	Digest    string `json:"digest"`
	// ResolvedDigest is what the registry gave for the reference, which may be the digest of an index. It may be empty.
	ResolvedDigest string         `json:"resolved_digest,omitempty"`
	Image          string         `json:"image"`
	Defaults       guest.Defaults `json:"defaults"`
	// Config is zero in a record that an older release has stored.
	Config imageconfig.Config `json:"config,omitzero"`
	Layers int                `json:"layers"`
	// Bytes is the image's unpacked size, with the layers that it shares.
	Bytes    int64     `json:"bytes"`
	PulledAt time.Time `json:"pulled_at"`
}

// Store keeps records. A write that has returned survives a power cut.
type Store interface {
	PutImage(ctx context.Context, record Record) error
	DeleteImage(ctx context.Context, project, reference string) (found bool, err error)
	// Images returns a project's records in the order of their references, beginning at from.
	Images(ctx context.Context, project, from string, limit int) ([]Record, error)
}

// findRecord takes a canonical reference.
func (c *Cache) findRecord(ctx context.Context, project, reference string) (_ Record, found bool, _ error) {
	records, err := c.config.Store.Images(ctx, project, reference, 1)
	if err != nil {
		return Record{}, false, err
	}
	if len(records) == 0 || records[0].Reference != reference {
		return Record{}, false, nil
	}
	record := records[0]
	record.Defaults.ContainerEnv = true // An image runs the same, whichever release has pulled it.
	return record, true, nil
}

// List returns a page of a project's images.
func (c *Cache) List(ctx context.Context, project, after string, limit int) ([]Record, error) {
	next := after + "\x01" // No reference sorts between the two.
	return c.config.Store.Images(ctx, project, next, limit)
}

// Peek returns the name of the image that a reference last stood for, or an empty string.
func (c *Cache) Peek(ctx context.Context, project, reference string) string {
	reference, err := canonical(reference)
	if err != nil {
		return ""
	}
	record, _, _ := c.findRecord(ctx, project, reference) // The answer is only a hint.
	return record.Image
}

// Forget removes a reference, and its image unless something needs that image.
func (c *Cache) Forget(ctx context.Context, project, reference string) error {
	reference, err := canonical(reference)
	if err != nil {
		return err
	}
	notFound := errdefs.New(errdefs.NotFound, "the project has no image %.200q", reference)
	record, found, err := c.findRecord(ctx, project, reference)
	if err != nil {
		return err
	}
	if !found {
		return notFound
	}
	deleted, err := c.config.Store.DeleteImage(context.WithoutCancel(ctx), project, reference)
	if err != nil {
		return err
	}
	if !deleted {
		return notFound
	}
	c.config.Relieve(c.Path(record.Image))
	c.Discard(record.Image)
	return nil
}
