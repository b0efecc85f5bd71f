package volumefs

import (
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// fileLock is a program's lock on some bytes of a file. Its End is the last of them.
type fileLock struct {
	fuse.FileLock
	owner uint64
	// isFlock parts the locks of flock(2) from those of fcntl(2), which do not see each other.
	isFlock bool
	// handle is the open file through which it was taken.
	handle *file
}

func (l fileLock) overlaps(other fileLock) bool {
	return l.isFlock == other.isFlock && l.Start <= other.End && other.Start <= l.End
}

// lockTable has the locks on one file. The kernel keeps none itself for a file system that wants to hear of them.
type lockTable []fileLock

// conflict returns a lock that stands in the way of another.
func (t lockTable) conflict(wanted fileLock) (_ fileLock, found bool) {
	for _, held := range t {
		isEitherExclusive := held.Typ == unix.F_WRLCK || wanted.Typ == unix.F_WRLCK
		if held.owner != wanted.owner && held.overlaps(wanted) && isEitherExclusive {
			return held, true
		}
	}
	return fileLock{}, false
}

// with returns the table in which a lock, or an unlock, has replaced what its owner had of the same bytes.
func (t lockTable) with(change fileLock) (next lockTable) {
	for _, held := range t {
		if held.owner != change.owner || !held.overlaps(change) {
			next = append(next, held)
			continue
		}
		if held.Start < change.Start {
			before := held
			before.End = change.Start - 1
			next = append(next, before)
		}
		if held.End > change.End {
			after := held
			after.Start = change.End + 1
			next = append(next, after)
		}
	}
	if change.Typ != unix.F_UNLCK {
		next = append(next, change)
	}
	return next
}

// without returns the table without the locks that were taken through an open file.
func (t lockTable) without(handle *file) lockTable {
	return slices.DeleteFunc(slices.Clone(t), func(held fileLock) bool { return held.handle == handle })
}
