package volumefs

import (
	"gvisor.dev/gvisor/pkg/context"

	"ramet/internal/storage/volume/cache"
	"ramet/internal/storage/volume/calls"
)

// open counts a new descriptor of a regular file, and has the server keep the file. close must follow even after an error.
func (n *node) open(ctx context.Context) error {
	n.openMu.Lock()
	defer n.openMu.Unlock()
	n.count(1)
	if n.openByClaim(ctx) {
		return nil
	}
	return n.openOnServer(ctx)
}

func (n *node) count(more int) (opens int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.opens += more
	return n.opens
}

// openByClaim opens a file without a call, if the cache can. The caller holds n.openMu.
func (n *node) openByClaim(ctx context.Context) (isOpen bool) {
	if n.isLost() {
		return false
	}
	file := n.file()
	if n.claim != (cache.Claim{}) {
		return n.fs.cached().IsCurrent(ctx, &file) && n.isAnnounced()
	}
	connection := Link.Connections()
	n.claim, isOpen = n.fs.cached().Claim(ctx, n.path(), &file)
	if isOpen {
		n.setAnnounced(connection)
	}
	return isOpen
}

func (n *node) openOnServer(ctx context.Context) error {
	n.setAnnounced(Link.Connections())
	_, err := n.do(ctx, calls.Arguments{Op: calls.Open}, nil, nil)
	return err
}

func (n *node) setAnnounced(connection uint64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.announcedOn = connection
}

// isAnnounced reports whether the present server has been told that the file is open, if it is.
func (n *node) isAnnounced() bool {
	connection := Link.Connections()
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.opens == 0 || n.announcedOn == connection
}

// announce tells a server that a file is open, if it was opened under another server or before a restore.
func (n *node) announce(ctx context.Context) {
	if !n.isAnnounced() {
		_ = n.openOnServer(ctx) // Whoever uses a stale file is told.
	}
}

// close follows the release of a descriptor.
func (n *node) close(ctx context.Context, isWriter bool) {
	n.openMu.Lock()
	defer n.openMu.Unlock()
	var flags uint32
	if isWriter && n.isOpenOnVolume() {
		flags = calls.ClosesWriter
	}
	if n.count(-1) > 0 {
		if flags != 0 {
			n.closeOnServer(ctx, flags|calls.StaysOpen)
		}
		return
	}
	mayBeAdopted := n.fs.cached().Release(n.claim)
	n.claim = cache.Claim{}
	mayBePinned := n.mayBePinned.Swap(false)
	n.mu.Lock()
	local := n.local
	n.local = nil
	n.mu.Unlock()
	if local != nil {
		local.DecRef(ctx)
		return
	}
	if mayBeAdopted || mayBePinned || flags != 0 {
		n.closeOnServer(ctx, flags)
	}
}

func (n *node) closeOnServer(ctx context.Context, flags uint32) {
	_, _ = call(ctx, n.request(calls.Arguments{Op: calls.Close, Mode: flags}, nil), nil) // The machine's end closes it too.
}
