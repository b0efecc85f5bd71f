package volume

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
)

// The methods in this file are called for each change of a volume, under the folder's mu. They do nothing unless a backup is reading it.

// needs returns nil unless a file's data is still to be read.
func (z *frozen) needs(id fileID) *node {
	if z == nil || z.err != nil || z.byID[id] == nil || kindOf(z.byID[id].was) != unix.S_IFREG {
		return nil
	}
	return z.byID[id]
}

func (z *frozen) beforeWrite(file *os.File, id fileID, from, to int64) {
	n := z.needs(id)
	if n == nil {
		return
	}
	for offset := from - from%savedBlock; offset < min(to, n.was.Size) && z.err == nil; offset += savedBlock {
		z.err = z.saveBlock(n, file, offset)
	}
}

func (z *frozen) beforeTruncate(file *os.File, id fileID, length int64) {
	z.beforePunch(file, id, length, maxLength)
}

func (z *frozen) beforePunch(file *os.File, id fileID, from, to int64) {
	if n := z.needs(id); n != nil {
		z.err = eachDataBlock(file, from, min(to, n.was.Size), func(offset int64) error { return z.saveBlock(n, file, offset) })
	}
}

func (z *frozen) beforeUnlink(name string, id fileID) {
	n := z.needs(id)
	if n == nil || n.file != nil || n.nameNow() != name {
		return
	}
	file, _, err := z.folder.openAny(name, id)
	if err != nil {
		z.err = err
		return
	}
	if n.was.Size >= largeFile && z.keptOpen < maxKeptOpen {
		n.file = file
		z.keptOpen++
		return
	}
	defer file.Close()
	z.beforeTruncate(file, id, 0)
	n.allSaved = true
	z.forget(n)
}

func (z *frozen) afterRename(from, to string, renamed calls.Attributes) {
	if z == nil {
		return
	}
	if n := z.byID[renamed.FileID]; n != nil && n.nameNow() == from {
		n.movedTo = to
		z.moved[n] = true
	}
	if kindOf(renamed) != unix.S_IFDIR {
		return
	}
	for n := range z.moved {
		if below, isBelow := strings.CutPrefix(n.movedTo, from+"/"); isBelow {
			n.movedTo = to + "/" + below
		}
	}
}

func (z *frozen) saveBlock(n *node, file *os.File, offset int64) error {
	if _, isSaved := n.saved[offset]; isSaved {
		return nil
	}
	if z.folder.hostDiskLeft() < 0 {
		return errNoRoomToFreeze
	}
	data, err := n.readBlock(file, offset, offset)
	if err != nil {
		return err
	}
	return z.save(n, offset, data)
}
