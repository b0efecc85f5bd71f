package cgroup

import (
	"fmt"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// Group is one cgroup, in each hierarchy that has a controller.
type Group struct {
	mounts Mounts
	path   string
}

// Dirs returns the group's directory in each hierarchy.
func (g Group) Dirs() []string { return under(g.mounts.limiting(), g.path) }

func under(roots []string, name string) []string {
	dirs := make([]string, len(roots))
	for i, root := range roots {
		dirs[i] = path.Join(root, name)
	}
	return dirs
}

func (g Group) child(name string) Group {
	return Group{mounts: g.mounts, path: path.Join(g.path, name)}
}

func makeDirs(dirs []string) error {
	for _, dir := range dirs {
		if err := unix.Mkdir(dir, 0o755); err != nil && err != unix.EEXIST {
			return &fs.PathError{Op: "make cgroup", Path: dir, Err: err}
		}
	}
	return nil
}

func (g Group) write(root, file string, value any) error {
	if root == "" {
		return nil
	}
	return writeFile(path.Join(root, g.path, file), fmt.Sprint(value))
}

// writeFile avoids os.File, which would register each of these files with the poller.
func writeFile(name, content string) error {
	failure := func(err error) error { return &fs.PathError{Op: "write " + content + " to", Path: name, Err: err} }
	fd, err := unix.Open(name, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return failure(err)
	}
	defer unix.Close(fd)
	for {
		_, err := unix.Write(fd, []byte(content))
		if err == nil {
			return nil
		}
		if err != unix.EINTR { // Any pending signal interrupts the change of a v1 memory limit.
			return failure(err)
		}
	}
}

// read returns nothing for a group that is gone, which then counts as unused.
func (g Group) read(root, file string) string {
	if root == "" {
		return ""
	}
	content, _ := os.ReadFile(path.Join(root, g.path, file))
	return string(content)
}
