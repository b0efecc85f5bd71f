package disk

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
)

const (
	// mostUnchecked spares small writes a call to the host.
	mostUnchecked = 1 << 20
	// grace may be taken below the floor, so that commands which free space can still run.
	grace = 256 << 10
	// floorDelay is how long the server may take to lower the floor, after another project has taken much at once.
	floorDelay = 1500 * time.Millisecond
)

// Floor is the free space that the guest must leave on the host's disk. Its zero value refuses nothing.
//
// The sentry compares for itself, so no write can outrun the server, and the floor holds while none runs.
type Floor struct {
	mu    sync.Mutex
	bytes uint64
	// unchecked may be taken without a look at the host's disk.
	unchecked uint64
	graceUsed uint64
	// replaced is closed by the next Set. It is nil once a writer has waited for that in vain.
	replaced chan struct{}
}

// Set replaces the floor.
func (f *Floor) Set(bytes uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.replaced != nil {
		close(f.replaced)
	}
	f.bytes = bytes
	f.unchecked = 0
	f.replaced = make(chan struct{})
}

// Admit returns ENOSPC if some more bytes, in the host's file fd, would go below the floor.
func (f *Floor) Admit(fd int, bytes uint64) error {
	taken, replaced := f.take(fd, bytes)
	if !taken && replaced != nil {
		f.await(replaced)
		taken, _ = f.take(fd, bytes)
	}
	if !taken {
		return linuxerr.ENOSPC
	}
	return nil
}

func (f *Floor) take(fd int, bytes uint64) (taken bool, replaced chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if bytes <= f.unchecked {
		f.unchecked -= bytes
		return true, nil
	}
	var host unix.Statfs_t
	if f.bytes == 0 || unix.Fstatfs(fd, &host) != nil {
		return true, nil
	}
	free := host.Bavail * uint64(host.Bsize)
	if free >= f.bytes+bytes {
		f.unchecked = min(mostUnchecked, (free-f.bytes-bytes)/1024)
		f.graceUsed = 0
		return true, nil
	}
	if f.graceUsed+bytes <= grace {
		f.graceUsed += bytes
		return true, nil
	}
	return false, f.replaced
}

func (f *Floor) await(replaced chan struct{}) {
	select {
	case <-replaced:
	case <-time.After(floorDelay):
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.replaced == replaced {
			f.replaced = nil
		}
	}
}
