package chunkstore

import (
	"os"
	"sync"

	"ramet/internal/storage/snapshot"
)

// Restorer downloads the files of snapshots that have only their description on this host.
// It remembers where it has put each file, so that snapshots which shared a file before share it again.
// Its zero value is ready to use.
type Restorer struct {
	mu sync.Mutex
	// locations are by File.Hash.
	locations map[[32]byte]location
}

// location is one file of one snapshot.
type location struct{ snapshot, file string }

// maxLocations is where a Restorer forgets all and begins again.
const maxLocations = 10000

// Restore gives a snapshot one of its files back.
func (r *Restorer) Restore(from *Client, key *Key, into *snapshot.Stored, file File) error {
	earlier, isKnown := r.swapLocation(file.Hash(key.ID), location{snapshot: into.Name(), file: file.Name})
	if isKnown && len(file.Chunks) > 0 {
		// The earlier file may have gone since, and is then downloaded again.
		if err := into.LinkFile(file.Name, earlier.snapshot, earlier.file); err == nil {
			return nil
		}
	}
	return into.RestoreFile(file.Name, func(empty *os.File) error { return from.Download(key, file.Chunks, empty) })
}

// swapLocation records a file's new location, and returns the one before.
func (r *Restorer) swapLocation(hash [32]byte, now location) (earlier location, isKnown bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	earlier, isKnown = r.locations[hash]
	if r.locations == nil || len(r.locations) > maxLocations {
		r.locations = make(map[[32]byte]location)
	}
	r.locations[hash] = now
	return earlier, isKnown
}
