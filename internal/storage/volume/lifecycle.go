package volume

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/hostfile"
)

// Create makes an empty volume. A size of zero is DefaultMiB.
func (s *Service) Create(ctx context.Context, project, name string, sizeMiB int) (Status, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	if err := s.checkNewName(project, name); err != nil {
		return Status{}, err
	}
	record := Record{
		ID:        "vo" + strings.ToLower(rand.Text()[:22]),
		Project:   project,
		Name:      name,
		CreatedAt: time.Now().UTC().Truncate(time.Microsecond),
	}
	if err := s.setSize(&record, cmp.Or(sizeMiB, DefaultMiB)); err != nil {
		return Status{}, err
	}
	path := s.pathOf(record.ID)
	if err := makeRoot(path); err != nil {
		return Status{}, errors.Join(explain(name, err), os.RemoveAll(path))
	}
	if err := s.config.Store.PutVolume(context.WithoutCancel(ctx), record); err != nil {
		return Status{}, err // The record may have been written, so the directory stays until the next start has looked.
	}
	s.add(record, path)
	return Status{Record: record}, nil
}

func (s *Service) checkNewName(project, name string) error {
	if _, err := s.find(project, name); err == nil {
		return &errdefs.Error{Code: errdefs.Conflict, Field: "name", Message: "name: the project has a volume of this name already"}
	}
	if !validName.MatchString(name) {
		return errdefs.Field("name", "must be up to 63 letters, digits, dots, dashes and underscores, and begin with a letter or digit")
	}
	if len(s.visibleTo(project)) >= MaxVolumes {
		return errdefs.New(errdefs.LimitReached, "a project has at most %d volumes", MaxVolumes)
	}
	return nil
}

// makeRoot makes a volume's directory, so that it survives a power cut.
func makeRoot(path string) error {
	if err := os.Mkdir(path, 0o700); err != nil {
		return err
	}
	if err := os.Chmod(path, 0o777); err != nil {
		return err
	}
	if err := hostfile.Sync(path); err != nil {
		return err
	}
	return hostfile.Sync(filepath.Dir(path))
}

// setSize sets a record's size, if the project's quota has room. The caller holds s.changing.
func (s *Service) setSize(record *Record, mib int) error {
	if mib < 1 || mib > MaxMiB {
		return errdefs.Field("size_mib", "must be from 1 to %d, not %d", MaxMiB, mib)
	}
	growth := mib - record.SizeMiB
	total := growth
	for _, f := range s.visibleTo(record.Project) {
		total += f.SizeMiB
	}
	limits, _ := s.config.Quotas.Get(record.Project)
	if limits.VolumeMiB > 0 && total > limits.VolumeMiB && growth > 0 {
		return errdefs.New(errdefs.LimitReached, "this would pass the project's quota of %d MiB of volumes", limits.VolumeMiB)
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
	if err := s.setSize(&record, sizeMiB); err != nil {
		return Status{}, err
	}
	if err := s.config.Store.PutVolume(context.WithoutCancel(ctx), record); err != nil {
		return Status{}, err
	}
	f.mu.Lock()
	f.SizeMiB = sizeMiB
	f.mu.Unlock()
	return f.status(), nil
}

// Delete removes a volume and its files. With force, the sandboxes that have it go on with a stale mount.
func (s *Service) Delete(ctx context.Context, project, name string, force bool) error {
	return s.delete(ctx, force, func() (*folder, error) { return s.findOwn(project, name) })
}

// DeleteByID is Delete without force. It never takes a later volume of the same name.
func (s *Service) DeleteByID(ctx context.Context, project, id string) error {
	const force = false
	return s.delete(ctx, force, func() (*folder, error) {
		record, files, err := s.ByID(project, id)
		if err != nil {
			return nil, err
		}
		if record.Host {
			return nil, errHostFolder
		}
		return files.folder, nil
	})
}

func (s *Service) delete(ctx context.Context, force bool, find func() (*folder, error)) error {
	f, err := s.deleteRecord(ctx, force, find)
	if err != nil {
		return err
	}
	return f.destroy()
}

// deleteRecord calls find under the lock, so that the volume cannot be replaced before it is deleted.
func (s *Service) deleteRecord(ctx context.Context, force bool, find func() (*folder, error)) (*folder, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	f, err := find()
	if err != nil {
		return nil, err
	}
	users, err := s.config.Store.SandboxesWithVolume(ctx, f.ID)
	if err != nil {
		return nil, err
	}
	if len(users) > 0 && !force {
		return nil, errdefs.New(errdefs.Conflict, "the volume is mounted in %s; unmount it, or force this", strings.Join(users, ", "))
	}
	if err := s.config.Store.DeleteVolume(context.WithoutCancel(ctx), f.ID); err != nil {
		return nil, err
	}
	s.remove(f.ID)
	return f, nil
}

// destroy removes a volume's files, or if it is held leaves that to the release.
func (f *folder) destroy() error {
	f.mu.Lock()
	f.gone = true
	f.shared.withdrawAll()
	isHeld := f.held
	f.mu.Unlock()
	if isHeld {
		return nil
	}
	f.abandon()
	return os.RemoveAll(f.path)
}

// abandon refuses all further changes, and frees the data of the files that guests still have open.
func (f *folder) abandon() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.gone = true
	f.shared.withdrawAll()
	f.opened.dropVolume(f.ID)
	for _, p := range f.pins {
		_ = p.file.Truncate(0) // Closing frees it too.
	}
}
