package server

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"ramet/internal/database"
	"ramet/internal/fleet"
	"ramet/internal/fleet/standalone"
	"ramet/internal/image/imagecache"
	"ramet/internal/sandbox/engine"
	"ramet/internal/storage/archive"
	"ramet/internal/storage/artifact"
	"ramet/internal/storage/datadir"
)

// singleMachine is the deployment that needs nothing but its data directory.
type singleMachine struct {
	*server
	// imageStore is set by join, if the operator has given one.
	imageStore *imageStore
}

func (m *singleMachine) openDatabase(ctx context.Context) error {
	file := filepath.Join(m.data.path, datadir.DatabaseFile)
	if !exists(file) && exists(filepath.Join(m.data.path, datadir.NodeFile)) {
		return fmt.Errorf("%s belongs to a node of a fleet, so the server needs --database and --bucket", m.data.path)
	}
	if err := m.data.withRoom(func() error { return m.openSQLite(ctx, file) }); err != nil {
		return err
	}
	m.closers.push(m.db.Close)
	m.db.OnFullDisk(m.data.reserve.Release)
	return m.db.ReissueTokens(ctx)
}

func (m *singleMachine) openSQLite(ctx context.Context, file string) error {
	owner, err := database.OwnerOf(ctx, file)
	if err != nil {
		return err
	}
	m.data.tracker, err = datadir.Open(m.data.path, owner, m.log)
	if err != nil {
		return err
	}
	m.db, err = database.Open(ctx, file)
	return err
}

func (m *singleMachine) join(ctx context.Context) error {
	m.cluster = cluster{
		fleet:     fleet.SingleMachine{},
		isLeader:  func() bool { return true },
		copies:    noCopies{m.db.ImageStore},
		images:    imagecache.Standalone{},
		artifacts: artifact.LocalContent{Dir: filepath.Join(m.data.path, datadir.Artifacts), Records: m.db.Artifacts},

		areImagesLocal: true,
	}
	if m.options.ImageStore.Location == "" {
		return nil
	}
	store, err := openImageStore(ctx, m.options, m.db, m.vault, m.host)
	if err != nil {
		return err
	}
	m.closers.pushFunc(store.store.Close)
	m.imageStore = store
	m.cluster.images = store
	return nil
}

// attach also starts the delivery of webhooks, for which a fleet would first need a leader.
func (m *singleMachine) attach(ctx context.Context, config *engine.Config) error {
	config.Cluster = new(standalone.Cluster)
	return m.events.Deliver(ctx)
}

func (m *singleMachine) checkImageStore(ctx context.Context) error {
	binder := imageStoreBinder{
		location: m.options.ImageStore.Location,
		store:    m.imageStore,
		index:    m.db.ImageStore,
		vault:    m.vault,
		cache:    m.images,
		needed:   m.neededImages,
		log:      m.log,
	}
	if err := binder.bind(ctx); err != nil {
		return err
	}
	if m.imageStore == nil {
		return nil
	}
	_ = m.imageStore.check(ctx, time.Second) // A store that is down must not hold up the start. A job checks again, and logs why.
	return nil
}

func (m *singleMachine) archiveMover() archive.Mover { return m.archive }

func (*singleMachine) start(context.Context) error { return nil }

func (m *singleMachine) maintenanceJobs() []job {
	if m.imageStore == nil {
		return nil
	}
	check := func(ctx context.Context) error { return m.imageStore.check(ctx, time.Minute) }
	upload := func(ctx context.Context) error {
		needed, _ := m.neededImages() // A snapshot that cannot be read names no image.
		return m.imageStore.uploadMissing(ctx, m.images, needed)
	}
	withinGrace := m.options.ImageStore.Grace / 4
	return []job{
		{what: "reach the image store", every: min(withinGrace, 10*time.Second), run: check},
		{what: "upload images to the image store", every: min(withinGrace, time.Minute), run: upload},
		{what: "clear up the image store", every: min(withinGrace, time.Hour), run: m.collectImageStore},
	}
}

// collectImageStore removes nothing while some snapshot's image is unknown, or while the store may be the wrong one or not this server's alone.
func (m *singleMachine) collectImageStore(ctx context.Context) error {
	if m.imageStore.lastFailure() != nil {
		return nil
	}
	// A server that collects nothing must still keep a copy of its directory from collecting.
	if err := m.imageStore.store.CheckSoleOwner(ctx, filepath.Join(m.data.path, datadir.ImageStoreFile)); err != nil {
		return err
	}
	if datadir.AsideIn(m.data.path).HasSnapshots() {
		return nil
	}
	needed, isComplete := m.neededImages()
	if !isComplete {
		return errors.New("a snapshot's description cannot be read")
	}
	if err := holdImages(ctx, m.imageStore.ImageFiles, m.images, needed); err != nil {
		return err
	}
	return m.imageStore.store.Collect(ctx)
}

func (*singleMachine) evacuate(context.Context) {}

// noCopies implements remoteCopies for a data directory that has the only copy of everything but its images.
type noCopies struct{ imageStore *database.ImageStoreIndex }

func (c noCopies) protect(ctx context.Context) error { return c.imageStore.RestartGrace(ctx) }

// keepsImagesOf is true, since the image store's collection spares the images of all snapshots.
func (noCopies) keepsImagesOf(context.Context, []string) bool { return true }

func (noCopies) list(context.Context) (hasCopy, error) {
	return func(string, string) bool { return false }, nil
}
