package database

import (
	"context"
	"errors"
	"sync"
)

// DB is an open database. Each field is the store of one subject.
type DB struct {
	*core

	Sandboxes   *SandboxStore
	Keys        *KeyStore
	Secrets     *SecretStore
	Quotas      *QuotaStore
	Usage       *UsageStore
	Audit       *AuditStore
	Events      *EventStore
	Network     *NetworkStore
	Images      *ImageStore
	Templates   *TemplateStore
	Volumes     *VolumeStore
	Artifacts   *ArtifactStore
	Archive     *ArchiveStore
	Directories *DirectoryStore

	// ImageStore is nil unless Open has opened the database.
	ImageStore *ImageStoreIndex
	// Fleet and Shared are nil unless OpenPostgres has opened the database.
	Fleet  *FleetStore
	Shared *SharedStore

	// file is the path of a SQLite database. It is empty for PostgreSQL.
	file       string
	pools      []*pool
	stop       context.CancelFunc
	background sync.WaitGroup
}

// SandboxStore implements sandbox.Store, which is the union of four subjects.
type SandboxStore struct {
	*SandboxRecords
	*SnapshotRecords
	*StepRecords
	*GroupRecords
}

// core is what the stores of one database share. In PostgreSQL the first three pools are the same, and every write is durable.
type core struct {
	// A write to quick survives the death of the server.
	quick *pool
	// A write to durable also survives a crash of the host, and costs an fsync.
	durable *pool
	readers *pool
	// bulk is for work on whole tables, which may take minutes.
	bulk *pool

	dialect dialect
	// newEvents is raised by each write for which a trigger may have recorded an event.
	newEvents signal
}

func newDB(c *core) *DB {
	return &DB{
		core:        c,
		Sandboxes:   &SandboxStore{&SandboxRecords{c}, &SnapshotRecords{c}, &StepRecords{c}, &GroupRecords{c}},
		Keys:        &KeyStore{c},
		Secrets:     &SecretStore{c},
		Quotas:      &QuotaStore{c},
		Usage:       &UsageStore{c},
		Audit:       &AuditStore{c},
		Events:      &EventStore{c},
		Network:     &NetworkStore{c},
		Images:      &ImageStore{c},
		Templates:   &TemplateStore{c},
		Volumes:     &VolumeStore{c},
		Artifacts:   &ArtifactStore{c},
		Archive:     &ArchiveStore{c, archiveKeys(c)},
		Directories: &DirectoryStore{c},
		stop:        func() {},
	}
}

// Close stops the work in the background, and closes every connection.
func (db *DB) Close() error {
	db.stop()
	db.background.Wait()
	var failures []error
	for _, pool := range db.pools {
		failures = append(failures, pool.close())
	}
	return errors.Join(failures...)
}

// OnFullDisk repeats a write that has found the disk full, each time that makeRoom reports that it has freed some space.
// It must be called before the first write.
func (db *DB) OnFullDisk(makeRoom func() bool) {
	db.quick.makeRoom = makeRoom
	db.durable.makeRoom = makeRoom
}
