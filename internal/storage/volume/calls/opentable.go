package calls

import (
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// OpenTable is memory in which one guest lists files that it has open, in place of calls to Open and Close.
//
// The server reads it only before a name is removed or renamed, and then adopts the files that this concerns: it treats
// them as if Open had been called. The guest adds a file and then reads the ChangeTable, and the server marks the
// ChangeTable and then reads this one. So either the server sees the file, or the guest sees the change and calls Open.
//
// The guest can write anything here at any time.
type OpenTable struct {
	// states each have a slot's state in their low bits. The other bits count the slot's uses.
	states    [openSlots]atomic.Uint64
	files     [openSlots]openFile
	withdrawn atomic.Uint64
}

type openFile struct {
	id     FileID
	length uint64
	path   [232]byte
}

const openSlots = 60

// The states of a slot.
const (
	slotFree = iota
	slotOpen
	slotAdopted
	slotStateMask = 3
)

// NewOpenTable makes a table for a server. The descriptor is for the guest.
func NewOpenTable() (table *OpenTable, fd int, err error) {
	return newShared[OpenTable]("volume-opens", 0)
}

// MapOpenTable maps a server's table in a guest. It only borrows the descriptor.
func MapOpenTable(fd int) (*OpenTable, error) {
	return mapShared[OpenTable](fd, unix.PROT_READ|unix.PROT_WRITE)
}

// Unmap ends all use of the table.
func (t *OpenTable) Unmap() { unmapShared(t) }

// Withdraw tells the guest that the server keeps up neither this table nor the ChangeTable that came with it.
func (t *OpenTable) Withdraw() { t.withdrawn.Store(1) }

// IsWithdrawn reports whether Withdraw has been called.
func (t *OpenTable) IsWithdrawn() bool { return t.withdrawn.Load() != 0 }

// Add lists a file, unless the table is full or the path too long. The guest makes one call to Add or Remove at a time.
func (t *OpenTable) Add(id FileID, path string) (slot int, isAdded bool) {
	if len(path) > len(t.files[0].path) {
		return 0, false
	}
	for slot := range t.states {
		state := t.states[slot].Load()
		if state&slotStateMask != slotFree {
			continue
		}
		file := &t.files[slot]
		file.id = id
		file.length = uint64(copy(file.path[:], path))
		t.states[slot].Store(state | slotOpen)
		return slot, true
	}
	return 0, false
}

// Remove frees a slot. If the server has adopted its file, the guest must call Close.
func (t *OpenTable) Remove(slot int) (wasAdopted bool) {
	nextUse := (t.states[slot].Load() | slotStateMask) + 1
	return t.states[slot].Swap(nextUse)&slotStateMask == slotAdopted
}

// OpenFile is a copy of what a guest has written in a slot. Nothing in it is checked.
type OpenFile struct {
	ID   FileID
	Path string
}

// Adopt marks the wanted files as adopted, and returns them.
func (t *OpenTable) Adopt(isWanted func(OpenFile) bool) (adopted []OpenFile) {
	for slot := range t.states {
		state := t.states[slot].Load()
		if state&slotStateMask != slotOpen {
			continue
		}
		copied := t.files[slot]
		length := min(copied.length, uint64(len(copied.path)))
		file := OpenFile{ID: copied.id, Path: string(copied.path[:length])}
		// The swap fails if the guest has closed the file meanwhile, in which case the copy may be torn.
		if isWanted(file) && t.states[slot].CompareAndSwap(state, state&^slotStateMask|slotAdopted) {
			adopted = append(adopted, file)
		}
	}
	return adopted
}
