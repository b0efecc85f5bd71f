package calls

import (
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// ChangeTable is memory in which a server publishes what has changed on one volume. Guests can only read it.
//
// The server numbers the volume's changes. A guest notes the last number before it asks about a file, and may use the
// answer for as long as the file's counters do not exceed that number. So the server never waits for a guest.
type ChangeTable struct {
	last atomic.Uint64
	// counters have the number of the last change, or inProgress. Many files share each.
	counters [1<<counterBits - 1]atomic.Uint64
}

const (
	counterBits = 13
	inProgress  = math.MaxUint64
)

// TableLease is how long after a call a guest may trust its tables. A server that has crashed cannot withdraw them,
// so the next one waits this long before it changes anything.
const TableLease = 50 * time.Millisecond

// Counter is an index into a ChangeTable.
type Counter uint32

// AllPaths is the counter of the changes that concern any number of files, such as the rename of a directory.
const AllPaths Counter = 0

// FileCounter returns the counter of a file's data, attributes and names. For a directory, it leaves out what EntriesCounter covers.
func FileCounter(inode uint64) Counter { return counterOf(2 * inode) }

// EntriesCounter returns the counter of the names in a directory, and of the size, links and times that follow from them.
func EntriesCounter(inode uint64) Counter { return counterOf(2*inode + 1) }

func counterOf(key uint64) Counter { return Counter(max(hashOf(key, counterBits), 2) - 1) }

// hashOf is Fibonacci hashing, which keeps neighbouring inodes apart.
func hashOf(key uint64, bits int) uint64 {
	const goldenRatio = 0x9e3779b97f4a7c15
	return key * goldenRatio >> (64 - bits)
}

// NewChangeTable makes a table for a server. The descriptor is for guests, and allows no writing.
func NewChangeTable() (table *ChangeTable, fd int, err error) {
	return newShared[ChangeTable]("volume-changes", unix.F_SEAL_FUTURE_WRITE)
}

// MapChangeTable maps a server's table in a guest. It only borrows the descriptor.
func MapChangeTable(fd int) (*ChangeTable, error) { return mapShared[ChangeTable](fd, unix.PROT_READ) }

// Unmap ends all use of the table.
func (t *ChangeTable) Unmap() { unmapShared(t) }

// Last returns the number of the last change that is complete.
func (t *ChangeTable) Last() uint64 { return t.last.Load() }

// ChangedAfter reports whether a counter has had a change after the one with a number, or is having one.
func (t *ChangeTable) ChangedAfter(c Counter, number uint64) bool {
	return t.counters[c].Load() > number
}

// Begin marks a counter before a change. It returns false if the counter is marked already.
func (t *ChangeTable) Begin(c Counter) bool { return t.counters[c].Swap(inProgress) != inProgress }

// Finish gives the next number to a change that is complete, and to the counters that it has marked.
func (t *ChangeTable) Finish(marked []Counter) {
	number := t.last.Add(1)
	for _, c := range marked {
		t.counters[c].Store(number)
	}
}
