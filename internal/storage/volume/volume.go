// Package volume keeps file systems that outlive sandboxes, and that several can mount at once.
//
// A volume is a directory on the host. A guest's kernel reaches it only through the calls of
// package calls, which this package checks and carries out. No link is ever followed on the host.
//
// Lock order: Service.changing, folder.syncing, folder.mu, Service.mu.
package volume

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"ramet/internal/project/quota"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/hostfile"
)

// Record describes a volume.
type Record struct {
	ID, Project, Name string
	SizeMiB           int
	CreatedAt         time.Time
	// Host is set for one of the operator's folders, which is read-only, and is not stored.
	Host bool
}

// Limits on volumes.
const (
	DefaultMiB = 10 << 10
	MaxMiB     = 16 << 20
	MaxVolumes = 10000
)

// Store keeps records. A write that has returned survives a power cut.
type Store interface {
	PutVolume(ctx context.Context, record Record) error
	DeleteVolume(ctx context.Context, id string) error
	Volumes(ctx context.Context) ([]Record, error)
	// SandboxesWithVolume returns some of those that have not ended.
	SandboxesWithVolume(ctx context.Context, id string) ([]string, error)
}

// Config is what a Service is made from.
type Config struct {
	Dir    string
	Store  Store
	Quotas *quota.Ledger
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

// Service implements sandbox.Volumes.
type Service struct {
	config   Config
	changing sync.Mutex
	serving  sync.WaitGroup
	// pinsLeft bounds the descriptors that guests can make the server hold.
	pinsLeft atomic.Int64
	opened   *openFiles

	mu       sync.Mutex
	folders  map[string]*folder // by id
	sessions map[string]*session
	closed   bool
}

// Open also removes what a crash has left half made or half deleted.
func Open(ctx context.Context, config Config) (*Service, error) {
	s := &Service{config: config, folders: make(map[string]*folder), sessions: make(map[string]*session)}
	s.pinsLeft.Store(mostPins())
	opened, err := loadOpenFiles(filepath.Join(filepath.Dir(config.Dir), "removed"))
	if err != nil {
		return nil, err
	}
	s.opened = opened
	records, err := config.Store.Volumes(ctx)
	if err := errors.Join(err, os.MkdirAll(config.Dir, 0o700)); err != nil {
		return nil, err
	}
	for _, record := range records {
		if err := s.takeUp(record); err != nil {
			return nil, err
		}
		// A backup lacks the directory of one that was deleted while it was taken.
		if dir := filepath.Join(config.Dir, record.ID); os.Mkdir(dir, 0) == nil {
			_ = os.Chmod(dir, 0o777)
		}
		s.add(record, filepath.Join(config.Dir, record.ID))
		s.folders[record.ID].dirty.unknown = true // The last server may have left changes unsynced.
	}
	entries, err := os.ReadDir(config.Dir)
	for _, entry := range entries {
		if s.folders[entry.Name()] == nil && entry.Name() != hostfile.LostAndFound {
			err = errors.Join(err, os.RemoveAll(filepath.Join(config.Dir, entry.Name())))
		}
	}
	for _, setting := range config.HostFolders {
		err = errors.Join(err, s.addHostFolder(setting))
	}
	return s, err
}

func (s *Service) add(record Record, path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	diskLeft := func() int64 { return s.config.DiskLeft(record.Project) }
	f := &folder{Record: record, path: path, diskLeft: diskLeft, hostDiskLeft: s.config.HostDiskLeft, pins: make(map[fileID]*pin), opened: s.opened, used: -1}
	f.loadMoved()
	if s.folders[record.ID] = f; !record.Host {
		f.layout.Store(time.Now().UnixNano())
	}
}

func (r *Record) isOpenTo(project string) bool {
	return r.Project == project || (r.Host && r.Project == "")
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

func (s *Service) find(project, name string) (found *folder, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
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

// ByID finds a volume without measuring it.
func (s *Service) ByID(project, id string) (Record, Files, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.folders[id]; f != nil && f.isOpenTo(project) {
		return Record{ID: f.ID, Project: f.Project, Name: f.Name, Host: f.Host}, Files{folder: f}, nil
	}
	return Record{}, Files{}, errdefs.New(errdefs.NotFound, "there is no volume %.70q", id)
}

// Status is a volume with what it holds.
type Status struct {
	Record
	UsedBytes int64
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

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// Create makes an empty volume.
func (s *Service) Create(ctx context.Context, project, name string, sizeMiB int) (Status, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	record := Record{ID: "vo" + strings.ToLower(rand.Text()[:22]), Project: project, Name: name, CreatedAt: time.Now().UTC().Truncate(time.Microsecond)}
	if _, err := s.find(project, name); err == nil {
		return Status{}, &errdefs.Error{Code: errdefs.Conflict, Field: "name", Message: "name: the project has a volume of this name already"}
	} else if !validName.MatchString(name) {
		return Status{}, errdefs.Field("name", "must be up to 63 letters, digits, dots, dashes and underscores, and begin with a letter or digit")
	} else if len(s.visibleTo(project)) >= MaxVolumes {
		return Status{}, errdefs.New(errdefs.LimitReached, "a project has at most %d volumes", MaxVolumes)
	} else if err := s.size(&record, cmp.Or(sizeMiB, DefaultMiB)); err != nil {
		return Status{}, err
	}
	path := filepath.Join(s.config.Dir, record.ID)
	if err := errors.Join(os.Mkdir(path, 0o700), os.Chmod(path, 0o777), hostfile.Sync(path), hostfile.Sync(s.config.Dir)); err != nil {
		return Status{}, errors.Join(explain(name, err), os.RemoveAll(path))
	} else if err := s.config.Store.PutVolume(context.WithoutCancel(ctx), record); err != nil {
		return Status{}, err // The next start judges the directory.
	}
	s.add(record, path)
	return Status{Record: record}, nil
}

// size sets a record's, if the project's quota has room. It needs Service.changing.
func (s *Service) size(record *Record, mib int) error {
	if mib < 1 || mib > MaxMiB {
		return errdefs.Field("size_mib", "must be from 1 to %d, not %d", MaxMiB, mib)
	}
	total := mib - record.SizeMiB
	for _, f := range s.visibleTo(record.Project) {
		total += f.SizeMiB
	}
	if most, _ := s.config.Quotas.Get(record.Project); most.VolumeMiB > 0 && total > most.VolumeMiB && mib > record.SizeMiB {
		return errdefs.New(errdefs.LimitReached, "this would pass the project's quota of %d MiB of volumes", most.VolumeMiB)
	}
	record.SizeMiB = mib
	return nil
}

func (s *Service) findOwn(project, name string) (*folder, error) {
	f, err := s.find(project, name)
	if err == nil && f.Host {
		return nil, errHostFolder
	}
	return f, err
}

var errHostFolder = errdefs.New(errdefs.PermissionDenied, "the volume is a folder of the host's, and cannot be changed")

// Resize removes nothing. A volume that holds more than its size can only shrink.
func (s *Service) Resize(ctx context.Context, project, name string, sizeMiB int) (Status, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	f, err := s.findOwn(project, name)
	if err != nil {
		return Status{}, err
	}
	record := f.Record
	if err := s.size(&record, sizeMiB); err != nil {
		return Status{}, err
	} else if err := s.config.Store.PutVolume(context.WithoutCancel(ctx), record); err != nil {
		return Status{}, err
	}
	f.mu.Lock()
	f.SizeMiB = sizeMiB
	f.mu.Unlock()
	return f.status(), nil
}

// Delete removes a volume and its files. With force, the sandboxes that have it go on with a stale mount.
func (s *Service) Delete(ctx context.Context, project, name string, force bool) error {
	f, err := s.forget(ctx, project, name, force)
	if err != nil {
		return err
	}
	return f.destroy()
}

func (s *Service) forget(ctx context.Context, project, name string, force bool) (*folder, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	f, err := s.findOwn(project, name)
	if err != nil {
		return nil, err
	}
	if users, err := s.config.Store.SandboxesWithVolume(ctx, f.ID); err != nil {
		return nil, err
	} else if len(users) > 0 && !force {
		return nil, errdefs.New(errdefs.Conflict, "the volume is mounted in %s; unmount it, or force this", strings.Join(users, ", "))
	} else if err := s.config.Store.DeleteVolume(context.WithoutCancel(ctx), f.ID); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.folders, f.ID)
	return f, nil
}

// Resolve implements sandbox.Volumes.
func (s *Service) Resolve(_ context.Context, project string, mount *sandbox.Mount) error {
	f, err := s.find(project, mount.Volume)
	if err == nil {
		mount.VolumeID, mount.ReadOnly = f.ID, mount.ReadOnly || f.Host
	}
	return err
}
