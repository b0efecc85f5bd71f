package main

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"ramet/internal/storage/diskmeta"
)

const dockerPath = "/var/lib/docker"

// mountDockerStorage gives Docker a directory of the disk itself, since it cannot keep its overlays on the root's.
// That happens only where the root has an empty directory for it, so the mount hides nothing.
func (m *mounter) mountDockerStorage(diskMount *vfs.Mount) error {
	if !m.isEmptyDirectory(dockerPath) {
		return nil
	}
	files := m.kernel.VFS()
	onDisk := within(diskMount, diskmeta.DockerDir)
	err := files.MkdirAt(m.ctx, m.creds, onDisk, &vfs.MkdirOptions{Mode: 0o710})
	if linuxerr.Equals(linuxerr.ENOSPC, err) {
		return nil // A full disk must still boot, and Docker has stored nothing on it.
	}
	if err != nil && !linuxerr.Equals(linuxerr.EEXIST, err) {
		return err
	}
	storage, err := files.GetDentryAt(m.ctx, m.creds, onDisk, &vfs.GetDentryOptions{CheckSearchable: true})
	if err != nil {
		return err
	}
	defer storage.DecRef(m.ctx)
	mount := files.NewDisconnectedMount(diskMount.Filesystem(), storage.Dentry(), &vfs.MountOptions{Flags: vfs.MountFlags{NoATime: true}})
	defer mount.DecRef(m.ctx)
	return files.ConnectMountAt(m.ctx, m.creds, mount, m.at(dockerPath))
}

func (m *mounter) isEmptyDirectory(path string) bool {
	dir, err := m.kernel.VFS().OpenAt(m.ctx, m.creds, m.at(path), &vfs.OpenOptions{Flags: linux.O_RDONLY | linux.O_DIRECTORY | linux.O_NOFOLLOW})
	if err != nil {
		return false
	}
	defer dir.DecRef(m.ctx)
	err = dir.IterDirents(m.ctx, vfs.IterDirentsCallbackFunc(func(entry vfs.Dirent) error {
		if entry.Name == "." || entry.Name == ".." {
			return nil
		}
		return linuxerr.ENOTEMPTY
	}))
	return err == nil
}
