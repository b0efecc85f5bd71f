package sandbox

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"ramet/internal/sys/errdefs"
)

// Mount puts a volume at a path in a sandbox.
type Mount struct {
	// Volume is the name. Only VolumeID counts once that is set, so that a later volume of the same name is not reached.
	Volume   string `json:"volume"`
	VolumeID string `json:"volume_id"`
	Path     string `json:"path"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

// HostFolderPrefix begins the id of a volume that is one of the operator's folders.
const HostFolderPrefix = "host:"

// Limits on a sandbox's mounts.
const (
	MaxMounts         = 16
	MaxMountPathBytes = 512
)

// Key is how a guest names the mount in its calls.
func (m Mount) Key() string {
	return fmt.Sprint(m.VolumeID, " ", m.ReadOnly)
}

// IsHostFolder reports whether each node has the volume for itself.
func (m Mount) IsHostFolder() bool {
	return strings.HasPrefix(m.VolumeID, HostFolderPrefix)
}

// HasVolumes reports whether the sandbox mounts a volume that only one node has.
func (r *Record) HasVolumes() bool {
	return slices.ContainsFunc(r.Mounts, func(mount Mount) bool { return !mount.IsHostFolder() })
}

// ResolveMounts checks the wanted mounts, and finds their volumes.
// Those that are among the present ones stay as they are, whatever has become of their volumes.
func ResolveMounts(ctx context.Context, volumes Volumes, project string, wanted, present []Mount) ([]Mount, error) {
	if len(wanted) > MaxMounts {
		return nil, errdefs.Field("mounts", "are %d, and the limit is %d", len(wanted), MaxMounts)
	}
	var mounts []Mount
	for _, mount := range wanted {
		if err := checkMountPath(mount.Path, mounts); err != nil {
			return nil, err
		}
		mount.Path = path.Clean(mount.Path)
		if i := slices.IndexFunc(present, mount.asksFor); i >= 0 {
			mounts = append(mounts, present[i])
			continue
		}
		if err := volumes.Resolve(ctx, project, &mount); err != nil {
			return nil, err
		}
		mounts = append(mounts, mount)
	}
	return mounts, nil
}

func (m Mount) asksFor(other Mount) bool {
	return other.Volume == m.Volume && other.Path == m.Path && other.ReadOnly == m.ReadOnly
}

func checkMountPath(given string, others []Mount) error {
	at := path.Clean(given)
	if !path.IsAbs(at) || len(at) > MaxMountPathBytes || strings.ContainsRune(at, 0) || !utf8.ValidString(at) {
		return errdefs.Field("mounts", "%.100q is not an absolute path of up to %d bytes", given, MaxMountPathBytes)
	}
	if at == "/" || isAtOrBelow(at, "/proc") || isAtOrBelow(at, "/sys") || isAtOrBelow(at, "/dev") {
		return errdefs.Field("mounts", "%s belongs to the sandbox's own system", at)
	}
	for _, other := range others {
		if isAtOrBelow(at, other.Path) || isAtOrBelow(other.Path, at) {
			return errdefs.Field("mounts", "%s lies at, in or above another mount", at)
		}
	}
	return nil
}

func isAtOrBelow(name, dir string) bool {
	return strings.HasPrefix(name+"/", dir+"/")
}
