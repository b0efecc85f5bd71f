package fsdiff

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/storage/snapshot"
)

// Node is the file at one name. A nil Node stands for a name that does not exist.
type Node struct {
	guest.Inode
	// Target is where a link leads, or a device's numbers. For a directory it may be tooDeep.
	Target string
	runs   []run
	// inMemory is set for a file that NewFile has made.
	inMemory bool

	// children are a directory's names that differ from the image. A nil child hides the image's file.
	children map[string]*Node
	// ino is the directory's number on the tree's disk, if it is there. children then has only some of its names.
	ino uint64
	// seesImage is set if the image's names show through.
	seesImage bool
}

// tooDeep marks a directory with names that are left out.
const tooDeep = "holds paths of more than 4,095 bytes"

// Type returns the S_IFMT bits, or zero.
func (n *Node) Type() uint32 {
	if n == nil {
		return 0
	}
	return n.Mode & unix.S_IFMT
}

// IsDir reports whether the node exists and is a directory.
func (n *Node) IsDir() bool { return n.Type() == unix.S_IFDIR }

func (n *Node) setChild(name string, child *Node) {
	if n.children == nil {
		n.children = make(map[string]*Node)
	}
	n.children[name] = child
}

type attributes struct {
	mode, uid, gid uint32
	xattrs         string
}

func (n *Node) attributes() attributes {
	return attributes{mode: n.Mode, uid: n.UID, gid: n.GID, xattrs: n.Xattrs}
}

// same reports whether two nodes differ in nothing but their times.
func same(ctx context.Context, a, b *Node) (bool, error) {
	if a == nil || b == nil {
		return a == b, nil
	}
	if a.attributes() != b.attributes() || a.Target != b.Target {
		return false, nil
	}
	return sameData(ctx, a, b)
}

func inodeOf(entry snapshot.Entry) guest.Inode {
	return guest.Inode{Mode: entry.FileMode(), UID: uint32(entry.Uid), GID: uint32(entry.Gid), ModifiedNS: entry.ModTime.UnixNano(), Xattrs: xattrsOf(entry)}
}

func xattrsOf(entry snapshot.Entry) string { return formatXattrs(entry.ExtendedAttributes()) }

func formatXattrs(xattrs map[string]string) string {
	var all strings.Builder
	for _, name := range slices.Sorted(maps.Keys(xattrs)) {
		if !strings.HasPrefix(name, "trusted.overlay.") {
			fmt.Fprintf(&all, "%q=%q\n", name, xattrs[name])
		}
	}
	return all.String()
}

func deviceName(major, minor uint64) string { return fmt.Sprintf("%d:%d", major, minor) }
