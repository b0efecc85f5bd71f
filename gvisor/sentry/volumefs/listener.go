package volumefs

import (
	"bufio"
	"maps"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"ramet/internal/storage/volume/calls"
)

// listener receives the events of other sandboxes and of the API. It has a socket only while a volume has a watch, and is not saved.
var listener = eventListener{mounts: make(map[*filesystem]bool)}

type eventListener struct {
	// mu is held while a watch is added, also during its calls.
	mu   sync.Mutex
	feed *feed
	// mounts are those that have watches.
	mounts map[*filesystem]bool
}

// feed is a socket on which one server sends events.
type feed struct {
	socket *os.File
	// connection is the Link's, on which the socket came.
	connection uint64
}

// watchLocked asks the server for the events of one more file.
func (l *eventListener) watchLocked(ctx context.Context, fs *filesystem, inode uint64) error {
	defer l.closeIfUnusedLocked()
	for {
		err := l.subscribeLocked(ctx, fs)
		if err == nil {
			_, err = fs.askForEvents(ctx, []uint64{inode})
		}
		if err == nil {
			l.mounts[fs] = true
		}
		if !linuxerr.Equals(linuxerr.ENOTCONN, err) { // Otherwise another server has come meanwhile.
			return err
		}
	}
}

// renew follows a restore, a new server or a change of mounts. Programs are told if they have missed any event.
func (l *eventListener) renew(ctx context.Context, fs *filesystem) {
	if fs.watches.count() == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mounts[fs] = true
	fs.watches.isUsed.Store(true)
	if fs.isDetached {
		fs.watches.feed = nil // The server forgets the watches of a mount that is gone.
	}
	if err := l.subscribeLocked(ctx, fs); err != nil {
		fs.watches.notifyOverflow()
	}
}

// subscribeLocked tells the present server of a mount's watches, unless it knows them.
func (l *eventListener) subscribeLocked(ctx context.Context, fs *filesystem) error {
	if err := l.listenLocked(ctx, fs); err != nil {
		return err
	}
	watches := &fs.watches
	if watches.feed == l.feed {
		return nil
	}
	reply, err := fs.askForEvents(ctx, watches.inodes())
	if err != nil {
		return err
	}
	watches.mu.Lock()
	hasMissedEvents := watches.lastChange != reply.Offset
	hasNewIDs := watches.root != reply.FileID
	watches.lastChange = reply.Offset
	watches.root = reply.FileID
	watches.mu.Unlock()
	if hasNewIDs {
		if err := fs.findWatchedAgain(ctx); err != nil {
			return err
		}
	}
	if hasMissedEvents {
		watches.notifyOverflow()
	}
	watches.feed = l.feed
	return nil
}

// askForEvents returns the reply to its last call.
func (fs *filesystem) askForEvents(ctx context.Context, inodes []uint64) (calls.Reply, error) {
	for {
		count := min(len(inodes), calls.MaxWatched)
		request := &calls.Request{Arguments: calls.Arguments{Op: calls.Watch}, Mount: fs.key, Data: calls.EncodeInodes(inodes[:count])}
		reply, err := call(ctx, request, nil)
		inodes = inodes[count:]
		if err != nil || len(inodes) == 0 {
			return reply, err
		}
	}
}

// findWatchedAgain goes by the paths, after the volume has moved to another node or has come back from a backup.
func (fs *filesystem) findWatchedAgain(ctx context.Context) error {
	for _, w := range fs.watches.all() {
		reply, err := call(ctx, &calls.Request{Arguments: calls.Arguments{Op: calls.Stat}, Mount: fs.key, Path: w.node.path()}, nil)
		if err == nil {
			fs.watches.put(w, reply.FileID)
		}
	}
	_, err := fs.askForEvents(ctx, fs.watches.inodes())
	return err
}

// listenLocked gets a socket from the present server, unless it has one.
func (l *eventListener) listenLocked(ctx context.Context, fs *filesystem) error {
	if l.feed != nil && l.feed.connection == Link.Connections() {
		return nil
	}
	l.closeLocked()
	reply, err := call(ctx, &calls.Request{Arguments: calls.Arguments{Op: calls.Listen}, Mount: fs.key}, nil)
	if err != nil {
		return err
	}
	if len(reply.Descriptors) != 1 {
		reply.CloseDescriptors()
		return linuxerr.EMFILE
	}
	_ = unix.SetNonblock(reply.Descriptors[0], true) // It is open.
	l.feed = &feed{socket: os.NewFile(uintptr(reply.Descriptors[0]), "events"), connection: reply.Connection}
	go l.receive(kernel.KernelFromContext(ctx).SupervisorContext(), l.feed)
	return nil
}

// receive returns when the socket is closed. A new server then begins with the mounts, which leads to renew.
func (l *eventListener) receive(ctx context.Context, from *feed) {
	in := bufio.NewReader(from.socket)
	var buffer []byte
	for {
		var event calls.Event
		if err := event.Read(in, &buffer); err != nil {
			return
		}
		l.deliver(ctx, from, &event)
	}
}

func (l *eventListener) deliver(ctx context.Context, from *feed, event *calls.Event) {
	Saving.Lock()
	defer Saving.Unlock()
	for _, fs := range l.mountsFedBy(from) {
		if event.Mask == linux.IN_Q_OVERFLOW {
			fs.watches.notifyOverflow()
		} else if fs.key == event.Mount {
			fs.watches.deliver(ctx, event)
		}
	}
}

func (l *eventListener) mountsFedBy(from *feed) []*filesystem {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.feed != from {
		return nil
	}
	return slices.Collect(maps.Keys(l.mounts))
}

// forget drops a file that has no watch left.
func (l *eventListener) forget(w *watched) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.watches.Size() > 0 {
		return
	}
	fs := w.node.fs
	fs.watches.remove(w)
	if fs.watches.count() == 0 {
		delete(l.mounts, fs)
		l.closeIfUnusedLocked()
	}
}

func (l *eventListener) closeIfUnusedLocked() {
	if len(l.mounts) == 0 {
		l.closeLocked()
	}
}

func (l *eventListener) closeLocked() {
	if l.feed != nil {
		_ = l.feed.socket.Close() // It is only read.
		l.feed = nil
	}
}
