package layer

import (
	"archive/tar"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/errdefs"
)

// Copy is the plan of a layer that adds files to a tree, as a Dockerfile's COPY does.
type Copy struct {
	// Into is the tree that the layer will lie on.
	Into *Tree
	// Owner and Permissions, if set, replace the files' own.
	Owner       *[2]uint32
	Permissions *uint32

	files   []copied
	planned map[string]bool
}

type copied struct {
	path string
	Inode
	// source tells hard links, and is nil for what is made here.
	source  *node
	content func() io.Reader
}

// Glob returns the paths that match a pattern, in order.
func (t *Tree) Glob(pattern string) ([]string, error) {
	matches := []string{"/"}
	for part := range strings.SplitSeq(strings.Trim(path.Join("/", pattern), "/"), "/") {
		var next []string
		for _, parent := range matches {
			if len(next) > MaxEntries || t.steps > maxSteps { // Links can make a small tree endless.
				return nil, errdefs.New(errdefs.TooLarge, "%.200q matches too many files", pattern)
			}
			if t.find(path.Join(parent, part), false) != nil {
				next = append(next, path.Join(parent, part))
			} else if dir := t.find(parent, true); dir.isDir() {
				for _, name := range dir.names() {
					if matched, _ := path.Match(part, name); matched {
						next = append(next, path.Join(parent, name))
					}
				}
			}
		}
		matches = next
	}
	return matches, nil
}

// Add plans a file to be at a path, or a directory's content to be in it.
func (c *Copy) Add(from *Tree, source, destination string) error {
	n := from.find(source, true)
	if n == nil {
		return errdefs.New(errdefs.Invalid, "%.200q is a link that leads nowhere", source)
	} else if !n.isDir() {
		return c.place(from, n, destination)
	}
	return c.placeChildren(from, n, destination)
}

func (c *Copy) placeChildren(from *Tree, dir *node, destination string) error {
	destination, err := c.MakeDir(destination)
	for _, name := range dir.names() {
		if err == nil {
			err = c.place(from, dir.children[name], path.Join(destination, name))
		}
	}
	return err
}

func (c *Copy) place(from *Tree, n *node, destination string) error {
	file := copied{Inode: n.Inode, source: n, content: func() io.Reader { return from.open(n) }}
	if err := c.plan(file, destination); err != nil || !n.isDir() {
		return err
	}
	return c.placeChildren(from, n, destination)
}

// AddText plans a new file.
func (c *Copy) AddText(text, destination string) error {
	sum := sha256.Sum256([]byte(text))
	inode := Inode{Mode: unix.S_IFREG | 0o644, Size: int64(len(text)), Sum: sum[:], ModifiedNS: time.Now().UnixNano()}
	return c.plan(copied{Inode: inode, content: func() io.Reader { return strings.NewReader(text) }}, destination)
}

func (c *Copy) plan(file copied, destination string) error {
	if len(c.files) >= MaxEntries {
		return errTooManyFiles
	}
	parent, err := c.MakeDir(path.Dir(destination))
	if file.path = path.Join(parent, path.Base(destination)); err != nil {
		return err
	}
	if there := c.Into.find(file.path, false); file.is(unix.S_IFDIR) && !there.isDir() && c.Into.IsDir(file.path) {
		return nil // A link to a directory stays, as /lib must.
	} else if there.isDir() && !file.is(unix.S_IFDIR) {
		return errdefs.New(errdefs.Invalid, "%.200q is a directory, which a file cannot replace", file.path)
	}
	if c.Permissions != nil && !file.is(unix.S_IFLNK) {
		file.Mode = file.Mode&unix.S_IFMT | *c.Permissions
	}
	c.append(file)
	return nil
}

func (c *Copy) append(file copied) {
	if c.Owner != nil {
		file.UID, file.GID = c.Owner[0], c.Owner[1]
	}
	if c.planned == nil {
		c.planned = make(map[string]bool)
	}
	c.files, c.planned[file.path] = append(c.files, file), true
}

// MakeDir plans the directories that a path lacks, and returns it without links.
func (c *Copy) MakeDir(name string) (string, error) {
	if c.planned[name] {
		return name, nil
	}
	resolved, n, err := c.Into.walk(name, true, false)
	if err != nil || (n != nil && !n.isDir()) {
		return "", errdefs.New(errdefs.Invalid, "%.200q is a file, or lies below one", name)
	}
	if n == nil && !c.planned[resolved] {
		_, err = c.MakeDir(path.Dir(resolved))
		c.append(copied{path: resolved, Inode: Inode{Mode: unix.S_IFDIR | 0o755, ModifiedNS: time.Now().UnixNano()}})
	}
	return resolved, err
}

// IsEmpty reports whether the layer would change nothing.
func (c *Copy) IsEmpty() bool { return len(c.files) == 0 }

// Key is the same for two plans that differ only in their files' times.
func (c *Copy) Key() (string, error) {
	key := sha256.New()
	for _, f := range c.files {
		if f.is(unix.S_IFREG) && f.Sum == nil {
			if _, err := io.Copy(key, f.content()); err != nil {
				return "", err
			}
		}
		_, _ = fmt.Fprintf(key, "%q %o %d %d %d %q %d %x\n", f.path, f.Mode, f.UID, f.GID, f.Device, f.Target, f.Size, f.Sum)
	}
	return hex.EncodeToString(key.Sum(nil)), nil
}

var tarTypes = map[uint32]byte{
	unix.S_IFREG: tar.TypeReg, unix.S_IFDIR: tar.TypeDir, unix.S_IFLNK: tar.TypeSymlink, unix.S_IFIFO: tar.TypeFifo, unix.S_IFCHR: tar.TypeChar, unix.S_IFBLK: tar.TypeBlock,
}

// WriteTar writes the layer.
func (c *Copy) WriteTar(w io.Writer) error {
	out, firstNames := tar.NewWriter(w), make(map[*node]string)
	for _, f := range c.files {
		header := &tar.Header{
			Name: f.path[1:], Typeflag: tarTypes[f.Mode&unix.S_IFMT], Mode: int64(f.Mode & 0o7777), Uid: int(f.UID), Gid: int(f.GID), Size: f.Size, Linkname: f.Target,
			ModTime: time.Unix(0, f.ModifiedNS), Devmajor: int64(unix.Major(uint64(f.Device))), Devminor: int64(unix.Minor(uint64(f.Device))), Format: tar.FormatGNU,
		}
		if first := firstNames[f.source]; first != "" && first != header.Name && f.source != nil && !f.source.isDir() {
			header.Typeflag, header.Linkname, header.Size = tar.TypeLink, first, 0
		}
		firstNames[f.source] = cmp.Or(firstNames[f.source], header.Name)
		err := out.WriteHeader(header)
		if err == nil && header.Size > 0 {
			_, err = io.Copy(out, f.content())
		}
		if err != nil {
			return err
		}
	}
	return out.Close()
}
