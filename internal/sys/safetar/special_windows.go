package safetar

import (
	"archive/tar"
	"io/fs"
	"os"
)

const withoutWaiting = 0

func linkedInode(fs.FileInfo) (id inode, linked bool) { return inode{}, false }

func makeSymlink(parent *os.Root, name string, header *tar.Header) error {
	return parent.Symlink(header.Linkname, name)
}
