package server

import (
	"context"
	"encoding/hex"
	"fmt"
	"log/slog"
	"time"

	"ramet/internal/database"
	"ramet/internal/image/imagecache"
	"ramet/internal/project/secrets"
)

// imageStoreBinder compares --image-store with the store that the database describes, before any image is used.
type imageStoreBinder struct {
	location string
	// store is nil if location is empty.
	store  *imageStore
	index  *database.ImageStoreIndex
	vault  *secrets.Vault
	cache  *imagecache.Cache
	needed func() (images []string, isComplete bool)
	log    *slog.Logger
}

// bind refuses to go on without a store that has the only copy of something needed. It contacts the store only if the location has changed.
func (b imageStoreBinder) bind(ctx context.Context) error {
	last, err := b.index.Binding(ctx)
	if err != nil {
		return err
	}
	if b.location == "" {
		return b.goWithout(ctx, last)
	}
	now := database.ImageStoreBinding{Location: b.location, KeyCheck: hex.EncodeToString(b.vault.Derive("image store check"))}
	switch {
	case now == last:
		return nil
	case last.Location == "":
	case now.KeyCheck != last.KeyCheck:
		err = b.beginAnew(ctx, last, "the key for secrets is not the one that opens it; put that key back")
	default:
		err = b.follow(ctx, last)
	}
	if err != nil {
		return err
	}
	return b.index.Bind(ctx, now)
}

// goWithout keeps the index, so that the flag can come back.
func (b imageStoreBinder) goWithout(ctx context.Context, last database.ImageStoreBinding) error {
	if last.Location == "" {
		return nil
	}
	if err := b.leave(ctx, last, "--image-store is not given; give it again"); err != nil {
		return err
	}
	b.log.Warn("the server runs without its image store, so an image that is only there is pulled again", "location", last.Location)
	return nil
}

// follow takes a new location for the same store if the objects have been copied there, and for a new store if it has none of them.
func (b imageStoreBinder) follow(ctx context.Context, last database.ImageStoreBinding) error {
	sampleCtx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	present, missing, err := b.store.store.Sample(sampleCtx)
	switch {
	case err != nil:
		return fmt.Errorf("--image-store was %s, and its new location must answer at the first start: %w", last.Location, err)
	case missing == 0:
		return nil
	case present > 0:
		return fmt.Errorf("--image-store %s has only a part of the objects in %s; finish copying them", b.location, last.Location)
	}
	return b.beginAnew(ctx, last, fmt.Sprintf("--image-store %s lacks its objects; copy them there, or give the old location again", b.location))
}

func (b imageStoreBinder) beginAnew(ctx context.Context, last database.ImageStoreBinding, problem string) error {
	if err := b.leave(ctx, last, problem); err != nil {
		return err
	}
	b.log.Warn("the image store begins anew, and the server no longer uses or removes the objects that it had stored", "in", last.Location)
	return b.index.Forget(ctx)
}

// leave returns an error unless the disk has all that is needed of the last store. It removes the other images that depend on that store.
func (b imageStoreBinder) leave(ctx context.Context, last database.ImageStoreBinding, problem string) error {
	needed, _ := b.needed() // A snapshot that cannot be read cannot be loaded with any image.
	var evicted []string
	for _, image := range needed {
		if !b.cache.IsHere(imagecache.Record{Image: image}) {
			evicted = append(evicted, "images/"+image)
		}
	}
	onlyThere, err := b.index.FindManifests(ctx, evicted)
	if err != nil {
		return err
	}
	refusal := fmt.Errorf("templates, snapshots or sandboxes need images that are only in the image store %s, and %s. "+
		"To leave that store, take a backup while the server has it, and restore the backup", last.Location, problem)
	if len(onlyThere) > 0 {
		return refusal
	}
	areGone, err := b.cache.DiscardLazy()
	if err != nil || areGone {
		return err
	}
	return refusal
}
