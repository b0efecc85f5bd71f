package server

import (
	"context"
	"path/filepath"
	"strings"

	"ramet/internal/backend"
	"ramet/internal/database"
	"ramet/internal/network/controller"
	"ramet/internal/project/fairshare"
	"ramet/internal/project/quota"
	"ramet/internal/project/secrets"
	"ramet/internal/project/usage"
	"ramet/internal/sandbox"
	"ramet/internal/storage/archive"
	"ramet/internal/storage/artifact"
	"ramet/internal/storage/backup"
	"ramet/internal/storage/chunkstore"
	"ramet/internal/storage/datadir"
	"ramet/internal/storage/volume"
	"ramet/internal/sys/host"
	"ramet/internal/sys/hostfile"
)

// storage is what outlives sandboxes.
type storage struct {
	volumes   *volume.Service
	artifacts *artifact.Service
	archive   *archive.Archive
}

// spareDisk is for backups, and what is fetched from a bucket. It leaves the running sandboxes some room.
func spareDisk(machine host.Meter) func() int64 {
	return func() int64 { return machine.DiskLeft() - 128<<20 }
}

func openStorage(ctx context.Context, options Options, machine host.Meter, disk *fairshare.Disk, records trackedStore, vault *secrets.Vault, quotas *quota.Ledger, machines *backend.Runtime, node *membership) (s storage, err error) {
	s.volumes, err = volume.Open(ctx, volume.Config{
		Dir: filepath.Join(machine.DataDir, "volumes"), Store: records.volumes(), Quotas: quotas, HostFolders: options.HostFolders, DiskLeft: disk.RoomToStore, HostDiskLeft: spareDisk(machine),
		Pack: backup.PackVolumes, Unpack: backup.Restore,
	})
	if err != nil {
		return s, err
	}
	s.artifacts, err = artifact.Open(ctx, artifact.Config{
		Dir: filepath.Join(machine.DataDir, "artifacts"), Store: records.artifacts(), Quotas: quotas, LinkKey: vault.Derive("artifact links"), Disk: disk,
		Remote: node.artifacts(), Region: options.Region,
	})
	if err != nil {
		return s, err
	}
	disk.Count(s.volumes.DiskHeldBy)
	disk.Count(s.artifacts.DiskHeldBy)
	s.archive, err = openArchive(ctx, options, machine, records.db, machines)
	return s, err
}

func openArchive(ctx context.Context, options Options, machine host.Meter, records *database.DB, machines *backend.Runtime) (*archive.Archive, error) {
	masters, err := archiveMasters(options, filepath.Join(machine.DataDir, "archive-key"))
	if err != nil {
		return nil, err
	}
	return archive.Open(ctx, archive.Config{
		Options: options.Archive, Backend: machines.Snapshots(), Shelf: machines.Snapshots().Shelf(), Store: records.Archive, Masters: masters, DiskLeft: spareDisk(machine), Log: options.Log,
		HasUnknownSnapshots: datadir.AsideIn(machine.DataDir).HasSnapshots,
	})
}

func archiveMasters(options Options, file string) (chunkstore.Masters, error) {
	if len(options.ArchiveKeys) > 0 || options.Archive.Location == "" {
		return chunkstore.Masters{Keys: options.ArchiveKeys}, nil
	}
	stored, err := keyIn(file, chunkstore.NewMaster)
	return chunkstore.Masters{Keys: strings.Fields(stored), Save: func(keys []string) error {
		return hostfile.Replace(file, []byte(strings.Join(keys, "\n")+"\n"))
	}}, err
}

func (s storage) close() error {
	s.archive.Close()
	return s.volumes.Close()
}

func (s storage) usageSources(records *database.DB, manager *sandbox.Manager, outside *controller.Service) usage.Sources {
	return usage.Sources{
		Running: func() error {
			manager.MeterAll()
			return outside.Collect()
		},
		Stored: func(ctx context.Context) ([]usage.Holding, error) {
			holdings, err := records.Usage.Holdings(ctx)
			for i, h := range holdings {
				holdings[i].DiskBytes += s.archive.Bytes(h.Snapshots...)
			}
			for _, v := range s.volumes.List("") {
				holdings = append(holdings, usage.Holding{Subject: usage.Subject{Project: v.Project, ID: v.ID, Name: v.Name}, Since: v.CreatedAt, DiskBytes: v.UsedBytes})
			}
			return holdings, err
		},
	}
}
