package volumefs

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/kernfs"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"ramet/internal/storage/volume/calls"
)

// watched is a file or a directory that has inotify watches. They belong to the file and not to a node, so they
// follow it through the renames of other sandboxes. It implements vfs.DentryImpl, to be the watches' target.
type watched struct {
	target  vfs.Dentry
	watches vfs.Watches
	// node is the name under which it was first watched.
	node *node
	// inode and born are its id, and are guarded by watchSet.mu.
	inode uint64
	born  int64
}

func (*watched) IncRef()                                                          {}
func (*watched) TryIncRef() bool                                                  { return true }
func (*watched) DecRef(context.Context)                                           {}
func (*watched) InotifyWithParent(context.Context, uint32, uint32, vfs.EventType) {}
func (*watched) LandlockSlot() vfs.LandlockSlot                                   { return nil }
func (w *watched) Watches() *vfs.Watches                                          { return &w.watches }

func (w *watched) OnZeroWatches(context.Context) { listener.forget(w) }

// maxWatched bounds the watched files of one mount, as fs.inotify.max_user_watches does.
const maxWatched = 1 << 18

// watchSet has the watched files of one mount.
type watchSet struct {
	// isUsed spares most sandboxes the lock.
	isUsed atomic.Bool
	// feed is the socket for which the server has been told of the files. It is guarded by listener.mu.
	feed *feed

	mu      sync.Mutex
	byInode map[uint64]*watched
	// lastChange is the volume's, as of the last event.
	lastChange int64
	// root changes when the volume's files get other ids.
	root calls.FileID
}

// find returns nil for a file that is not watched.
func (s *watchSet) find(id calls.FileID) *watched {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.byInode[id.Inode]; w != nil && w.born == id.Born {
		return w
	}
	return nil
}

func (s *watchSet) put(w *watched, id calls.FileID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removeLocked(w)
	w.inode = id.Inode
	w.born = id.Born
	if s.byInode == nil {
		s.byInode = make(map[uint64]*watched)
	}
	s.byInode[id.Inode] = w
	s.isUsed.Store(true)
}

func (s *watchSet) remove(w *watched) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removeLocked(w)
	s.isUsed.Store(len(s.byInode) > 0)
}

func (s *watchSet) removeLocked(w *watched) {
	if s.byInode[w.inode] == w {
		delete(s.byInode, w.inode)
	}
}

func (s *watchSet) all() []*watched {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.byInode))
}

func (s *watchSet) inodes() []uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.byInode))
}

func (s *watchSet) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.byInode)
}

func (s *watchSet) notifyOverflow() {
	for _, w := range s.all() {
		w.watches.NotifyOverflow()
	}
}

// deliver hands an event of the server to the watches that it concerns.
func (s *watchSet) deliver(ctx context.Context, event *calls.Event) {
	if event.Change != 0 {
		s.mu.Lock()
		s.lastChange = event.Change
		s.mu.Unlock()
	}
	w := s.find(event.Target)
	if w == nil {
		return
	}
	if event.Mask == linux.IN_DELETE_SELF {
		w.watches.HandleDeletion(ctx)
		listener.forget(w)
		return
	}
	w.watches.Notify(ctx, event.Name, event.Mask, event.Cookie, vfs.InodeEvent, false)
}

// Watches implements kernfs.Inode. The node's own set is always empty.
func (n *node) Watches() *vfs.Watches {
	if w := n.watched(); w != nil {
		return &w.watches
	}
	return n.InodeWatches.Watches()
}

func (n *node) watched() *watched {
	if !n.fs.watches.isUsed.Load() || n.livesElsewhere.Load() {
		return nil
	}
	return n.fs.watches.find(n.known().FileID)
}

// afterUnlink keeps kernfs from ending the watches of a file that has other names.
func (n *node) afterUnlink(ctx context.Context) {
	if w := n.watched(); w != nil && n.known().Links > 1 {
		w.watches.Notify(ctx, "", linux.IN_ATTRIB, 0, vfs.InodeEvent, false)
		n.livesElsewhere.Store(true)
	}
}

// AddWatch implements vfs.WatchingFilesystem.
func (fs *filesystem) AddWatch(ctx context.Context, owner *vfs.Inotify, target *vfs.Dentry, mask uint32) (int32, error) {
	n := target.Impl().(*kernfs.Dentry).Inode().(*node)
	if err := n.refresh(ctx); err != nil {
		return 0, err
	}
	id := n.known().FileID
	listener.mu.Lock()
	defer listener.mu.Unlock()
	if w := fs.watches.find(id); w != nil {
		return owner.AddWatch(&w.target, mask), nil
	}
	if fs.watches.count() >= maxWatched {
		return 0, linuxerr.ENOSPC
	}
	if err := listener.watchLocked(ctx, fs, id.Inode); err != nil {
		return 0, err
	}
	w := &watched{node: n}
	w.target.Init(w)
	fs.watches.put(w, id)
	return owner.AddWatch(&w.target, mask), nil
}
