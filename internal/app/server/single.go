package server

import (
	"context"
	"fmt"
	"path/filepath"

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
type singleMachine struct{ *server }

func (m singleMachine) openDatabase(ctx context.Context) error {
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

func (m singleMachine) openSQLite(ctx context.Context, file string) error {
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

func (m singleMachine) join(context.Context) error {
	m.cluster = cluster{
		fleet:     fleet.SingleMachine{},
		isLeader:  func() bool { return true },
		copies:    noCopies{},
		images:    imagecache.Standalone{},
		artifacts: artifact.LocalContent{Dir: filepath.Join(m.data.path, datadir.Artifacts), Records: m.db.Artifacts},
	}
	return nil
}

// attach also starts the delivery of webhooks, for which a fleet would first need a leader.
func (m singleMachine) attach(ctx context.Context, config *engine.Config) error {
	config.Cluster = new(standalone.Cluster)
	return m.events.Deliver(ctx)
}

func (m singleMachine) archiveMover() archive.Mover { return m.archive }

func (singleMachine) start(context.Context) error { return nil }

func (singleMachine) maintenanceJobs() []job { return nil }

func (singleMachine) evacuate(context.Context) {}

// noCopies implements remoteCopies for a data directory that has the only copy of everything.
type noCopies struct{}

func (noCopies) protect(context.Context) error { return nil }

func (noCopies) keepsImagesOf(context.Context, []string) bool { return false }

func (noCopies) list(context.Context) (hasCopy, error) {
	return func(string, string) bool { return false }, nil
}
