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
)

// An upload goes to a file of this name beside its target, and replaces the
// target only when it is whole.
const uploadPrefix = ".ramet-upload-"

type upload struct {
	file   *os.File
	target string
	// replaces describes the file that is there already.
	replaces fs.FileInfo
}

func (c *fileCall) write() error {
	var u *upload
	err := c.account.do(func() (err error) {
		u, err = beginUpload(c.Path)
		return err
	})
	if err != nil {
		return err
	}
	defer u.file.Close()
	defer os.Remove(u.file.Name()) //nolint:errcheck // After a success it is gone.
	// The wrapper hides ReadFrom, which would choose a smaller buffer.
	_, err = io.CopyBuffer(struct{ io.Writer }{u.file}, &guest.DataReader{Stream: c.stream}, make([]byte, wire.Chunk))
	if err == nil {
		err = u.finish(c.Mode)
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return fmt.Errorf("write %s: %w", c.Path, errno)
	} else if err != nil {
		return err
	}
	return c.stat()
}

func beginUpload(name string) (*upload, error) {
	u := &upload{target: name}
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		u.target = resolved
		if u.replaces, err = os.Stat(resolved); err != nil {
			return nil, err
		}
		if !u.replaces.Mode().IsRegular() {
			return nil, notRegular(name, u.replaces)
		}
		// A rename would not ask whether the user may write to it.
		existing, err := os.OpenFile(resolved, os.O_WRONLY, 0)
		if err != nil {
			return nil, err
		}
		_ = existing.Close()
	} else if err := os.MkdirAll(path.Dir(name), 0o755); err != nil {
		return nil, err
	}
	var err error
	u.file, err = os.OpenFile(path.Join(path.Dir(u.target), uploadPrefix+rand.Text()), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		pathErr.Path = name
	}
	return u, err
}

// finish keeps the owner and, unless told otherwise, the mode of what it replaces.
func (u *upload) finish(mode *uint32) error {
	fd := int(u.file.Fd())
	permissions := uint32(0o644)
	if u.replaces != nil {
		stat := u.replaces.Sys().(*syscall.Stat_t)
		permissions = stat.Mode & 0o777
		if err := unix.Fchown(fd, int(stat.Uid), int(stat.Gid)); err != nil {
			return err
		}
	}
	if mode != nil {
		permissions = *mode
	}
	if err := unix.Fchmod(fd, permissions); err != nil {
		return err
	}
	err := os.Rename(u.file.Name(), u.target)
	if !errors.Is(err, unix.EBUSY) {
		return err
	}
	// A mounted file, such as /etc/hosts, can only be written in place.
	target, err := os.OpenFile(u.target, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, io.NewSectionReader(u.file, 0, 1<<62))
	return errors.Join(err, target.Close())
}
