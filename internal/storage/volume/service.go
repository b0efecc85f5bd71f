package volume

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"ramet/internal/project/quota"
	"ramet/internal/sandbox"
	"ramet/internal/storage/volume/calls"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/hostfile"
)

// Config is what a Service is made from.
type Config struct {
	Dir    string
	Store  Store
	Quotas *quota.Tracker
	// HostFolders are each [PROJECT/]NAME=PATH.
	HostFolders []string
	// DiskLeft is how much more a project may store on the host.
	DiskLeft func(project string) int64
	// HostDiskLeft is what the host can spare for a backup, which no project's share must make fail.
	HostDiskLeft func() int64
	// Pack writes directories, by their volumes' ids. Unpack puts them below volumes/ in a new one.
	Pack   func(to io.Writer, dirs map[string]string) error
	Unpack func(from io.Reader, dir string) error
}

// Service is all of a server's volumes. It implements sandbox.Volumes.
type Service struct {
	config Config
	// changing is held while a volume is made, resized, deleted or moved.
	changing sync.Mutex
	// serving counts the sessions.
	serving sync.WaitGroup
	// pinsLeft bounds the descriptors that guests can make the server hold.
	pinsLeft atomic.Int64
	// attachments counts the mounts that machines cache.
	attachments atomic.Int64
	opened      *openFiles
	leases      *leases

	mu       sync.Mutex
	folders  map[string]*folder  // by the volume's id
	sessions map[string]*session // by the machine's id
	closed   bool
}

// Open loads the volumes, and removes what a crash has left half made or half deleted.
func Open(ctx context.Context, config Config) (*Service, error) {
	tablesExpire := time.Now().Add(calls.TableLease)
	opened, err := loadOpenFiles(filepath.Join(filepath.Dir(config.Dir), "removed"))
	if err != nil {
		return nil, err
	}
	leases, err := loadLeases(filepath.Join(filepath.Dir(config.Dir), "leases"))
	if err != nil {
		return nil, err
	}
	s := &Service{config: config, opened: opened, leases: leases, folders: make(map[string]*folder), sessions: make(map[string]*session)}
	s.pinsLeft.Store(maxServerPins())
	if err := os.MkdirAll(config.Dir, 0o700); err != nil {
		return nil, err
	}
	records, err := config.Store.Volumes(ctx)
	if err != nil {
		return nil, err
	}
	for _, record := range records {
		if err := s.load(record); err != nil {
			return nil, err
		}
	}
	if len(records) > 0 {
		time.Sleep(time.Until(tablesExpire)) // Until then, guests may trust the tables of a server that has crashed.
	}
	errs := []error{s.removeUnrecorded()}
	for _, setting := range config.HostFolders {
		errs = append(errs, s.addHostFolder(setting))
	}
	return s, errors.Join(errs...)
}

func (s *Service) pathOf(id string) string { return filepath.Join(s.config.Dir, id) }

func (s *Service) load(record Record) error {
	if err := s.adoptArrived(record); err != nil {
		return err
	}
	// A backup of release 0.1.0 lacks the directory of a volume that was deleted while the backup was taken.
	dir := s.pathOf(record.ID)
	if err := os.Mkdir(dir, 0); err == nil {
		_ = os.Chmod(dir, 0o777) // The volume's first use reports a directory that cannot be used.
	}
	f := s.add(record, dir)
	f.dirty.unknown = true // The last server may have left changes unsynced.
	return nil
}

func (s *Service) removeUnrecorded() error {
	entries, err := os.ReadDir(s.config.Dir)
	errs := []error{err}
	for _, entry := range entries {
		if s.folders[entry.Name()] == nil && entry.Name() != hostfile.LostAndFound {
			errs = append(errs, os.RemoveAll(s.pathOf(entry.Name())))
		}
	}
	return errors.Join(errs...)
}

func (s *Service) add(record Record, path string) *folder {
	f := &folder{
		Record:       record,
		path:         path,
		diskLeft:     func() int64 { return s.config.DiskLeft(record.Project) },
		hostDiskLeft: s.config.HostDiskLeft,
		opened:       s.opened,
		pins:         make(map[fileID]*pin),
		used:         notCounted,
	}
	f.notices = notices{stat: f.stat, lastChange: time.Now().UnixNano()}
	f.loadMoved()
	if !record.Host { // Others change a host folder unseen, so its layout cannot be known.
		f.layout.Store(time.Now().UnixNano())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.folders[record.ID] = f
	return f
}

func (s *Service) remove(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.folders, id)
}

// folderByID returns nil if there is no such volume.
func (s *Service) folderByID(id string) *folder {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.folders[id]
}

// visibleTo returns a project's folders by name, its own before the operator's. An empty project sees all.
func (s *Service) visibleTo(project string) (found []*folder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.folders {
		if project == "" || f.isOpenTo(project) {
			found = append(found, f)
		}
	}
	slices.SortFunc(found, func(a, b *folder) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(b.ID, a.ID)) })
	return found
}

// ownedBy is visibleTo without the host folders.
func (s *Service) ownedBy(project string) []*folder {
	return slices.DeleteFunc(s.visibleTo(project), func(f *folder) bool { return f.Host })
}

// find prefers a project's own volume to a host folder of the same name, whose id sorts lower.
func (s *Service) find(project, name string) (*folder, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var found *folder
	for _, f := range s.folders {
		if f.Name == name && f.isOpenTo(project) && (found == nil || f.ID > found.ID) {
			found = f
		}
	}
	if found == nil {
		return nil, errdefs.New(errdefs.NotFound, "there is no volume %.70q", name)
	}
	return found, nil
}

// ByID finds a volume without measuring it. The record has neither a size nor a time.
func (s *Service) ByID(project, id string) (Record, Files, error) {
	f := s.folderByID(id)
	if f == nil || !f.isOpenTo(project) {
		return Record{}, Files{}, errdefs.New(errdefs.NotFound, "there is no volume %.70q", id)
	}
	return Record{ID: f.ID, Project: f.Project, Name: f.Name, Host: f.Host}, Files{folder: f}, nil
}

// Get describes a volume.
func (s *Service) Get(project, name string) (Status, error) {
	f, err := s.find(project, name)
	if err != nil {
		return Status{}, err
	}
	return f.status(), nil
}

// List describes a project's volumes, or with none those of all.
func (s *Service) List(project string) (all []Status) {
	for _, f := range s.visibleTo(project) {
		all = append(all, f.status())
	}
	return all
}

// Resolve implements sandbox.Volumes.
func (s *Service) Resolve(_ context.Context, project string, mount *sandbox.Mount) error {
	f, err := s.find(project, mount.Volume)
	if err != nil {
		return err
	}
	mount.VolumeID = f.ID
	mount.ReadOnly = mount.ReadOnly || f.Host
	return nil
}
