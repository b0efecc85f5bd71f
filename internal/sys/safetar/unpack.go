package safetar

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"ramet/internal/sys/errdefs"
)

// maxFileSize bounds the time that a sparse entry can take, since its holes need neither data nor space.
const maxFileSize = 1 << 40

var errNoPipes = errors.New("this file system has no named pipes")

// Unpack writes a tar's entries under dir, which it creates. Nothing is written outside of it, whatever
// the names and links say. The files belong to the caller, and lose any set-id bits.
// Each file is replaced whole or not at all, and after an error the earlier ones stay.
func Unpack(r io.Reader, dir string) error {
	_, statErr := os.Stat(dir)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	u := unpacker{
		root:        root,
		buffer:      make([]byte, len(zeros)),
		directories: &directories{root: root, topIsNew: statErr != nil, pending: map[string]attributes{}},
	}
	defer u.leaveParent()
	err = u.unpackAll(tar.NewReader(r))
	finishErr := u.directories.finish() // Also after an error, which must not leave them open.
	if err != nil {
		return err
	}
	return finishErr
}

type unpacker struct {
	root        *os.Root
	directories *directories
	buffer      []byte
	// parent stays open for the next entry, which saves a walk of its path for each call.
	parent     *os.Root
	parentName string
}

func (u *unpacker) unpackAll(in *tar.Reader) error {
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return Explain(err)
		}
		if header.Typeflag == tar.TypeXGlobalHeader { // git archive writes one too.
			if comment := header.PAXRecords["comment"]; strings.HasPrefix(comment, failureComment) {
				return errdefs.New(errdefs.Invalid, "%.1000s", comment)
			}
			continue
		}
		if err := u.unpack(header, in); err != nil {
			return fmt.Errorf("entry %.1000q: %w", header.Name, Explain(err))
		}
	}
}

func (u *unpacker) unpack(header *tar.Header, content io.Reader) error {
	name := path.Clean(header.Name)
	if !filepath.IsLocal(name) {
		return errEscapes
	}
	switch header.Typeflag {
	case tar.TypeDir:
		u.leaveParent() // Its path may be about to change.
		return u.directories.open(name, header)
	case tar.TypeReg, tar.TypeGNUSparse:
		return u.replace(name, func(staged string) error { return u.writeFile(staged, header, content) })
	case tar.TypeLink:
		return u.replace(name, func(staged string) error { return u.link(staged, header) })
	case tar.TypeSymlink:
		return u.replace(name, func(staged string) error { return makeSymlink(u.parent, staged, header) })
	case tar.TypeFifo:
		err := u.replace(name, func(staged string) error { return makePipe(u.parent, staged, header) })
		if errors.Is(err, errNoPipes) {
			return nil // A pipe holds no data, so it is no reason to lose the rest.
		}
		return err
	}
	return errdefs.New(errdefs.Invalid, "only files, directories, links and named pipes can be unpacked")
}

// replace has create make a file in u.parent, and then renames that file to name.
// It never opens what has the name now, since that may be a link.
func (u *unpacker) replace(name string, create func(staged string) error) error {
	if err := u.enterParent(path.Dir(name)); err != nil {
		return err
	}
	old, _ := u.parent.Lstat(path.Base(name)) // It is nil if nothing has the name.
	staged := StagingPrefix + rand.Text()
	if old != nil {
		staged = ReplacingPrefix + rand.Text()
	}
	err := create(staged)
	if err == nil {
		err = u.moveIntoPlace(staged, name, old)
	}
	if err != nil || old != nil {
		_ = u.parent.Remove(staged) // A rename leaves it if both names are of one file.
	}
	return withoutStagedName(err)
}

func (u *unpacker) moveIntoPlace(staged, name string, old fs.FileInfo) error {
	if old != nil && old.IsDir() {
		if err := u.directories.remove(name); err != nil {
			return err
		}
	}
	return u.parent.Rename(staged, path.Base(name))
}

// withoutStagedName keeps a name that means nothing to the caller out of an error.
func withoutStagedName(err error) error {
	if failed, is := errors.AsType[*fs.PathError](err); is && strings.Contains(failed.Path, StagingPrefix) {
		return failed.Err
	}
	if failed, is := errors.AsType[*os.LinkError](err); is {
		return failed.Err
	}
	return err
}

func (u *unpacker) enterParent(name string) error {
	if u.parent != nil && u.parentName == name {
		return nil
	}
	u.leaveParent()
	parent, err := u.root.OpenRoot(name)
	if errors.Is(err, fs.ErrNotExist) {
		if err := u.root.MkdirAll(name, 0o755); err != nil {
			return err
		}
		parent, err = u.root.OpenRoot(name)
	}
	u.parent = parent
	u.parentName = name
	return err
}

func (u *unpacker) leaveParent() {
	if u.parent != nil {
		_ = u.parent.Close() // It is only a directory.
		u.parent = nil
	}
}

func (u *unpacker) writeFile(name string, header *tar.Header, content io.Reader) error {
	if header.Size > maxFileSize {
		return errdefs.New(errdefs.TooLarge, "it has %d bytes, and the limit for a file is 1 TiB", header.Size)
	}
	file, err := u.parent.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = u.copyWithHoles(file, content, header.Size)
	if err == nil {
		err = file.Chmod(fs.FileMode(header.Mode).Perm())
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return u.parent.Chtimes(name, header.ModTime, header.ModTime)
}

var zeros [64 << 10]byte

// copyWithHoles skips each whole buffer of zeros, so that a sparse file stays so, whatever has packed it.
func (u *unpacker) copyWithHoles(file *os.File, content io.Reader, size int64) error {
	var end int64
	for offset := int64(0); offset < size; offset += int64(len(u.buffer)) {
		part := u.buffer[:min(int64(len(u.buffer)), size-offset)]
		if _, err := io.ReadFull(content, part); err != nil {
			return err
		}
		if bytes.Equal(part, zeros[:]) {
			continue
		}
		if _, err := file.WriteAt(part, offset); err != nil {
			return err
		}
		end = offset + int64(len(part))
	}
	if end < size {
		return file.Truncate(size)
	}
	return nil
}

// link makes a copy where the file system has no hard links, or the two names are on different ones.
func (u *unpacker) link(name string, header *tar.Header) error {
	linkErr := u.root.Link(header.Linkname, path.Join(u.parentName, name))
	if linkErr == nil {
		return nil
	}
	info, err := u.root.Lstat(header.Linkname)
	if err != nil || !info.Mode().IsRegular() {
		return linkErr
	}
	original, err := u.root.Open(header.Linkname)
	if err != nil {
		return linkErr
	}
	defer original.Close()
	return u.writeFile(name, &tar.Header{Size: info.Size(), Mode: tarMode(info.Mode()), ModTime: info.ModTime()}, original)
}
