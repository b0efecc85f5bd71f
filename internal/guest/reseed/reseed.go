// Package reseed gives the Python and Node programs in a copy of a sandbox random numbers of their own.
//
// Each of them has loaded the library in hooks/, which maps a notice at a fixed address. So a notice is
// inherited by a fork and dropped by an exec, and there is no list of processes to keep. After a restore,
// and before any program runs, the agent writes to each notice and to the generators that it names.
package reseed

import (
	"crypto/rand"
	"embed"
	"os"
	"path"
	"unsafe"

	"golang.org/x/sys/unix"

	"ramet/internal/guest/preload"
)

// hooks has reseed.so only once the runtime has been built.
//
//go:embed hooks/reseed.*
var hooks embed.FS

// Install writes the files that programs load.
func Install() error {
	for _, name := range []string{path.Base(preload.Library), "reseed.cjs"} {
		content, err := hooks.ReadFile("hooks/" + name)
		if err != nil {
			return err
		}
		if err := os.WriteFile(path.Join(path.Dir(preload.Library), name), content, 0o755); err != nil {
			return err
		}
	}
	return nil
}

// These, and the layout of a notice, are also in the hooks.
const (
	noticeAddress = 0x1a0000
	noticeMagic   = 0x6465657365722152
)

type notice struct {
	magic uint64
	// restores counts all, and reseeds those after which the numbers that are no secrets must differ too.
	restores, reseeds uint32
	seed              [16]byte
	generators        [2]generator
}

// generator is a Mersenne Twister. Nothing is written at an address of 0.
type generator struct {
	// state has 624 words, of which any values will do.
	state uint64
	// hasSpare is a 32-bit flag for a number that was drawn ahead.
	hasSpare uint64
}

// Process reseeds one that is stopped, if it has a notice. With secretsOnly, it goes on with its parent's other numbers.
// A process that has ended or broken its notice has harmed only itself, so there is no error.
func Process(pid int, secretsOnly bool) {
	var n notice
	raw := unsafe.Slice((*byte)(unsafe.Pointer(&n)), unsafe.Sizeof(n))
	if !transfer(unix.ProcessVMReadv, pid, noticeAddress, raw) || n.magic != noticeMagic {
		return
	}
	n.restores++
	if !secretsOnly {
		n.reseeds++
		_, _ = rand.Read(n.seed[:]) // It never fails.
		for _, g := range n.generators {
			g.reseed(pid)
		}
	}
	transfer(unix.ProcessVMWritev, pid, noticeAddress, raw[:unsafe.Offsetof(n.generators)])
}

func (g generator) reseed(pid int) {
	if g.state == 0 {
		return
	}
	state := make([]byte, 624*4)
	_, _ = rand.Read(state)
	transfer(unix.ProcessVMWritev, pid, g.state, state)
	if g.hasSpare != 0 {
		transfer(unix.ProcessVMWritev, pid, g.hasSpare, make([]byte, 4))
	}
}

// transfer reports whether all the data was moved.
func transfer(call func(int, []unix.Iovec, []unix.RemoteIovec, uint) (int, error), pid int, address uint64, data []byte) bool {
	local := []unix.Iovec{{Base: &data[0], Len: uint64(len(data))}}
	remote := []unix.RemoteIovec{{Base: uintptr(address), Len: len(data)}}
	n, err := call(pid, local, remote, 0)
	return err == nil && n == len(data)
}
