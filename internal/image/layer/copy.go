package layer

import (
	"archive/tar"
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

// Owner is the user and the group of a file.
type Owner struct{ UID, GID uint32 }

// Copy is the plan of a layer that adds files to a tree, as a Dockerfile's COPY does.
type Copy struct {
	// Into is the tree that the layer will lie on.
	Into *Tree
	// Owner and Permissions, if they are set, replace those of the files.
	Owner       *Owner
	Permissions *uint32

	files        []plannedFile
	plannedPaths map[string]bool
}

type plannedFile struct {
	path string
	Inode
	// source identifies hard links. It is nil for a file that the plan has made up.
	source  *node
	content func() io.Reader
}

// Add plans a copy of a file at a path, or of a directory's content in the directory at that path.
func (c *Copy) Add(from *Tree, source, destination string) error {
	n := from.find(source, followLastLink)
	if n == nil {
		return errdefs.New(errdefs.Invalid, "%.200q is a link that leads nowhere", source)
	}
	if n.isDir() {
		return c.addChildren(from, n, destination)
	}
	return c.addNode(from, n, destination)
}

func (c *Copy) addChildren(from *Tree, dir *node, destination string) error {
	destination, err := c.MakeDir(destination)
	if err != nil {
		return err
	}
	for _, name := range dir.names() {
		if err := c.addNode(from, dir.children[name], path.Join(destination, name)); err != nil {
			return err
		}
	}
	return nil
}

func (c *Copy) addNode(from *Tree, n *node, destination string) error {
	file := plannedFile{Inode: n.Inode, source: n, content: func() io.Reader { return from.open(n) }}
	if err := c.addFile(file, destination); err != nil {
		return err
	}
	if n.isDir() {
		return c.addChildren(from, n, destination)
	}
	return nil
}

// AddText plans a new file.
func (c *Copy) AddText(text, destination string) error {
	sum := sha256.Sum256([]byte(text))
	inode := Inode{Mode: unix.S_IFREG | 0o644, Size: int64(len(text)), Sum: sum[:], ModifiedNS: time.Now().UnixNano()}
	return c.addFile(plannedFile{Inode: inode, content: func() io.Reader { return strings.NewReader(text) }}, destination)
}

func (c *Copy) addFile(file plannedFile, destination string) error {
	if len(c.files) >= MaxEntries {
		return errTooManyFiles
	}
	parent, err := c.MakeDir(path.Dir(destination))
	if err != nil {
		return err
	}
	file.path = path.Join(parent, path.Base(destination))
	existing := c.Into.find(file.path, keepLastLink)
	if file.is(unix.S_IFDIR) && !existing.isDir() && c.Into.IsDir(file.path) {
		return nil // A link to a directory stays, as /lib must.
	}
	if existing.isDir() && !file.is(unix.S_IFDIR) {
		return errdefs.New(errdefs.Invalid, "%.200q is a directory, which a file cannot replace", file.path)
	}
	if c.Permissions != nil && !file.is(unix.S_IFLNK) {
		file.Mode = file.fileType() | *c.Permissions
	}
	c.record(file)
	return nil
}

func (c *Copy) record(file plannedFile) {
	if c.Owner != nil {
		file.UID = c.Owner.UID
		file.GID = c.Owner.GID
	}
	if c.plannedPaths == nil {
		c.plannedPaths = make(map[string]bool)
	}
	c.files = append(c.files, file)
	c.plannedPaths[file.path] = true
}

// MakeDir plans the directories of a path that the tree lacks, and returns the path without links.
func (c *Copy) MakeDir(name string) (string, error) {
	if c.plannedPaths[name] {
		return name, nil
	}
	resolved, n, err := c.Into.walk(name, followLastLink)
	if err != nil || (n != nil && !n.isDir()) {
		return "", errdefs.New(errdefs.Invalid, "%.200q is a file, or lies below one", name)
	}
	if n != nil || c.plannedPaths[resolved] {
		return resolved, nil
	}
	if _, err := c.MakeDir(path.Dir(resolved)); err != nil {
		return "", err
	}
	c.record(plannedFile{path: resolved, Inode: Inode{Mode: unix.S_IFDIR | 0o755, ModifiedNS: time.Now().UnixNano()}})
	return resolved, nil
}

// IsEmpty reports whether the layer would change nothing.
func (c *Copy) IsEmpty() bool { return len(c.files) == 0 }

// Key returns a hash of the plan. It is the same for two plans that differ only in their files' times.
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

// WriteTar writes the layer.
func (c *Copy) WriteTar(w io.Writer) error {
	out := tar.NewWriter(w)
	firstNames := make(map[*node]string)
	for _, f := range c.files {
		header := f.tarHeader()
		if f.source != nil && !f.source.isDir() {
			first, isWritten := firstNames[f.source]
			if !isWritten {
				firstNames[f.source] = header.Name
			} else if first != header.Name {
				header.Typeflag = tar.TypeLink
				header.Linkname = first
				header.Size = 0
			}
		}
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		if header.Size == 0 {
			continue
		}
		if _, err := io.Copy(out, f.content()); err != nil {
			return err
		}
	}
	return out.Close()
}

var tarTypes = map[uint32]byte{
	unix.S_IFREG: tar.TypeReg,
	unix.S_IFDIR: tar.TypeDir,
	unix.S_IFLNK: tar.TypeSymlink,
	unix.S_IFIFO: tar.TypeFifo,
	unix.S_IFCHR: tar.TypeChar,
	unix.S_IFBLK: tar.TypeBlock,
}

func (f *plannedFile) tarHeader() *tar.Header {
	return &tar.Header{
		Format:   tar.FormatGNU,
		Name:     strings.TrimPrefix(f.path, "/"),
		Typeflag: tarTypes[f.fileType()],
		Mode:     int64(f.Mode & 0o7777),
		Uid:      int(f.UID),
		Gid:      int(f.GID),
		Size:     f.Size,
		Linkname: f.Target,
		ModTime:  time.Unix(0, f.ModifiedNS),
		Devmajor: int64(unix.Major(uint64(f.Device))),
		Devminor: int64(unix.Minor(uint64(f.Device))),
	}
}
