package server

import (
	"context"
	"path/filepath"
	"strings"

	"ramet/internal/backend"
	"ramet/internal/database"
	"ramet/internal/project/quota"
	"ramet/internal/project/usage"
	"ramet/internal/storage/archive"
	"ramet/internal/storage/artifact"
	"ramet/internal/storage/backup"
	"ramet/internal/storage/chunkstore"
	"ramet/internal/storage/datadir"
	"ramet/internal/storage/volume"
	"ramet/internal/sys/host"
	"ramet/internal/sys/hostfile"
)

// openStorage opens the quotas, and what outlives sandboxes: volumes, artifacts and the archive.
func (s *server) openStorage(ctx context.Context) (err error) {
	s.quotas, err = quota.Open(ctx, s.db.Quotas)
	if err != nil {
		return err
	}

	s.volumes, err = volume.Open(ctx, volume.Config{
		Dir:          filepath.Join(s.data.path, "volumes"),
		Store:        s.tracked.volumes(),
		Quotas:       s.quotas,
		HostFolders:  s.options.HostFolders,
		DiskLeft:     s.disk.RoomToStore,
		HostDiskLeft: spareDisk(s.host),
		Pack:         backup.PackVolumes,
		Unpack:       backup.Restore,
	})
	if err != nil {
		return err
	}
	s.closers.push(s.volumes.Close)
	s.disk.Count(s.volumes.DiskHeldBy)

	s.artifacts, err = artifact.Open(ctx, artifact.Config{
		Dir:     filepath.Join(s.data.path, datadir.Artifacts),
		Store:   s.tracked.artifacts(),
		Quotas:  s.quotas,
		LinkKey: s.vault.Derive("artifact links"),
		Disk:    s.disk,
		Content: s.cluster.artifacts,
		Region:  s.options.Region,
	})
	if err != nil {
		return err
	}
	s.disk.Count(s.artifacts.DiskHeldBy)

	s.archive, err = openArchive(ctx, s.options, s.host, s.db, s.backend)
	if err != nil {
		return err
	}
	s.closers.pushFunc(s.archive.Close)
	return nil
}

// spareDisk returns the room for backups and for what is fetched from a bucket. It leaves some to the running sandboxes.
func spareDisk(machine host.Meter) func() int64 {
	return func() int64 { return machine.DiskLeft() - 128<<20 }
}

func openArchive(ctx context.Context, options Options, machine host.Meter, db *database.DB, local *backend.Runtime) (*archive.Archive, error) {
	masters, err := archiveMasterKeys(options, filepath.Join(machine.DataDir, "archive-key"))
	if err != nil {
		return nil, err
	}
	return archive.Open(ctx, archive.Config{
		Options:             options.Archive,
		Local:               local.Snapshots(),
		Directory:           local.Snapshots().Directory(),
		Records:             db.Archive,
		MasterKeys:          masters,
		DiskLeft:            spareDisk(machine),
		Log:                 options.Log,
		HasUnknownSnapshots: datadir.AsideIn(machine.DataDir).HasSnapshots,
	})
}

// archiveMasterKeys returns the keys that the operator has given, or else those in a file, which a rotation then rewrites.
func archiveMasterKeys(options Options, file string) (chunkstore.MasterKeys, error) {
	if len(options.ArchiveKeys) > 0 || options.Archive.Location == "" {
		return chunkstore.MasterKeys{Keys: options.ArchiveKeys}, nil
	}
	stored, err := readOrCreateKey(file, chunkstore.NewMasterKey)
	if err != nil {
		return chunkstore.MasterKeys{}, err
	}
	save := func(keys []string) error {
		return hostfile.Replace(file, []byte(strings.Join(keys, "\n")+"\n"))
	}
	return chunkstore.MasterKeys{Keys: strings.Fields(stored), Save: save}, nil
}

func (s *server) usageSources() usage.Sources {
	return usage.Sources{Running: s.measureRunning, Stored: s.measureStored}
}

func (s *server) measureRunning() error {
	s.engine.Monitor.MeterAll()
	return s.network.Collect()
}

// measureStored returns the disk space of paused sandboxes, snapshots and volumes.
func (s *server) measureStored(ctx context.Context) ([]usage.Holding, error) {
	stored, err := s.db.Usage.Holdings(ctx)
	if err != nil {
		return nil, err
	}
	for i := range stored {
		stored[i].DiskBytes += s.archive.Bytes(stored[i].Snapshots...)
	}
	for _, each := range s.volumes.List("") {
		stored = append(stored, usage.Holding{
			Subject:   usage.Subject{Project: each.Project, ID: each.ID, Name: each.Name},
			Since:     each.CreatedAt,
			DiskBytes: each.UsedBytes,
		})
	}
	return stored, nil
}
