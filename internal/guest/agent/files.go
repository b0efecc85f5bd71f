package agent

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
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
	imageFailures *imageFailures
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

// makeDirs makes a directory and its missing parents. They belong to the user, even in a privileged call.
func (c *fileCall) makeDirs(name string) error {
	if !c.Privileged {
		return os.MkdirAll(name, 0o755)
	}
	if _, err := os.Lstat(name); err == nil {
		return os.MkdirAll(name, 0o755) // This fails unless it is a directory.
	}
	if err := c.makeDirs(path.Dir(name)); err != nil {
		return err
	}
	if err := os.Mkdir(name, 0o755); err != nil {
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
	return operation(&fileCall{imageFailures: &a.imageFailures, FileRequest: request, account: who, accounts: a.accounts.load(), stream: stream})
}

func (c *fileCall) describe(name string, info fs.FileInfo) guest.FileInfo {
	stat := info.Sys().(*syscall.Stat_t)
	described := guest.FileInfo{
		Path:  name,
		Type:  guest.OtherFile,
		Size:  info.Size(),
		Mode:  stat.Mode & 0o7777,
		Owner: nameOf(c.accounts.users, stat.Uid),
		Group: nameOf(c.accounts.groups, stat.Gid),
	}
	// RFC 3339 cannot say other years.
	if modified := info.ModTime().UTC(); modified.Year() >= 0 && modified.Year() <= 9999 {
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
	if err := c.imageFailures.probe(file, c.Offset, info.Size()); err != nil {
		return err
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
	err := os.Rename(c.Path, destination)
	if errors.Is(err, unix.EXDEV) {
		return errdefs.Field("destination", "%s is on another file system than %s; run mv instead", destination, c.Path)
	}
	if err != nil {
		return err
	}
	c.Path = destination
	return c.stat()
}

func (c *fileCall) remove() error {
	if c.Path == "/" {
		return errdefs.Field("path", "the root directory cannot be removed")
	}
	err := os.Remove(c.Path)
	if c.Recursive && errors.Is(err, unix.ENOTEMPTY) {
		return os.RemoveAll(c.Path)
	}
	return err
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
