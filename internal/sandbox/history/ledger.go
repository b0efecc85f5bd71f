package history

import (
	"ramet/internal/sandbox"
)

// ledger knows how much disk dropping a sandbox's steps would free.
//
// Steps share files and are dropped oldest first, so a file is freed with the newest step that has it.
// Adding or dropping a step costs as much as that step has files, however many steps there are.
type ledger struct {
	// next is the number of the step that it expects.
	next int
	// entries are the stored steps, oldest first.
	entries []*ledgerEntry
	files   map[string]heldFile
	total   int64
}

type heldFile struct {
	// holder is the newest step that has it.
	holder *ledgerEntry
	bytes  int64
}

type ledgerEntry struct {
	number int
	// files are those that it has held, and bytes is the size of those that it still holds.
	files []string
	bytes int64
}

func newLedger() *ledger { return &ledger{files: make(map[string]heldFile)} }

// add returns how much of a step's files no earlier step has, and how much the step before has that this one lacks.
func (l *ledger) add(number int, files sandbox.Usage) (added, replaced int64) {
	entry := &ledgerEntry{number: number}
	for file, bytes := range files {
		if known, found := l.files[file]; found {
			bytes = known.bytes // A file system may count its blocks differently from one time to the next.
			known.holder.bytes -= bytes
		} else {
			added += bytes
		}
		l.files[file] = heldFile{holder: entry, bytes: bytes}
		entry.files = append(entry.files, file)
		entry.bytes += bytes
	}
	if previous := l.newest(); previous != nil {
		previous.files = l.heldBy(previous)
		replaced = previous.bytes
	}
	l.entries = append(l.entries, entry)
	l.total += added
	return added, replaced
}

func (l *ledger) newest() *ledgerEntry {
	if len(l.entries) == 0 {
		return nil
	}
	return l.entries[len(l.entries)-1]
}

func (l *ledger) heldBy(entry *ledgerEntry) (files []string) {
	for _, file := range entry.files {
		if l.files[file].holder == entry {
			files = append(files, file)
		}
	}
	return files
}

// freeable is what dropping all steps but the newest stored one would free.
func (l *ledger) freeable() int64 {
	if len(l.entries) == 0 {
		return 0
	}
	return l.total - l.newest().bytes
}

// drop forgets the steps up to a number.
func (l *ledger) drop(upTo int) {
	for len(l.entries) > 0 && l.entries[0].number <= upTo {
		oldest := l.entries[0]
		for _, file := range l.heldBy(oldest) {
			delete(l.files, file)
		}
		l.total -= oldest.bytes
		l.entries = l.entries[1:]
	}
}

// fit drops the fewest steps that leave at most some bytes freeable. It returns the last of them, or -1.
func (l *ledger) fit(most int64) (upTo int) {
	upTo = -1
	for l.freeable() > most {
		upTo = l.entries[0].number
		l.drop(upTo)
	}
	return upTo
}
