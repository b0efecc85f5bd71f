package sandbox

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"ramet/internal/sys/errdefs"
)

// Mount puts a volume at a path in a sandbox.
type Mount struct {
	// Volume is its name. Only VolumeID counts once that is set, so that a later volume of the name is not reached.
	Volume   string `json:"volume"`
	VolumeID string `json:"volume_id"`
	Path     string `json:"path"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

// Key is how a guest names the mount in its calls.
func (m Mount) Key() string { return fmt.Sprint(m.VolumeID, " ", m.ReadOnly) }

// HostFolderPrefix begins the id of a volume that is one of the operator's folders.
const HostFolderPrefix = "host:"

// IsHostFolder reports whether each node has the volume for itself.
func (m Mount) IsHostFolder() bool { return strings.HasPrefix(m.VolumeID, HostFolderPrefix) }

// Limits on a sandbox's mounts.
const (
	MaxMounts         = 16
	MaxMountPathBytes = 512
)

func isAtOrBelow(name, dir string) bool { return strings.HasPrefix(name+"/", dir+"/") }

// resolveMounts leaves those as they are that the sandbox has already, whatever has become of their volumes.
func (m *Manager) resolveMounts(ctx context.Context, project string, wanted []Mount, present ...Mount) ([]Mount, error) {
	if len(wanted) > MaxMounts {
		return nil, errdefs.Field("mounts", "are %d, and the limit is %d", len(wanted), MaxMounts)
	}
	var mounts []Mount
	for _, mount := range wanted {
		at := path.Clean(mount.Path)
		switch {
		case !path.IsAbs(at) || len(at) > MaxMountPathBytes || strings.ContainsRune(at, 0) || !utf8.ValidString(at):
			return nil, errdefs.Field("mounts", "%.100q is not an absolute path of up to %d bytes", mount.Path, MaxMountPathBytes)
		case at == "/" || slices.ContainsFunc([]string{"/proc", "/sys", "/dev"}, func(own string) bool { return isAtOrBelow(at, own) }):
			return nil, errdefs.Field("mounts", "%s belongs to the sandbox's own system", at)
		case slices.ContainsFunc(mounts, func(other Mount) bool { return isAtOrBelow(at, other.Path) || isAtOrBelow(other.Path, at) }):
			return nil, errdefs.Field("mounts", "%s lies at, in or above another mount", at)
		}
		mount.Path = at
		same := func(other Mount) bool {
			return other.Volume == mount.Volume && other.Path == at && other.ReadOnly == mount.ReadOnly
		}
		if i := slices.IndexFunc(present, same); i >= 0 {
			mount = present[i]
		} else if err := m.config.Volumes.Resolve(ctx, project, &mount); err != nil {
			return nil, err
		}
		mounts = append(mounts, mount)
	}
	return mounts, nil
}

// mount gives a machine just the volumes of a record. It loses the others even if it does not answer.
func (m *Manager) mount(machine Machine, record Record) error {
	socket, err := m.config.Volumes.Connect(machine.ID(), record.Project, record.Mounts)
	if err != nil {
		return err
	} else if socket >= 0 {
		defer syscall.Close(socket) //nolint:errcheck // Nothing was written.
	}
	ctx, cancel := context.WithTimeout(context.Background(), m.config.SilenceLimit)
	defer cancel()
	return machine.Mount(ctx, record.Mounts, socket)
}

// syncVolumes comes between a save and the record that names it. Otherwise a power cut could
// leave the saved programs remembering writes that their volumes have lost.
func (m *Manager) syncVolumes(record Record) error {
	if len(record.Mounts) == 0 {
		return nil
	}
	return m.config.Volumes.Sync(record.Mounts)
}

// tryToMount is for a sandbox that must run all the same, whatever it has done to its own paths.
func (m *Manager) tryToMount(machine Machine, record Record) {
	if err := m.mount(machine, record); err != nil && len(record.Mounts) > 0 {
		m.config.Log.Warn("a sandbox lacks one of its volumes", "id", record.ID, "error", err)
	}
}

// SetMounts replaces a running or paused sandbox's. Files that are open on one that it loses go stale.
func (m *Manager) SetMounts(ctx context.Context, project, id string, wanted []Mount) (record Record, err error) {
	store := func(before Record) (err error) {
		record = before
		if record.Mounts, err = m.resolveMounts(ctx, project, wanted, before.Mounts...); err != nil {
			return err
		} else if err := m.checkHome(ctx, record); err != nil {
			return err
		}
		return m.config.Store.CommitSandboxes(context.WithoutCancel(ctx), &record)
	}
	if err := m.bringForMounts(ctx, project, id, wanted); err != nil {
		return Record{}, err
	}
	err = m.change(ctx, project, id, func(in *instance) error {
		<-in.connected
		before := in.record
		if err := store(before); err != nil {
			return err
		}
		// A guest that is told in vain to give a volume up must not get that back.
		err := m.mount(in.machine, record)
		if err != nil {
			record.Mounts = slices.DeleteFunc(slices.Clone(record.Mounts), func(mount Mount) bool { return !slices.Contains(before.Mounts, mount) })
			m.tryToMount(in.machine, record)
			err = errors.Join(err, m.update(&record))
		}
		m.setRecord(in, record)
		return err
	}, store)
	return record, err
}

// bringForMounts is for a request that has come to the node with the volumes.
func (m *Manager) bringForMounts(ctx context.Context, project, id string, wanted []Mount) error {
	if m.config.Fleet == nil {
		return nil
	}
	record, err := m.Get(ctx, project, id)
	if err != nil {
		return err
	} else if record.Mounts, err = m.resolveMounts(ctx, project, wanted, record.Mounts...); err != nil {
		return err
	} else if err := m.checkHome(ctx, record); err != nil {
		return err
	}
	wasRunning, err := m.bring(ctx, project, id)
	if err == nil && wasRunning {
		_, err = m.arrive(ctx, project, id)
	}
	return err
}
