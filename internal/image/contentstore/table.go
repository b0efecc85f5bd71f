package contentstore

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"math/bits"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"ramet/internal/image/layerdata"
)

// The table's file has the seed and the number of entries, and then a power of two of slots.
const (
	tableHeaderBytes = 16
	slotBytes        = sha256.Size + 12
	minSlots         = 64
)

var le = binary.LittleEndian

// slot is a content's hash, address and length, and the number of maps and writers that name it. It is free if that number is zero.
type slot []byte

func (s slot) sum() [sha256.Size]byte { return [sha256.Size]byte(s) }

func (s slot) reference() layerdata.Reference {
	return layerdata.Reference{Sum: s.sum(), Block: le.Uint32(s[sha256.Size:]), Blocks: le.Uint32(s[sha256.Size+4:])}
}

func (s slot) users() uint32 { return le.Uint32(s[sha256.Size+8:]) }

func (s slot) setUsers(users uint32) { le.PutUint32(s[sha256.Size+8:], users) }

func (s slot) isFree() bool { return s.users() == 0 }

// table is a hash table with linear probing, in a mapped file. So a pull costs the same however much the project has stored.
type table struct {
	dir    string
	mapped []byte
	// isInMemory is set if the table has no file, and so cannot be kept.
	isInMemory bool
}

// newTable returns an empty table. If the disk does not take it, it stays in memory, since a full disk must not keep content from being freed.
func newTable(dir string, slots int) (*table, error) {
	if t, err := newTableFile(dir, slots); err == nil {
		return t, nil
	}
	mapped, err := unix.Mmap(-1, 0, tableHeaderBytes+slots*slotBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	_, _ = rand.Read(mapped[:8]) // It never fails.
	return &table{dir: dir, mapped: mapped, isInMemory: true}, nil
}

// newTableFile replaces the directory's table by an empty one. A table that is open stays usable.
func newTableFile(dir string, slots int) (*table, error) {
	file, err := os.CreateTemp(dir, draftPrefix)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	defer removeDraft(file.Name())
	// A write to a mapped hole would end the process if the disk were full.
	if _, err := file.Write(make([]byte, tableHeaderBytes)); err != nil {
		return nil, err
	}
	zeros := make([]byte, min(slots, 1<<14)*slotBytes)
	for written := 0; written < slots*slotBytes; written += len(zeros) {
		if _, err := file.Write(zeros); err != nil {
			return nil, err
		}
	}
	t, err := mapTable(dir, file)
	if err != nil {
		return nil, err
	}
	_, _ = rand.Read(t.mapped[:8]) // It never fails.
	if err := os.Rename(file.Name(), filepath.Join(dir, tableFile)); err != nil {
		t.unmap()
		return nil, err
	}
	return t, nil
}

func openTable(dir string) (*table, error) {
	file, err := os.OpenFile(filepath.Join(dir, tableFile), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return mapTable(dir, file)
}

func mapTable(dir string, file *os.File) (*table, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	slots := (info.Size() - tableHeaderBytes) / slotBytes
	if slots < minSlots || bits.OnesCount64(uint64(slots)) != 1 {
		return nil, errors.New("the table of content is damaged")
	}
	mapped, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	return &table{dir: dir, mapped: mapped}, nil
}

func (t *table) sync() error { return os.NewSyscallError("msync", unix.Msync(t.mapped, unix.MS_SYNC)) }

func (t *table) unmap() { _ = unix.Munmap(t.mapped) } // It fails only for a range that was never mapped.

func (t *table) slots() int { return (len(t.mapped) - tableHeaderBytes) / slotBytes }

func (t *table) count() int { return int(le.Uint64(t.mapped[8:])) }

func (t *table) setCount(count int) { le.PutUint64(t.mapped[8:], uint64(count)) }

func (t *table) slot(index int) slot {
	return t.mapped[tableHeaderBytes+index*slotBytes:][:slotBytes]
}

func (t *table) after(index int) int { return (index + 1) & (t.slots() - 1) }

// home returns where a search begins. The secret seed keeps an image from crowding its files into one place.
func (t *table) home(sum [sha256.Size]byte) int {
	seed := le.Uint64(t.mapped) | 1
	index, _ := bits.Mul64(le.Uint64(sum[:])*seed, uint64(t.slots()))
	return int(index)
}

// find returns the index of a hash's slot, or of the free slot that it would get.
func (t *table) find(sum [sha256.Size]byte) int {
	index := t.home(sum)
	for !t.slot(index).isFree() && t.slot(index).sum() != sum {
		index = t.after(index)
	}
	return index
}

// grow makes room for more entries. Searches stay short while a quarter of the slots are free.
func (t *table) grow(more int) error {
	wanted := t.count() + more
	if 4*wanted <= 3*t.slots() {
		return nil
	}
	return t.resize(2 << bits.Len(uint(wanted)))
}

// insert adds a new content with one user.
func (t *table) insert(reference layerdata.Reference) error {
	if err := t.grow(1); err != nil {
		return err
	}
	s := t.slot(t.find(reference.Sum))
	copy(s, reference.Sum[:])
	le.PutUint32(s[sha256.Size:], reference.Block)
	le.PutUint32(s[sha256.Size+4:], reference.Blocks)
	s.setUsers(1)
	t.setCount(t.count() + 1)
	return nil
}

// remove moves later entries back into the gap, so that every search still reaches its entry.
func (t *table) remove(gap int) {
	mask := t.slots() - 1
	for index := t.after(gap); !t.slot(index).isFree(); index = t.after(index) {
		fromHome := (index - t.home(t.slot(index).sum())) & mask
		fromGap := (index - gap) & mask
		if fromHome >= fromGap {
			copy(t.slot(gap), t.slot(index))
			gap = index
		}
	}
	clear(t.slot(gap))
	t.setCount(t.count() - 1)
}

func (t *table) each(visit func(slot)) {
	for index := range t.slots() {
		if s := t.slot(index); !s.isFree() {
			visit(s)
		}
	}
}

func (t *table) resize(slots int) error {
	resized, err := newTable(t.dir, slots)
	if err != nil {
		return err
	}
	t.each(func(s slot) { copy(resized.slot(resized.find(s.sum())), s) })
	resized.setCount(t.count())
	t.unmap()
	*t = *resized
	return nil
}

// shrink gives back the space of a table that is almost empty.
func (t *table) shrink() error {
	fitting := max(minSlots, 4<<bits.Len(uint(t.count())))
	if fitting > t.slots()/4 {
		return nil
	}
	return t.resize(fitting)
}
