package sandboxtest

import "sync"

// Bucket holds the snapshots that the nodes of a fleet share. Its zero value is empty.
type Bucket struct {
	snapshots sync.Map
}

// get takes a nil receiver too, which is the bucket of a single machine.
func (b *Bucket) get(name string) (savedMachine, bool) {
	if b == nil {
		return savedMachine{}, false
	}
	saved, found := b.snapshots.Load(name)
	if !found {
		return savedMachine{}, false
	}
	return saved.(savedMachine), true
}

// Has reports whether every node can load a snapshot.
func (b *Bucket) Has(name string) bool {
	_, found := b.get(name)
	return found
}

// Share copies stored snapshots to the fleet's bucket. It passes over those that are not on this host.
func (b *Backend) Share(names ...string) error {
	if err := b.faults.enter("Snapshots.Share"); err != nil {
		return err
	}
	for _, name := range names {
		if saved, found := b.findLocal(name); found {
			b.bucket.snapshots.Store(name, saved)
		}
	}
	return nil
}
