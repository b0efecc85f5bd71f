package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
)

// leases knows which machines have locks on which files. A guest keeps its programs' locks itself,
// and holds one lease on a whole file for as long as it has any lock on that file.
//
// Each lease is also an empty file, so that it outlasts the server. None is synced, since no machine outlasts the host.
type leases struct {
	// dir has the files, each named VOLUME.INODE.BIRTH.MACHINE.HOLDER.MODE.
	dir string

	mu        sync.Mutex
	byFile    map[volumeFile]map[holder]calls.LockMode
	byMachine map[string]map[holder]volumeFile
}

// holder has one lease. A machine has several for a file that it reaches by several names, and those exclude each other too.
type holder struct {
	machine string
	number  int64
}

// maxLeases bounds the leases of one machine.
const maxLeases = 4096

// loadLeases finds the leases that an earlier server has granted.
func loadLeases(dir string) (*leases, error) {
	l := &leases{
		dir:       dir,
		byFile:    make(map[volumeFile]map[holder]calls.LockMode),
		byMachine: make(map[string]map[holder]volumeFile),
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		var file volumeFile
		var h holder
		var mode calls.LockMode
		fields := strings.ReplaceAll(entry.Name(), ".", " ")
		_, err := fmt.Sscan(fields, &file.volume, &file.id.Inode, &file.id.Born, &h.machine, &h.number, &mode)
		if err == nil {
			l.addLocked(h, file, mode)
		}
	}
	return l, nil
}

func (l *leases) pathOf(h holder, file volumeFile, mode calls.LockMode) string {
	name := fmt.Sprintf("%s.%d.%d.%s.%d.%d", file.volume, file.id.Inode, file.id.Born, h.machine, h.number, mode)
	return filepath.Join(l.dir, name)
}

func (l *leases) addLocked(h holder, file volumeFile, mode calls.LockMode) {
	if l.byFile[file] == nil {
		l.byFile[file] = make(map[holder]calls.LockMode)
	}
	if l.byMachine[h.machine] == nil {
		l.byMachine[h.machine] = make(map[holder]volumeFile)
	}
	l.byFile[file][h] = mode
	l.byMachine[h.machine][h] = file
}

// modeOf returns the mode of a holder's lease, whichever file it is on.
func (l *leases) modeOf(h holder) calls.LockMode {
	l.mu.Lock()
	defer l.mu.Unlock()
	file := l.byMachine[h.machine][h]
	return l.byFile[file][h]
}

// conflict returns the mode of a lease that stands in the way of another, or calls.Unlocked.
func (l *leases) conflict(h holder, file volumeFile, wanted calls.LockMode) calls.LockMode {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.conflictLocked(h, file, wanted)
}

func (l *leases) conflictLocked(h holder, file volumeFile, wanted calls.LockMode) calls.LockMode {
	for other, mode := range l.byFile[file] {
		if other != h && (mode == calls.Exclusive || wanted == calls.Exclusive) {
			return mode
		}
	}
	return calls.Unlocked
}

// take grants a lease, or makes a shared one exclusive. It never makes one weaker.
func (l *leases) take(h holder, file volumeFile, wanted calls.LockMode) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	heldFile, isHeld := l.byMachine[h.machine][h]
	if isHeld && heldFile != file {
		return unix.ESTALE
	}
	held := l.byFile[file][h]
	if held >= wanted {
		return nil
	}
	if l.conflictLocked(h, file, wanted) != calls.Unlocked {
		return unix.EAGAIN
	}
	if !isHeld && len(l.byMachine[h.machine]) >= maxLeases {
		return unix.ENOLCK
	}
	if err := l.store(h, file, held, wanted); err != nil {
		return unix.ENOLCK
	}
	l.addLocked(h, file, wanted)
	return nil
}

func (l *leases) store(h holder, file volumeFile, held, wanted calls.LockMode) error {
	path := l.pathOf(h, file, wanted)
	if held != calls.Unlocked {
		return os.Rename(l.pathOf(h, file, held), path)
	}
	_ = os.Mkdir(l.dir, 0o700) // It is mostly there.
	return os.WriteFile(path, nil, 0o600)
}

func (l *leases) drop(h holder) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dropLocked(h)
}

func (l *leases) dropLocked(h holder) {
	file, isHeld := l.byMachine[h.machine][h]
	if !isHeld {
		return
	}
	_ = os.Remove(l.pathOf(h, file, l.byFile[file][h])) // One that stays goes when its machine has ended.
	delete(l.byFile[file], h)
	if len(l.byFile[file]) == 0 {
		delete(l.byFile, file)
	}
	delete(l.byMachine[h.machine], h)
	if len(l.byMachine[h.machine]) == 0 {
		delete(l.byMachine, h.machine)
	}
}

// dropMachine ends a machine's leases, but for those on some volumes.
func (l *leases) dropMachine(machine string, keptVolumes map[string]bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for h, file := range l.byMachine[machine] {
		if !keptVolumes[file.volume] {
			l.dropLocked(h)
		}
	}
}

func (l *leases) machines() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.byMachine))
}
