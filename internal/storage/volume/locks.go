package volume

import (
	"encoding/binary"
	"math/rand/v2"
	"os"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
)

// stampAttribute is an extended attribute that gets a new random number with each exclusive lease on its file.
// By it a saved guest, which remembers the number, learns whether anybody has had the file since.
const stampAttribute = "user.ramet.lock"

func (c *session) holderOf(request *calls.Request) holder {
	return holder{machine: c.machine, number: request.Offset}
}

// lock carries out Lock, Relock and TestLock.
func (c *session) lock(f *folder, request *calls.Request, reply *calls.Reply) error {
	wanted := calls.LockMode(request.Mode)
	if wanted != calls.Shared && wanted != calls.Exclusive {
		return unix.EINVAL
	}
	// The folder's lock makes one step of checking a file, leasing it and stamping it.
	f.mu.Lock()
	defer f.mu.Unlock()
	return c.withFile(f, request, func(file *os.File, a calls.Attributes) error {
		reply.Attributes = a
		if !hasContent(a) {
			return unix.EINVAL
		}
		if f.Host {
			return nil // No sandbox can write to it, and one project must not keep another waiting.
		}
		if request.Op == calls.TestLock {
			reply.Offset = int64(c.service.leases.conflict(c.holderOf(request), f.fileOf(a.FileID), wanted))
			return nil
		}
		if err := c.leaseLocked(f, request, file, a); err != nil {
			return err
		}
		reply.Offset = stampOf(file)
		return nil
	})
}

func (c *session) leaseLocked(f *folder, request *calls.Request, file *os.File, a calls.Attributes) error {
	h := c.holderOf(request)
	wanted := calls.LockMode(request.Mode)
	held := c.service.leases.modeOf(h)
	isComingBack := request.Op == calls.Relock && held == calls.Unlocked
	if isComingBack && !isAsItWasLeft(request, file, a) {
		return unix.ESTALE
	}
	err := c.service.leases.take(h, f.fileOf(a.FileID), wanted)
	if err != nil && isComingBack {
		return unix.ESTALE
	}
	if err != nil {
		return err
	}
	if wanted == calls.Exclusive && held != calls.Exclusive {
		f.shared.markFile(a.FileID) // The stamp changes the file's ctime.
		stamp(file)
		f.shared.publish()
		f.dirty.add(request.Path, a)
	}
	return nil
}

// isAsItWasLeft reports whether nobody has changed a file or had it exclusively since a guest last saw it.
func isAsItWasLeft(request *calls.Request, file *os.File, a calls.Attributes) bool {
	if kindOf(a) == unix.S_IFREG && a.Modified != request.Modified {
		return false
	}
	// A volume's migration drops the stamps, and some file systems keep none.
	now := stampOf(file)
	return now == 0 || now == request.Length
}

func stamp(file *os.File) {
	value := binary.LittleEndian.AppendUint64(nil, rand.Uint64())
	_ = unix.Fsetxattr(int(file.Fd()), stampAttribute, value, 0) // Without it, the time of modification decides alone.
}

// stampOf returns zero for a file that has no stamp.
func stampOf(file *os.File) int64 {
	var value [8]byte
	_, _ = unix.Fgetxattr(int(file.Fd()), stampAttribute, value[:])
	return int64(binary.LittleEndian.Uint64(value[:]))
}
