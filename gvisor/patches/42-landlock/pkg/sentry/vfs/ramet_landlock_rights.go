package vfs

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
)

const (
	// LandlockABIVersion 2 adds the right to move a file to another directory, and 3 the right to truncate.
	LandlockABIVersion = 3

	// LandlockAccessFS is all that a ruleset may handle.
	LandlockAccessFS = linux.LANDLOCK_ACCESS_FS_V1 | linux.LANDLOCK_ACCESS_FS_REFER | linux.LANDLOCK_ACCESS_FS_TRUNCATE

	// LandlockFileAccessFS is the part that applies to a file which is no directory.
	LandlockFileAccessFS = linux.LANDLOCK_ACCESS_FS_EXECUTE | linux.LANDLOCK_ACCESS_FS_WRITE_FILE |
		linux.LANDLOCK_ACCESS_FS_READ_FILE | linux.LANDLOCK_ACCESS_FS_TRUNCATE
)

// fmodeNoTruncate is a bit of FileDescription.fmodeFlags.
const fmodeNoTruncate = 1 << 31

// deniedRights has, for each layer of a domain, the rights that it handles and does not grant at some place.
type deniedRights [linux.LANDLOCK_MAX_NUM_LAYERS]uint64

func (rp *ResolvingPath) deniedAt(ctx context.Context, dom *LandlockDomain, d *Dentry) deniedRights {
	var state landlockCheckState
	if !state.init(dom, LandlockAccessFS) {
		_ = walkLandlockMounts(ctx, &state, rp.mount, d, &rp.deferred) // The state has the answer.
	}
	return state.unmet
}

// checkLandlockRefer lets a file get a name in another directory only if it gains no right by that.
// from is the file or its directory, and to is the new directory. Both are on rp's mount.
func (rp *ResolvingPath) checkLandlockRefer(ctx context.Context, from, to *Dentry, fileType linux.FileMode) error {
	dom := LandlockDomainOf(rp.creds)
	relevant := uint64(LandlockFileAccessFS)
	if fileType.IsDir() {
		relevant = LandlockAccessFS
	}
	before := rp.deniedAt(ctx, dom, from)
	after := rp.deniedAt(ctx, dom, to)
	for layer, handled := range dom.handledAccessFS {
		// Unlike any other right, this one is also denied by a layer that does not handle it.
		mayRefer := handled&^(before[layer]|after[layer])&linux.LANDLOCK_ACCESS_FS_REFER != 0
		gained := before[layer] &^ after[layer] & relevant
		if !mayRefer || gained != 0 {
			return linuxerr.EXDEV
		}
	}
	return nil
}

// checkLandlockMove ends CheckLandlockRename for two directories. It overlooks rules
// on the moved file itself, and so refuses a few moves that Linux allows.
func (rp *ResolvingPath) checkLandlockMove(ctx context.Context, oldParent, newParent *Dentry, renamedType, replacedType linux.FileMode, flags uint32) error {
	if err := rp.checkLandlockRefer(ctx, oldParent, newParent, renamedType); err != nil {
		return err
	}
	if flags&linux.RENAME_EXCHANGE == 0 {
		return nil
	}
	return rp.checkLandlockRefer(ctx, newParent, oldParent, replacedType)
}

// CheckLandlockLinkTo is CheckLandlockLink, but allows a link into another directory where the domain does.
//
// Preconditions: file is on rp's mount.
func (rp *ResolvingPath) CheckLandlockLinkTo(ctx context.Context, file, newParent *Dentry, fileType linux.FileMode, sameDir bool) error {
	err := rp.CheckLandlockLink(ctx, newParent, fileType, sameDir)
	if !linuxerr.Equals(linuxerr.EXDEV, err) {
		return err
	}
	return rp.checkLandlockRefer(ctx, file, newParent, fileType)
}

func restrictsTruncation(creds *auth.Credentials) bool {
	dom := LandlockDomainOf(creds)
	return dom != nil && dom.HandledAccessFS()&linux.LANDLOCK_ACCESS_FS_TRUNCATE != 0
}

// truncateUnderLandlock resolves the path only once, so that it changes the very file that it has checked.
func (vfs *VirtualFilesystem) truncateUnderLandlock(ctx context.Context, creds *auth.Credentials, pop *PathOperation, opts *SetStatOptions) error {
	file, err := vfs.GetDentryAt(ctx, creds, pop, &GetDentryOptions{})
	if err != nil {
		return err
	}
	defer file.DecRef(ctx)
	if err := LandlockDomainOf(creds).CheckAccessFS(ctx, file, linux.LANDLOCK_ACCESS_FS_TRUNCATE, nil); err != nil {
		return err
	}
	return vfs.SetStatAt(ctx, creds.WithoutLandlockDomain(), &PathOperation{Root: pop.Root, Start: file}, opts)
}

// noteTruncateRight is called on a file that has just been opened. As on Linux, the right then stays with the descriptor.
func (fd *FileDescription) noteTruncateRight(ctx context.Context, creds *auth.Credentials) {
	if !restrictsTruncation(creds) || !fd.IsWritable() {
		return
	}
	if LandlockDomainOf(creds).CheckAccessFS(ctx, fd.vd, linux.LANDLOCK_ACCESS_FS_TRUNCATE, nil) != nil {
		fd.fmodeFlags |= fmodeNoTruncate
	}
}

// MayTruncate reports whether Landlock allowed that when the file was opened.
func (fd *FileDescription) MayTruncate() bool { return fd.fmodeFlags&fmodeNoTruncate == 0 }
