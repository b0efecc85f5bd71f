package server

import (
	"context"

	"ramet/internal/image/imagecache"
	"ramet/internal/storage/datadir"
)

// imageNeeds implements imagecache.Config.Needs.
func (s *server) imageNeeds(ctx context.Context) (imagecache.NeedOf, error) {
	snapshots, err := s.backend.Snapshots().ByImage()
	if err != nil {
		return nil, err
	}
	keptAside := datadir.AsideIn(s.data.path).Images()
	return func(image string) imagecache.Need {
		if keptAside[image] {
			return imagecache.NeededHere
		}
		need := s.templates.NeedOf(image)
		if len(snapshots[image]) == 0 {
			return need
		}
		if !s.cluster.copies.keepsImagesOf(ctx, snapshots[image]) {
			return imagecache.NeededHere
		}
		return max(need, imagecache.NeededAnywhere)
	}, nil
}

// fetchImage implements backend.ImageFetcher.
func (s *server) fetchImage(ctx context.Context, image string) (release func(), _ error) {
	pins := s.images.NewPinSet("")
	if _, err := pins.Fetch(ctx, image); err != nil {
		pins.Close()
		return nil, err
	}
	return pins.Close, nil
}

// rebuildImage implements backend.ImageRebuilder.
func (s *server) rebuildImage(ctx context.Context, project, image string) (release func(), _ error) {
	pins := s.images.NewPinSet(project)
	if err := pins.RebuildWithoutXattrs(ctx, image); err != nil {
		pins.Close()
		return nil, err
	}
	return pins.Close, nil
}
