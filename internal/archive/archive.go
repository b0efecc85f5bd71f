// Package archive packs a directory as tar, and unpacks an untrusted tar into one.
package archive

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"ramet/internal/fault"
)

// Pack writes what is under dir, with names relative to it. Links are stored as
// links. Sockets, pipes and devices are left out.
func Pack(w io.Writer, dir string) error {
	return PackSome(w, dir, func(string) (bool, bool) { return true, true })
}

// Filter says whether to pack a name, and whether to look below it.
type Filter func(name string) (itself, below bool)

// PackSome is Pack with a filter.
func PackSome(w io.Writer, dir string, wanted Filter) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	out := tar.NewWriter(w)
	if err := packDir(out, root, ".", wanted); err != nil {
		return err
	}
	return out.Close()
}

// packDir does not use fs.WalkDir, which refuses names that are not UTF-8.
func packDir(out *tar.Writer, root *os.Root, name string, wanted Filter) error {
	dir, err := root.Open(name)
	if err != nil {
		return err
	}
	names, err := dir.Readdirnames(-1)
	if err := errors.Join(err, dir.Close()); err != nil {
		return err
	}
	slices.Sort(names)
	for _, child := range names {
		if err := packEntry(out, root, path.Join(name, child), wanted); err != nil {
			return err
		}
	}
	return nil
}

func packEntry(out *tar.Writer, root *os.Root, name string, wanted Filter) error {
	itself, below := wanted(name)
	info, err := root.Lstat(name)
	if err != nil {
		return err
	} else if !itself {
		if below && info.IsDir() {
			return packDir(out, root, name, wanted)
		}
		return nil
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		return packDir(out, root, name, wanted)
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = root.Readlink(name); err != nil {
			return err
		}
		return out.WriteHeader(header)
	case 0:
		file, err := root.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.CopyN(out, file, header.Size); errors.Is(err, io.EOF) {
			return fault.New(fault.Conflict, "%s shrank while it was being read", name)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// Unpack writes a tar's entries under dir, which it creates. Nothing is written
// outside of it, whatever the names and links say. The files belong to the
// caller, and lose any set-id bits.
func Unpack(r io.Reader, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var directories []*tar.Header
	for in := tar.NewReader(r); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return Explain(err)
		}
		if header.Typeflag == tar.TypeXGlobalHeader { // git archive writes one.
			continue
		}
		if err := unpackEntry(root, header, in); err != nil {
			return fmt.Errorf("entry %q: %w", header.Name, Explain(err))
		}
		if header.Typeflag == tar.TypeDir && path.Clean(header.Name) != "." {
			directories = append(directories, header)
		}
	}
	// Last, and deepest first, since a directory may be read-only.
	for _, header := range slices.Backward(directories) {
		if err := setAttributes(root, header); err != nil {
			return err
		}
	}
	return nil
}

// Explain blames the data for an error of reading a tar.
func Explain(err error) error {
	switch {
	case errors.Is(err, tar.ErrHeader), errors.Is(err, tar.ErrFieldTooLong), errors.Is(err, io.ErrUnexpectedEOF):
		return fault.New(fault.Invalid, "the data is not a whole, uncompressed tar archive (%v)", err)
	case strings.HasSuffix(err.Error(), "path escapes from parent"): // os does not export this error.
		return errEscapes
	}
	return err
}

var errEscapes = fault.New(fault.Invalid, "it leads out of the directory")

func unpackEntry(root *os.Root, header *tar.Header, content io.Reader) error {
	name := path.Clean(header.Name)
	if !filepath.IsLocal(name) {
		return errEscapes
	}
	if header.Typeflag == tar.TypeDir {
		return root.MkdirAll(name, 0o755)
	}
	if !slices.Contains([]byte{tar.TypeReg, tar.TypeGNUSparse, tar.TypeSymlink, tar.TypeLink}, header.Typeflag) {
		return fault.New(fault.Invalid, "only files, directories and links can be unpacked")
	}
	if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	// Replaced, not opened: what is there may be a link.
	if err := root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	switch header.Typeflag {
	case tar.TypeSymlink:
		return root.Symlink(header.Linkname, name)
	case tar.TypeLink:
		return root.Link(header.Linkname, name)
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err := errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, root.Remove(name))
	}
	return setAttributes(root, header)
}

func setAttributes(root *os.Root, header *tar.Header) error {
	name := path.Clean(header.Name)
	return errors.Join(root.Chtimes(name, header.ModTime, header.ModTime), root.Chmod(name, fs.FileMode(header.Mode).Perm()))
}
