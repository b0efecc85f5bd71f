package erofs

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

var _ vfs.FilesystemImplSaveRestoreExtension = (*filesystem)(nil)

// PrepareSave drops the dentries that are only cached. Looking one up again
// costs less than saving and loading it, and most are never needed again.
func (fs *filesystem) PrepareSave(ctx context.Context, _ vfs.PrepareSaveOptions) error {
	fs.evictAllCachedDentries(ctx)
	return nil
}

// BeforeResume implements vfs.FilesystemImplSaveRestoreExtension.
func (*filesystem) BeforeResume(context.Context) {}

// CompleteRestore implements vfs.FilesystemImplSaveRestoreExtension.
func (*filesystem) CompleteRestore(context.Context, vfs.CompleteRestoreOptions) error { return nil }
