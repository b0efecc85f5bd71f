package erofs

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/sentry/vfs/memxattr"
)

// imageIDs leaves the ids in an ACL as they are.
var imageIDs = sync.OnceValue(auth.NewRootUserNamespace)

// visibleXattrs hides the attributes that would steer an overlay. The server
// writes none of them, but an image that came with an import may have any.
func (i *inode) visibleXattrs() (map[string]string, error) {
	all, err := i.Xattrs()
	maps.DeleteFunc(all, func(name, _ string) bool {
		return strings.HasPrefix(name, "trusted.overlay.") || strings.HasPrefix(name, "user.overlay.")
	})
	return all, err
}

// posixACL returns nil if the inode has no such ACL.
func (i *inode) posixACL(t vfs.ACLType) (*vfs.PosixACL, error) {
	all, err := i.Xattrs()
	if all == nil || i.IsSymlink() {
		return nil, err
	}
	name := linux.XATTR_NAME_POSIX_ACL_ACCESS
	if t == vfs.DefaultACL {
		if !i.IsDir() {
			return nil, nil
		}
		name = linux.XATTR_NAME_POSIX_ACL_DEFAULT
	}
	acl, err := vfs.ParsePosixACL([]byte(all[name]), imageIDs())
	if err != nil {
		return nil, linuxerr.EUCLEAN
	}
	return acl, nil
}

func (i *inode) checkPermissionsWithACL(creds *auth.Credentials, ats vfs.AccessTypes) error {
	acl, err := i.posixACL(vfs.AccessACL)
	if err != nil {
		return err
	}
	return vfs.GenericCheckPermissions(creds, ats, linux.FileMode(i.Mode()), acl, auth.KUID(i.UID()), auth.KGID(i.GID()))
}

// simpleXattrs lets the attributes follow the same rules as those of tmpfs.
func (i *inode) simpleXattrs() (*memxattr.SimpleExtendedAttributes, error) {
	all, err := i.visibleXattrs()
	if err != nil {
		return nil, err
	}
	var simple memxattr.SimpleExtendedAttributes
	simple.SetRawXattrs(all)
	return &simple, nil
}

func (i *inode) listXattr(creds *auth.Credentials, size uint64) ([]string, error) {
	simple, err := i.simpleXattrs()
	if err != nil {
		return nil, err
	}
	names, err := simple.ListXattr(creds, size)
	slices.Sort(names)
	return names, err
}

func (i *inode) getXattr(creds *auth.Credentials, opts *vfs.GetXattrOptions) (string, error) {
	if vfs.XattrReadNeedsFilePermission(opts.Name) {
		if err := i.checkPermissions(creds, vfs.MayRead); err != nil {
			return "", err
		}
	}
	if strings.HasPrefix(opts.Name, linux.XATTR_SYSTEM_PREFIX) {
		return i.getACLXattr(creds, opts)
	}
	if !hasKnownPrefix(opts.Name) {
		return "", linuxerr.EOPNOTSUPP
	}
	simple, err := i.simpleXattrs()
	if err != nil {
		return "", err
	}
	return simple.GetXattr(creds, linux.FileMode(i.Mode()), auth.KUID(i.UID()), opts)
}

func hasKnownPrefix(name string) bool {
	return strings.HasPrefix(name, linux.XATTR_USER_PREFIX) ||
		strings.HasPrefix(name, linux.XATTR_TRUSTED_PREFIX) ||
		strings.HasPrefix(name, linux.XATTR_SECURITY_PREFIX)
}

func (i *inode) getACLXattr(creds *auth.Credentials, opts *vfs.GetXattrOptions) (string, error) {
	accessACL, err := i.posixACL(vfs.AccessACL)
	if err != nil {
		return "", err
	}
	defaultACL, err := i.posixACL(vfs.DefaultACL)
	if err != nil {
		return "", err
	}
	return vfs.ACLGetXattr(creds, opts, linux.FileMode(i.Mode()), accessACL, defaultACL)
}

// GetPosixACL implements vfs.FileDescriptionImpl.GetPosixACL.
func (fd *fileDescription) GetPosixACL(_ context.Context, t vfs.ACLType) (*vfs.PosixACL, error) {
	return fd.inode().posixACL(t)
}
