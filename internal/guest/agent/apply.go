package agent

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
	"ramet/internal/sys/errdefs"
)

// stagedEdit is an Edit whose new file is ready under another name.
type stagedEdit struct {
	guest.Edit
	// staged is where the new file waits, and aside is where the old one goes.
	staged, aside string
}

// apply makes all of some edits, or none. They come with parents before their children.
func (a *agent) apply(_ *struct{}, stream *wire.Stream) error {
	dir, err := os.MkdirTemp("/", ".ramet-edits-")
	if err != nil {
		return err
	}
	var undoErr error
	defer func() {
		if undoErr == nil {
			_ = os.RemoveAll(dir) // The edits stand all the same.
		}
	}()
	edits, err := stageEdits(dir, stream)
	if err != nil {
		return err
	}
	for _, edit := range edits {
		if !edit.stillHolds() {
			return errdefs.New(errdefs.Conflict, "%q has changed meanwhile, or lies on a mount; nothing was changed", edit.Path)
		}
	}
	var undo undoLog
	err = commitEdits(edits, &undo)
	if err == nil {
		return nil
	}
	undoErr = undo.rollBack()
	if undoErr != nil {
		return fmt.Errorf("%w; what could not be put back is in %s: %w", err, dir, undoErr)
	}
	return fmt.Errorf("%w; nothing was changed", err)
}

// stageEdits receives all the edits, and makes their new files in dir.
func stageEdits(dir string, stream *wire.Stream) ([]stagedEdit, error) {
	s := &staging{dir: dir}
	defer func() { _ = s.file.Close() }() // A file is still open only after an error.
	for {
		message, err := stream.Receive()
		if err != nil {
			return nil, err
		}
		switch message.Tag {
		case guest.TagEnd:
			return s.edits, s.finishFile()
		case guest.TagStdout:
			err = s.write(message.Payload)
		default:
			err = s.add(message.Payload)
		}
		if err != nil {
			return nil, err
		}
	}
}

type staging struct {
	dir   string
	edits []stagedEdit
	// file is the last edit's, if that makes a regular file.
	file *os.File
}

func (s *staging) add(encoded []byte) (err error) {
	if err := s.finishFile(); err != nil {
		return err
	}
	edit := stagedEdit{
		staged: fmt.Sprint(s.dir, "/new-", len(s.edits)),
		aside:  fmt.Sprint(s.dir, "/old-", len(s.edits)),
	}
	if err := json.Unmarshal(encoded, &edit.Edit); err != nil {
		return err
	}
	s.edits = append(s.edits, edit)
	s.file, err = edit.stage()
	return err
}

func (s *staging) write(payload []byte) error {
	offset := int64(binary.LittleEndian.Uint64(payload))
	_, err := s.file.WriteAt(payload[8:], offset)
	return err
}

// finishFile sets the mode only now, since a write would clear the set-user-ID bit.
func (s *staging) finishFile() error {
	file := s.file
	if file == nil {
		return nil
	}
	s.file = nil
	if err := file.Close(); err != nil {
		return err
	}
	return setAttributes(file.Name(), s.edits[len(s.edits)-1].New)
}

func isDir(inode *guest.Inode) bool { return inode != nil && inode.Mode&unix.S_IFMT == unix.S_IFDIR }

// stage makes the new file. It returns a regular file still open, even with an error.
func (e stagedEdit) stage() (*os.File, error) {
	if e.New == nil {
		return nil, nil
	}
	var err error
	switch e.New.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		file, err := os.Create(e.staged)
		if err != nil {
			return nil, err
		}
		return file, file.Truncate(e.New.Size)
	case unix.S_IFLNK:
		if err := os.Symlink(string(e.Target), e.staged); err != nil {
			return nil, err
		}
		return nil, os.Lchown(e.staged, int(e.New.UID), int(e.New.GID))
	case unix.S_IFDIR:
		err = os.Mkdir(e.staged, 0o700)
	default:
		err = unix.Mkfifo(e.staged, 0o600)
	}
	if err != nil {
		return nil, err
	}
	return nil, setAttributes(e.staged, e.New)
}

// setAttributes sets the owner first, since that clears the set-user-ID bit and the file's capabilities.
func setAttributes(name string, inode *guest.Inode) error {
	if err := os.Lchown(name, int(inode.UID), int(inode.GID)); err != nil {
		return err
	}
	if err := unix.Chmod(name, inode.Mode&0o7777); err != nil {
		return err
	}
	for line := range strings.Lines(inode.Xattrs) {
		var key, value string
		if _, err := fmt.Sscanf(line, "%q=%q", &key, &value); err != nil {
			return err
		}
		if err := unix.Lsetxattr(name, key, []byte(value), 0); err != nil {
			return err
		}
	}
	return nil
}

// stillHolds reports whether the disk has what the edit expects.
func (e stagedEdit) stillHolds() bool {
	var found unix.Stat_t
	name := string(e.Path)
	if unix.Lstat(name, &found) != nil {
		return e.Was == nil
	}
	if e.Was == nil {
		// The way there may lead through a link that an earlier edit replaces.
		parent, _ := filepath.EvalSymlinks(path.Dir(name))
		return parent != path.Dir(name)
	}
	if found.Mode != e.Was.Mode {
		return false
	}
	if found.Mode&unix.S_IFMT != unix.S_IFREG {
		return true
	}
	return found.Size == e.Was.Size && (e.Was.ModifiedNS == 0 || found.Mtim.Nano() == e.Was.ModifiedNS)
}

// keepsDirectory reports whether the edit only changes a directory's attributes.
func (e stagedEdit) keepsDirectory() bool { return isDir(e.Was) && isDir(e.New) }

// undoLog makes changes, and remembers how to take each back.
type undoLog []func() error

func (u *undoLog) rollBack() (err error) {
	for _, step := range slices.Backward(*u) {
		err = errors.Join(err, step())
	}
	return err
}

func (u *undoLog) move(from, to string) error {
	if err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE); err != nil {
		return &os.LinkError{Op: "move", Old: from, New: to, Err: err}
	}
	*u = append(*u, func() error { return unix.Rename(to, from) })
	return nil
}

// takeAway moves the old file aside. It removes a directory instead, since overlayfs cannot move one of the image.
func (u *undoLog) takeAway(e stagedEdit) error {
	name := string(e.Path)
	if !isDir(e.Was) {
		return u.move(name, e.aside)
	}
	err := unix.Rmdir(name)
	if err == unix.ENOTEMPTY {
		return errdefs.New(errdefs.Conflict, "%q has gained a file meanwhile", e.Path)
	}
	if err != nil {
		return &os.PathError{Op: "remove", Path: name, Err: err}
	}
	*u = append(*u, func() error {
		if err := os.Mkdir(name, 0o700); err != nil {
			return err
		}
		return setAttributes(name, e.Was)
	})
	return nil
}

func (u *undoLog) putInPlace(e stagedEdit) error {
	name := string(e.Path)
	if !e.keepsDirectory() {
		return u.move(e.staged, name)
	}
	*u = append(*u, func() error { return setAttributes(name, e.Was) })
	return setAttributes(name, e.New)
}

// commitEdits moves the old aside, children first, and then the new into place.
func commitEdits(edits []stagedEdit, undo *undoLog) error {
	for _, e := range slices.Backward(edits) {
		if e.Was == nil || e.keepsDirectory() {
			continue
		}
		if err := undo.takeAway(e); err != nil {
			return err
		}
	}
	for _, e := range edits {
		if e.New == nil {
			continue
		}
		if err := undo.putInPlace(e); err != nil {
			return err
		}
	}
	return nil
}
