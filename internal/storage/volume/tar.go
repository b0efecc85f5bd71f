package volume

import (
	"archive/tar"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/hostfile"
	"ramet/internal/sys/safetar"
)

// Pack reads a directory as tar.
func (v Files) Pack(name string) (data io.ReadCloser, err error) {
	err = withCleanPath(name, func(name string) error {
		dir, err := v.folder.open(name, unix.O_RDONLY|unix.O_DIRECTORY)
		if err != nil {
			return err
		}
		packed, packer := io.Pipe()
		go func() {
			defer dir.Close()
			packer.CloseWithError(safetar.PackSome(packer, hostfile.PathOf(dir), func(below string) (bool, bool) {
				_, err := v.folder.stat(path.Join(name, below)) // It refuses another mount.
				return err == nil, err == nil
			}))
		}()
		data = packed
		return nil
	})
	return data, err
}

// Unpack writes a tar's entries under a directory, which it makes. Each file is replaced
// whole or not at all, and after an error the earlier ones stay.
func (v Files) Unpack(dir string, data io.Reader) (guest.FileInfo, error) {
	_, statErr := v.Stat(dir)
	if _, err := v.MakeDir(dir, nil); err != nil {
		return guest.FileInfo{}, err
	}
	u := unpacker{Files: Files{folder: v.folder, unsynced: true}, dir: dir, dirIsNew: statErr != nil, times: map[string]time.Time{}}
	if err := u.unpackAll(tar.NewReader(data)); err != nil {
		return guest.FileInfo{}, safetar.Explain(err)
	}
	if err := v.folder.syncFileSystem(); err != nil {
		return guest.FileInfo{}, explain(dir, err)
	}
	return v.Stat(dir)
}

// unpacker writes the entries of one tar. Its Files do not sync, since Unpack syncs once at the end.
type unpacker struct {
	Files
	dir string
	// dirIsNew lets the tar set the mode of dir itself.
	dirIsNew bool
	// times are those of directories, which each new entry would change.
	times map[string]time.Time
}

func (u *unpacker) unpackAll(in *tar.Reader) error {
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		if err := u.unpack(header, in); err != nil {
			return fmt.Errorf("entry %.200q: %w", header.Name, err)
		}
	}
	for name, modified := range u.times {
		if err := u.setTime(name, modified); err != nil {
			return err
		}
	}
	return nil
}

func (u *unpacker) unpack(header *tar.Header, content io.Reader) error {
	if !filepath.IsLocal(header.Name) || (header.Typeflag == tar.TypeLink && !filepath.IsLocal(header.Linkname)) {
		return errdefs.New(errdefs.Invalid, "it leads out of the directory")
	}
	name := path.Join(u.dir, header.Name)
	switch header.Typeflag {
	case tar.TypeXGlobalHeader: // git archive writes one.
		return nil
	case tar.TypeFifo:
		return u.unpackWithoutData(name, unix.S_IFIFO|uint32(header.Mode&0o777), header)
	case tar.TypeDir:
		return u.unpackDirectory(name, header)
	case tar.TypeReg, tar.TypeGNUSparse:
		if _, err := u.Write(name, new(uint32(header.Mode&0o777)), content); err != nil {
			return err
		}
		return u.setTime(name, header.ModTime)
	case tar.TypeSymlink:
		return u.unpackWithoutData(name, unix.S_IFLNK, header)
	case tar.TypeLink:
		return u.unpackHardLink(name, path.Join(u.dir, header.Linkname))
	}
	return errdefs.New(errdefs.Invalid, "only files, directories, links and named pipes can be unpacked")
}

// unpackWithoutData makes a symbolic link or a named pipe.
func (u *unpacker) unpackWithoutData(name string, mode uint32, header *tar.Header) error {
	err := u.replace(name, func(staged string) error {
		return u.folder.createLocked(staged, mode, owner, owner, header.Linkname)
	})
	if err != nil {
		return err
	}
	return u.setTime(name, header.ModTime)
}

func (u *unpacker) unpackDirectory(name string, header *tar.Header) error {
	if path.Clean(header.Name) == "." && !u.dirIsNew {
		return nil
	}
	mode := uint32(header.Mode & 0o7777)
	err := u.edit(name, func(name string) error {
		if old, err := u.folder.stat(name); err == nil && kindOf(old) != unix.S_IFDIR {
			if err := u.folder.removeLocked(name, kindOf(old)); err != nil {
				return err
			}
		}
		return u.folder.makeDirsLocked(name, mode)
	})
	if err != nil {
		return err
	}
	u.times[name] = header.ModTime
	_, err = u.Change(name, nil, nil, &mode)
	return err
}

// unpackHardLink first syncs the original if the link replaces a file, as a write does with its data.
func (u *unpacker) unpackHardLink(name, original string) error {
	if _, err := u.Stat(name); err == nil {
		if err := withCleanPath(original, u.folder.syncName); err != nil {
			return err
		}
	}
	return u.replace(name, func(staged string) error { return u.linkLocked(original, staged) })
}

// replace has create make a link beside a name, and then gives that the name.
func (u *unpacker) replace(name string, create func(staged string) error) error {
	return u.edit(name, func(name string) error {
		parent := parentOf(name)
		if err := u.folder.makeDirsLocked(parent, defaultDirMode); err != nil {
			return err
		}
		staged := path.Join(parent, safetar.StagingPrefix+rand.Text())
		defer u.folder.removeLocked(staged, unix.S_IFREG) //nolint:errcheck // A rename leaves it only if both names are of one file.
		if err := create(staged); err != nil {
			return err
		}
		return u.folder.renameLocked(staged, name, 0)
	})
}

func (u *unpacker) linkLocked(original, name string) error {
	return withCleanPath(original, func(original string) error {
		a, err := u.folder.stat(original)
		if err != nil {
			return err
		}
		if kindOf(a) == unix.S_IFDIR {
			return unix.EISDIR
		}
		return u.folder.linkLocked(original, a.FileID, name)
	})
}

func (u *unpacker) setTime(name string, modified time.Time) error {
	return withCleanPath(name, func(name string) error {
		return u.folder.change(func() error { return u.setTimeLocked(name, modified) })
	})
}

func (u *unpacker) setTimeLocked(name string, modified time.Time) error {
	f := u.folder
	return f.inParent(name, func(dir int, base string) error {
		a, err := f.attributesAt(dir, base)
		if err != nil {
			return err
		}
		f.shared.markFile(a.FileID)
		f.notices.addFile(name, a.FileID, withKind(unix.IN_ATTRIB, a))
		at := unix.NsecToTimespec(modified.UnixNano())
		return unix.UtimesNanoAt(dir, base, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
	})
}
