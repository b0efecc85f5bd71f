package imagecache

import (
	"context"
	"slices"
	"time"

	"ramet/internal/image/builtin"
)

// Prune removes what a survey has found reclaimable, except for what has come into use since.
// The survey then has as reclaimable only what is really gone.
func (c *Cache) Prune(ctx context.Context, s *Survey) error {
	names, err := c.surveyedNames(s.options.Project)
	if err != nil {
		return err
	}
	var images, builtIn, parts []string
	for _, n := range names {
		switch {
		case !s.reclaimable[n.name] || n.kind == kindStep: // A step goes with its layer.
		case builtin.IsBuiltIn(n.name):
			builtIn = append(builtIn, n.name)
		case n.kind == kindImage:
			images = append(images, n.name)
		default:
			parts = append(parts, n.name)
		}
	}
	c.remover.awaitClosed(slices.Concat(images, builtIn))
	if err := c.pruneImages(ctx, images, s.options.UsedBefore); err != nil {
		return err
	}
	// The built-in images come second, since they may be layers of the others.
	if err := c.pruneImages(ctx, builtIn, s.options.UsedBefore); err != nil {
		return err
	}
	for batch := range slices.Chunk(parts, pruneBatch) {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		c.remover.removeParts(c.inventory.withoutUsedSince(batch, s.options.UsedBefore)...)
	}
	c.remover.removeParts(c.inventory.leftovers()...)
	for _, scope := range c.surveyedScopes(s.options.Project) {
		c.tidyContent(scope)
	}
	return c.discountLeftovers(ctx, s)
}

// pruneBatch is how many names share one look at the snapshots, and one sync. A resume may have to wait for one batch of images.
const pruneBatch = 64

func (c *Cache) pruneImages(ctx context.Context, images []string, usedBefore time.Time) error {
	for batch := range slices.Chunk(images, pruneBatch) {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		// Between its build and its record, an image has no pin for a moment. Such an image has just been used.
		if _, err := c.remover.removeImages(ctx, c.inventory.withoutUsedSince(batch, usedBefore), Unneeded); err != nil {
			return err
		}
	}
	return nil
}

// discountLeftovers takes out of a survey's reclaimable amounts what a prune has left on the disk.
func (c *Cache) discountLeftovers(ctx context.Context, s *Survey) error {
	names, err := c.surveyedNames(s.options.Project)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(names, func(n listedName) bool { return s.reclaimable[n.name] }) {
		return nil
	}
	left := &Survey{options: s.options, reclaimable: s.reclaimable}
	if err := c.measure(ctx, left, names); err != nil {
		return err
	}
	for group, amount := range left.Groups {
		s.Groups[group].ReclaimableCount = max(0, s.Groups[group].ReclaimableCount-amount.ReclaimableCount)
		s.Groups[group].ReclaimableBytes = max(0, s.Groups[group].ReclaimableBytes-amount.ReclaimableBytes)
	}
	isLeft := make(map[string]bool)
	for _, image := range left.Images {
		isLeft[image.Image] = true
	}
	for i, image := range s.Images {
		s.Images[i].IsReclaimable = image.IsReclaimable && !isLeft[image.Image]
	}
	return nil
}

func (c *Cache) surveyedScopes(project string) []string {
	if project != "" {
		return []string{builtin.Scope(project)}
	}
	return c.scopes()
}
