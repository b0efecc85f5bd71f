package volumefs

import (
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// The model has each owner's lock on each byte.
func TestLockTableAgreesWithAModel(outer *testing.T) {
	rapid.Check(outer, func(t *rapid.T) {
		type place struct{ owner, offset uint64 }
		model := make(map[place]uint32)
		var table lockTable
		for range 40 {
			start := rapid.Uint64Max(7).Draw(t, "start")
			change := fileLock{owner: rapid.Uint64Max(2).Draw(t, "owner"), FileLock: fuse.FileLock{
				Start: start,
				End:   rapid.Uint64Range(start, 7).Draw(t, "end"),
				Typ:   rapid.SampledFrom([]uint32{unix.F_RDLCK, unix.F_WRLCK, unix.F_UNLCK}).Draw(t, "type"),
			}}
			isBlocked := false
			for at, held := range model {
				isInTheWay := at.owner != change.owner && at.offset >= change.Start && at.offset <= change.End
				isBlocked = isBlocked || (isInTheWay && (held == unix.F_WRLCK || change.Typ == unix.F_WRLCK))
			}
			if change.Typ != unix.F_UNLCK {
				if _, found := table.conflict(change); found != isBlocked {
					t.Fatalf("%+v in %+v: the conflict is %v", change, table, found)
				}
				if isBlocked {
					continue
				}
			}
			table = table.with(change)
			for offset := change.Start; offset <= change.End; offset++ {
				model[place{change.owner, offset}] = change.Typ
				if change.Typ == unix.F_UNLCK {
					delete(model, place{change.owner, offset})
				}
			}
			if (len(table) == 0) != (len(model) == 0) {
				t.Fatalf("the table has %+v, and the model %v", table, model)
			}
		}
	})
}
