package agent

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
	"ramet/internal/sys/safetar"
	"ramet/internal/sys/sparse"
)

// upload goes to a file beside its target, and replaces the target only when it is whole.
type upload struct {
	call   *fileCall
	file   *os.File
	target string
	// existing is the file that is there already, opened by the user.
	existing *os.File
}

func (c *fileCall) write() error {
	u := &upload{call: c}
	defer u.close()
	err := u.receive()
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		// The error would otherwise name the staged file.
		return fmt.Errorf("write %s: %w", c.Path, errno)
	}
	if err != nil {
		return err
	}
	return c.stat()
}

func (u *upload) receive() error {
	c := u.call
	if err := c.do(func() error { return u.begin(c.Path) }); err != nil {
		return err
	}
	if u.existing != nil {
		// The user may write the file, and so needs no right to its directory.
		if err := u.stage(); err != nil {
			return err
		}
	}
	if err := sparse.Copy(u.file, &guest.DataReader{Stream: c.stream}, make([]byte, wire.Chunk)); err != nil {
		return err
	}
	return u.finish(c.Mode)
}

func (u *upload) begin(name string) error {
	u.target = name
	if !u.call.Exclusive {
		u.target = followLinks(name)
	}
	info, err := os.Lstat(u.target)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if err := u.call.makeDirs(path.Dir(u.target)); err != nil {
			return err
		}
		return u.stage()
	case err != nil:
		return err
	case u.call.Exclusive:
		return unix.EEXIST
	case info.Mode().Type() == fs.ModeSymlink:
		return unix.ELOOP
	case !info.Mode().IsRegular():
		return notRegular(name, info)
	}
	u.existing, err = os.OpenFile(u.target, os.O_WRONLY, 0)
	return err
}

// followLinks returns what a name leads to, which need not exist.
func followLinks(name string) string {
	const mostLinks = 40
	for range mostLinks {
		target, err := os.Readlink(name)
		if err != nil {
			break
		}
		if dir, err := filepath.EvalSymlinks(path.Dir(name)); err == nil && !path.IsAbs(target) {
			target = path.Join(dir, target)
		}
		name = target
	}
	return name
}

func (u *upload) stage() (err error) {
	prefix := safetar.StagingPrefix
	if u.existing != nil {
		prefix = safetar.ReplacingPrefix
	}
	name := path.Join(path.Dir(u.target), prefix+rand.Text())
	u.file, err = os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if u.call.Privileged {
		if err := u.file.Chown(int(u.call.account.uid), int(u.call.account.gid)); err != nil {
			return err
		}
	}
	if len(u.call.Metadata) == 0 {
		return nil
	}
	return replaceMetadata(name, u.call.Metadata)
}

func (u *upload) close() {
	if u.file != nil {
		_ = os.Remove(u.file.Name()) // After a success it is gone.
		_ = u.file.Close()
	}
	if u.existing != nil {
		_ = u.existing.Close()
	}
}

// finish keeps the owner and, unless told otherwise, the mode of what it replaces.
func (u *upload) finish(mode *uint32) error {
	fd := int(u.file.Fd())
	old := unix.Stat_t{Mode: 0o644}
	if u.existing != nil {
		if err := unix.Fstat(int(u.existing.Fd()), &old); err != nil {
			return err
		}
		if err := unix.Fchown(fd, int(old.Uid), int(old.Gid)); err != nil {
			return err
		}
	}
	permissions := old.Mode & 0o777
	if mode != nil {
		permissions = *mode
	}
	if err := unix.Fchmod(fd, permissions); err != nil {
		return err
	}
	if u.call.Exclusive {
		return unix.Renameat2(unix.AT_FDCWD, u.file.Name(), unix.AT_FDCWD, u.target, unix.RENAME_NOREPLACE)
	}
	if old.Nlink > 1 {
		return u.overwrite(permissions)
	}
	err := os.Rename(u.file.Name(), u.target)
	if u.existing != nil && errors.Is(err, unix.EBUSY) {
		return u.overwrite(permissions)
	}
	return err
}

// overwrite is for a file with other names, and for a mounted one such as /etc/hosts.
func (u *upload) overwrite(permissions uint32) error {
	size, err := u.file.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	// Space is taken first, so that a full disk leaves the old content.
	if err := unix.Fallocate(int(u.existing.Fd()), 0, 0, size); errors.Is(err, unix.ENOSPC) {
		return err
	}
	if _, err := io.Copy(u.existing, io.NewSectionReader(u.file, 0, size)); err != nil {
		return err
	}
	if u.call.Detailed {
		err = replaceMetadata(u.target, u.call.Metadata)
	}
	return errors.Join(err, u.existing.Truncate(size), unix.Fchmod(int(u.existing.Fd()), permissions))
}
