package volume

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"ramet/internal/archive"
	"ramet/internal/fault"
	"ramet/internal/guest"
	"ramet/internal/hostfile"
)

// Pack reads a directory as tar.
func (v Files) Pack(name string) (data io.ReadCloser, err error) {
	err = at(name, func(name string) error {
		dir, err := v.folder.open(name, unix.O_RDONLY|unix.O_DIRECTORY)
		if err != nil {
			return err
		}
		packed, packer := io.Pipe()
		go func() {
			defer dir.Close()
			packer.CloseWithError(archive.PackSome(packer, hostfile.PathOf(dir), func(below string) (bool, bool) {
				_, err := v.folder.stat(path.Join(name, below)) // It refuses another mount.
				return err == nil, err == nil
			}))
		}()
		data = packed
		return nil
	})
	return data, err
}

// Unpack writes a tar's entries under a directory, which it makes. After an error, the earlier ones stay.
func (v Files) Unpack(dir string, data io.Reader) (guest.FileInfo, error) {
	info, err := v.MakeDir(dir, nil)
	for in := tar.NewReader(data); err == nil; {
		var header *tar.Header
		if header, err = in.Next(); err == nil {
			if err = (Files{v.folder, true}).unpackEntry(dir, header, in); err != nil {
				err = fmt.Errorf("entry %.200q: %w", header.Name, err)
			}
		}
	}
	if !errors.Is(err, io.EOF) {
		return info, archive.Explain(err)
	}
	root, err := v.folder.open("", unix.O_RDONLY)
	if err != nil {
		return info, explain(dir, err)
	}
	defer root.Close()
	return info, unix.Syncfs(int(root.Fd()))
}

func (v Files) unpackEntry(dir string, header *tar.Header, content io.Reader) (err error) {
	if !filepath.IsLocal(header.Name) || (header.Typeflag == tar.TypeLink && !filepath.IsLocal(header.Linkname)) {
		return fault.New(fault.Invalid, "it leads out of the directory")
	}
	f, name, mode := v.folder, path.Join(dir, header.Name), uint32(header.Mode&0o777)
	switch header.Typeflag {
	case tar.TypeXGlobalHeader: // git archive writes one.
		return nil
	case tar.TypeDir:
		_, err = v.MakeDir(name, &mode)
		return err
	case tar.TypeReg, tar.TypeGNUSparse:
		if _, err := v.Write(name, &mode, content); err != nil {
			return err
		}
		return at(name, func(name string) error {
			return f.in(name, func(dir int, base string) error {
				modified := unix.NsecToTimespec(header.ModTime.UnixNano())
				return unix.UtimesNanoAt(dir, base, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
			})
		})
	case tar.TypeSymlink, tar.TypeLink:
		if header.Typeflag == tar.TypeLink && path.Join("/", dir, header.Linkname) == path.Join("/", name) {
			return nil // tar writes this for a file that it was given twice.
		}
		return v.edit(name, func(name string) error {
			if err := f.makeDirsLocked(path.Dir("/" + name)[1:], 0o755); err != nil {
				return err
			} else if header.Typeflag == tar.TypeSymlink {
				_ = f.removeLocked(name, false) // What stays in its way fails it.
				return f.createLocked(name, unix.S_IFLNK, owner, owner, header.Linkname)
			}
			return at(path.Join(dir, header.Linkname), func(original string) error {
				a, err := f.stat(original)
				if err != nil || kindOf(a) == unix.S_IFDIR {
					return cmp.Or[error](err, unix.EISDIR)
				}
				_ = f.removeLocked(name, false)
				return f.linkLocked(original, a.FileID, name)
			})
		})
	}
	return fault.New(fault.Invalid, "only files, directories and links can be unpacked")
}
