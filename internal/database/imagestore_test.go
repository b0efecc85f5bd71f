package database

import (
	"errors"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"ramet/internal/image/imagecache"
	"ramet/internal/storage/sharedstore"
)

func TestImageStoreCollectsOnlyWhatNothingNeeds(t *testing.T) {
	ctx := t.Context()
	db := openAt(t, filepath.Join(t.TempDir(), "ramet.db"))
	index := db.ImageStore
	put := func(name string, needs ...string) error {
		objects := make(map[string]int64)
		for _, content := range []string{"common", name} {
			object, _, err := index.ReserveObject(ctx, content, content+" of "+name)
			check(t, err)
			objects[object] = 10
		}
		return index.PutManifest(ctx, sharedstore.Manifest{Name: name, KeyID: "k", Contents: []byte{1}, Needs: needs}, objects)
	}
	collect := func(grace time.Duration, held ...string) []string {
		for range 4 {
			_, err := index.HoldManifests(ctx, held)
			check(t, err)
			check(t, index.CollectManifests(ctx, grace))
		}
		garbage, err := index.Garbage(ctx, nil)
		check(t, err)
		_, err = index.Garbage(ctx, garbage)
		check(t, err)
		return slices.Sorted(slices.Values(garbage))
	}
	check(t, errors.Join(put("images/layer"), put("images/kept", "images/layer", "images/layer"), put("images/held"), put("images/dropped", "images/layer")))
	check(t, db.Images.PutImage(ctx, imagecache.Record{Project: "p", Reference: "r", Image: "kept"}))

	// A second put of a name changes nothing.
	check(t, put("images/kept", "images/held"))
	manifest, err := index.Manifest(ctx, "images/kept", true)
	same(t, manifest, err, sharedstore.Manifest{Name: "images/kept", KeyID: "k", Contents: []byte{1}, Needs: []string{"images/layer"}})
	name, bytes, err := index.ReserveObject(ctx, "common", "another name")
	same(t, []any{name, bytes}, err, []any{"common of images/layer", int64(10)})

	same(t, collect(time.Hour), nil, nil)
	same(t, collect(0, "images/held"), nil, []string{"images/dropped of images/dropped"})
	_, err = db.Images.DeleteImage(ctx, "p", "r")
	check(t, err)
	same(t, len(collect(0)), nil, 4)

	same[error](t, put("images/late", "images/layer"), nil, sharedstore.ErrCollected)
	gone := map[string]int64{"common of images/layer": 10}
	same[error](t, index.PutManifest(ctx, sharedstore.Manifest{Name: "images/late"}, gone), nil, sharedstore.ErrCollected)
	check(t, index.PutManifest(ctx, sharedstore.Manifest{Name: "images/empty"}, nil))
	found, err := index.FindManifests(ctx, []string{"images/late", "images/empty"})
	same(t, found, err, []string{"images/empty"})
}
