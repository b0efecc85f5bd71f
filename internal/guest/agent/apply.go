package agent

import (
	"cmp"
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
	if err := commitEdits(edits, &undo); err != nil {
		for _, step := range slices.Backward(undo) {
			undoErr = errors.Join(undoErr, step())
		}
		if undoErr != nil {
			return fmt.Errorf("%w; what could not be put back is in %s: %w", err, dir, undoErr)
		}
		return fmt.Errorf("%w; nothing was changed", err)
	}
	return nil
}

func stageEdits(dir string, stream *wire.Stream) (edits []stagedEdit, err error) {
	var file *os.File
	// A write would clear the set-user-ID bit, so the mode comes last.
	finish := func() error {
		if file == nil {
			return nil
		}
		defer func() { file = nil }()
		return errors.Join(file.Close(), own(file.Name(), edits[len(edits)-1].New))
	}
	defer func() { _ = file.Close() }() // Only after an error is one still open.
	for {
		message, err := stream.Receive()
		if err != nil {
			return nil, err
		}
		if message.Tag == guest.TagStdout {
			if _, err := file.WriteAt(message.Payload[8:], int64(binary.LittleEndian.Uint64(message.Payload))); err != nil {
				return nil, err
			}
			continue
		}
		if err := finish(); err != nil || message.Tag == guest.TagEnd {
			return edits, err
		}
		edit := stagedEdit{staged: fmt.Sprint(dir, "/new-", len(edits)), aside: fmt.Sprint(dir, "/old-", len(edits))}
		if err := json.Unmarshal(message.Payload, &edit.Edit); err != nil {
			return nil, err
		}
		edits = append(edits, edit)
		if file, err = edit.stage(); err != nil {
			return nil, err
		}
	}
}

func isDir(inode *guest.Inode) bool { return inode != nil && inode.Mode&unix.S_IFMT == unix.S_IFDIR }

// stage returns a regular file still open.
func (e stagedEdit) stage() (file *os.File, err error) {
	if e.New == nil {
		return nil, nil
	}
	switch e.New.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		if file, err = os.Create(e.staged); err == nil {
			err = file.Truncate(e.New.Size)
		}
		return file, err
	case unix.S_IFLNK:
		return nil, errors.Join(os.Symlink(string(e.Target), e.staged), os.Lchown(e.staged, int(e.New.UID), int(e.New.GID)))
	case unix.S_IFDIR:
		err = os.Mkdir(e.staged, 0o700)
	default:
		err = unix.Mkfifo(e.staged, 0o600)
	}
	return nil, cmp.Or(err, own(e.staged, e.New))
}

func own(name string, inode *guest.Inode) error {
	err := cmp.Or(os.Lchown(name, int(inode.UID), int(inode.GID)), unix.Chmod(name, inode.Mode&0o7777))
	for line := range strings.Lines(inode.Xattrs) {
		var key, value string
		if _, scanErr := fmt.Sscanf(line, "%q=%q", &key, &value); err == nil {
			err = cmp.Or(scanErr, unix.Lsetxattr(name, key, []byte(value), 0))
		}
	}
	return err
}

func (e stagedEdit) stillHolds() bool {
	var found unix.Stat_t
	name := string(e.Path)
	if unix.Lstat(name, &found) != nil {
		return e.Was == nil
	}
	if e.Was == nil { // The way there may lead through a link that an earlier edit replaces.
		parent, _ := filepath.EvalSymlinks(path.Dir(name))
		return parent != path.Dir(name)
	}
	regular := found.Mode&unix.S_IFMT == unix.S_IFREG
	return found.Mode == e.Was.Mode && (!regular || (found.Size == e.Was.Size && (e.Was.ModifiedNS == 0 || found.Mtim.Nano() == e.Was.ModifiedNS)))
}

type undoLog []func() error

func (u *undoLog) move(from, to string) error {
	if err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE); err != nil {
		return &os.LinkError{Op: "move", Old: from, New: to, Err: err}
	}
	*u = append(*u, func() error { return unix.Rename(to, from) })
	return nil
}

// takeAway removes a directory, since overlayfs cannot move one of the image.
func (u *undoLog) takeAway(e stagedEdit) error {
	name := string(e.Path)
	if !isDir(e.Was) {
		return u.move(name, e.aside)
	} else if err := unix.Rmdir(name); err == unix.ENOTEMPTY {
		return errdefs.New(errdefs.Conflict, "%q has gained a file meanwhile", e.Path)
	} else if err != nil {
		return &os.PathError{Op: "remove", Path: name, Err: err}
	}
	*u = append(*u, func() error { return cmp.Or(os.Mkdir(name, 0o700), own(name, e.Was)) })
	return nil
}

// commitEdits moves the old aside, children first, and then the new into place.
func commitEdits(edits []stagedEdit, undo *undoLog) error {
	for _, e := range slices.Backward(edits) {
		if e.Was == nil || (isDir(e.Was) && isDir(e.New)) {
			continue
		}
		if err := undo.takeAway(e); err != nil {
			return err
		}
	}
	for _, e := range edits {
		var err error
		if name := string(e.Path); isDir(e.Was) && isDir(e.New) {
			*undo = append(*undo, func() error { return own(name, e.Was) })
			err = own(name, e.New)
		} else if e.New != nil {
			err = undo.move(e.staged, name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
