package fsdiff

import (
	"cmp"
	"errors"
	"io/fs"
	"strings"

	"github.com/erofs/go-erofs"
	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/image/layer"
)

// Open returns the tree of an EROFS image that this server made.
func Open(image *Source) (*Tree, error) {
	files, err := erofs.Open(image)
	if err != nil {
		return nil, err
	}
	t := &Tree{image: files, imageFile: image}
	t.root, err = t.nodeInImage("/")
	return t, err
}

// Image returns the tree without its changes.
func (t *Tree) Image() (*Tree, error) { return Open(t.imageFile) }

// Related reports whether two trees have one image.
func Related(a, b *Tree) bool { return a.imageFile.id == b.imageFile.id }

func inFS(name string) string { return cmp.Or(strings.TrimPrefix(name, "/"), ".") }

// nodeInImage returns the image's node at a name, or nil. The name's parent must be a directory in the image.
func (t *Tree) nodeInImage(name string) (*Node, error) {
	info, err := fs.Lstat(t.image, inFS(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	stat := info.Sys().(*erofs.Stat)
	node := &Node{
		Inode:     guest.Inode{Mode: layer.UnixMode(stat.Mode), UID: stat.UID, GID: stat.GID, ModifiedNS: info.ModTime().UnixNano()},
		seesImage: info.IsDir(),
	}
	node.Xattrs = xattrsInImage(stat)
	switch node.Type() {
	case unix.S_IFLNK:
		node.Target, err = fs.ReadLink(t.image, inFS(name))
	case unix.S_IFCHR, unix.S_IFBLK:
		node.Target = deviceName(uint64(unix.Major(uint64(stat.Rdev))), uint64(unix.Minor(uint64(stat.Rdev))))
	case unix.S_IFREG:
		node.Size = stat.Size
		var offset int64
		for _, part := range info.(interface{ DataRange() []erofs.DataRange }).DataRange() {
			if part.Offset >= 0 { // Otherwise it is a hole.
				node.addRun(run{offset: offset, length: part.Size, source: t.imageFile, at: part.Offset})
			}
			offset += part.Size
		}
	}
	return node, err
}

func xattrsInImage(stat *erofs.Stat) string {
	if len(stat.Xattrs) == 0 {
		return ""
	}
	xattrs := make(map[string]string)
	for name, value := range stat.Xattrs {
		if strings.HasPrefix(name, "system.") {
			name = strings.TrimSuffix(name, ".") // The library puts a dot after the name of an ACL.
		}
		xattrs[name] = value
	}
	return formatXattrs(xattrs)
}
