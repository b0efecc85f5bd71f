package agent

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/safetar"
)

// fileCall is one file request, with its path made absolute.
type fileCall struct {
	*guest.FileRequest
	account  *account
	accounts *accountFiles
	stream   *wire.Stream
}

var fileOperations = map[wire.Tag]func(*fileCall) error{
	guest.MethodRead:    (*fileCall).read,
	guest.MethodWrite:   (*fileCall).write,
	guest.MethodStat:    asUser((*fileCall).stat),
	guest.MethodList:    asUser((*fileCall).list),
	guest.MethodMakeDir: asUser((*fileCall).makeDir),
	guest.MethodMove:    asUser((*fileCall).move),
	guest.MethodRemove:  asUser((*fileCall).remove),
	guest.MethodWatch:   (*fileCall).watch,
	guest.MethodPack:    asUser((*fileCall).pack),
	guest.MethodUnpack:  asUser((*fileCall).unpack),
}

// asUser holds a thread for the whole call. Those that may last act as the user
// only while they open things.
func asUser(operation func(*fileCall) error) func(*fileCall) error {
	return func(c *fileCall) error { return c.do(func() error { return operation(c) }) }
}

func (c *fileCall) do(f func() error) error {
	if c.Privileged {
		return f()
	}
	return c.account.do(f)
}

// makeDirs makes those that are missing, for the user.
func (c *fileCall) makeDirs(name string) error {
	if _, missing := os.Lstat(name); !c.Privileged || missing == nil {
		return os.MkdirAll(name, 0o755)
	} else if err := c.makeDirs(path.Dir(name)); err != nil {
		return err
	} else if err := os.Mkdir(name, 0o755); err != nil {
		return os.MkdirAll(name, 0o755) // Another request may have made it.
	}
	return os.Lchown(name, int(c.account.uid), int(c.account.gid))
}

func (a *agent) runFileOperation(operation func(*fileCall) error, request *guest.FileRequest, stream *wire.Stream) error {
	who, err := a.accounts.lookup(request.User)
	if err != nil {
		return err
	}
	request.Path = who.resolve(request.Path)
	return operation(&fileCall{FileRequest: request, account: who, accounts: a.accounts.load(), stream: stream})
}

func (c *fileCall) describe(name string, info fs.FileInfo) guest.FileInfo {
	stat := info.Sys().(*syscall.Stat_t)
	described := guest.FileInfo{
		Path: name, Type: guest.OtherFile, Size: info.Size(), Mode: stat.Mode & 0o7777,
		Owner: nameOf(c.accounts.users, stat.Uid), Group: nameOf(c.accounts.groups, stat.Gid),
	}
	if modified := info.ModTime().UTC(); modified.Year() >= 0 && modified.Year() <= 9999 { // All that RFC 3339 can say.
		described.ModifiedAt = modified
	}
	switch info.Mode().Type() {
	case 0:
		described.Type = guest.Regular
	case fs.ModeDir:
		described.Type = guest.Directory
	case fs.ModeSymlink:
		described.Type = guest.Symlink
		described.Target, _ = os.Readlink(name) // It may have just gone.
	}
	if c.Detailed {
		described.Details = detailsOf(name, described.Type)
	}
	return described
}

func (c *fileCall) stat() error {
	info, err := os.Lstat(c.Path)
	if err != nil {
		return err
	}
	described := c.describe(c.Path, info)
	described.ChangedAt = time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix()).UTC()
	return c.stream.SendJSON(guest.TagValue, described)
}

func (c *fileCall) read() error {
	var file *os.File
	err := c.do(func() (err error) {
		file, err = os.OpenFile(c.Path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0) // A named pipe would block.
		return err
	})
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return notRegular(c.Path, info)
	}
	if c.Offset > 0 {
		if _, err := file.Seek(c.Offset, io.SeekStart); err != nil {
			return err
		}
	}
	if err := c.stream.SendJSON(guest.TagValue, c.describe(c.Path, info)); err != nil {
		return err
	}
	return guest.SendData(c.stream, file)
}

func notRegular(name string, info fs.FileInfo) error {
	if info.IsDir() {
		return errdefs.Field("path", "%s is a directory", name)
	}
	return errdefs.Field("path", "%s is not a regular file", name)
}

func (c *fileCall) requireDirectory() error {
	info, err := os.Stat(c.Path)
	if err == nil && !info.IsDir() {
		return errdefs.Field("path", "%s is not a directory", c.Path)
	}
	return err
}

func (c *fileCall) list() error {
	if err := c.requireDirectory(); err != nil {
		return err
	}
	var batch []guest.FileInfo
	size := 0
	// The slash makes the walk follow c.Path, should that be a link.
	err := filepath.WalkDir(c.Path+"/", func(name string, entry fs.DirEntry, err error) error {
		if name == c.Path+"/" {
			return err
		}
		if err != nil {
			return nil // A directory that cannot be read is listed without its content.
		}
		if info, err := entry.Info(); err == nil {
			described := c.describe(name, info)
			batch = append(batch, described)
			size += len(name) + len(described.Target) + len(described.Resolved) + 100
			if described.Metadata != nil {
				size += guest.MaxMetadataBytes
			}
		}
		if size > wire.MaxMessage/10 { // Escaping can make it six times as long.
			if err := c.stream.SendJSON(guest.TagValue, batch); err != nil {
				return err
			}
			batch, size = nil, 0
		}
		if entry.IsDir() && !c.Recursive && strings.Count(strings.TrimPrefix(name, strings.TrimSuffix(c.Path, "/")), "/") >= c.Depth {
			return fs.SkipDir
		}
		return nil
	})
	if err != nil {
		return err
	}
	return c.stream.SendJSON(guest.TagValue, batch)
}

func (c *fileCall) makeDir() error {
	_, missing := os.Stat(c.Path)
	if err := c.makeDirs(c.Path); err != nil {
		return err
	}
	if missing != nil && c.Mode != nil {
		if err := unix.Chmod(c.Path, *c.Mode); err != nil {
			return err
		}
	}
	return c.stat()
}

func (c *fileCall) move() error {
	destination := c.account.resolve(c.Destination)
	if _, err := os.Lstat(c.Path); err != nil {
		return err
	}
	if err := c.makeDirs(path.Dir(destination)); err != nil {
		return err
	}
	if err := os.Rename(c.Path, destination); errors.Is(err, unix.EXDEV) {
		return errdefs.Field("destination", "%s is on another file system than %s; run mv instead", destination, c.Path)
	} else if err != nil {
		return err
	}
	c.Path = destination
	return c.stat()
}

func (c *fileCall) remove() error {
	if c.Path == "/" {
		return errdefs.Field("path", "the root directory cannot be removed")
	}
	if err := os.Remove(c.Path); !c.Recursive || !errors.Is(err, unix.ENOTEMPTY) {
		return err
	}
	return os.RemoveAll(c.Path)
}

func (c *fileCall) pack() error {
	if err := c.requireDirectory(); err != nil {
		return err
	}
	if err := c.stat(); err != nil {
		return err
	}
	data := guest.DataWriter{Stream: c.stream}
	buffered := bufio.NewWriterSize(data, wire.Chunk)
	if err := safetar.Pack(buffered, c.Path); err != nil {
		_ = buffered.Flush() // The last bytes give the cause.
		return err
	}
	if err := buffered.Flush(); err != nil {
		return err
	}
	return data.Close()
}

func (c *fileCall) unpack() error {
	data := &guest.DataReader{Stream: c.stream}
	if err := safetar.Unpack(data, c.Path); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, data); err != nil { // tar pads its end.
		return err
	}
	return c.stat()
}
