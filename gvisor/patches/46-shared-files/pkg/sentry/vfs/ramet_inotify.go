package vfs

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
)

// maxQueuedEvents is Linux's default for fs.inotify.max_queued_events.
const maxQueuedEvents = 16384

func overflowEvent() *Event { return newEvent(-1, "", linux.IN_Q_OVERFLOW, 0) }

// admitLocked returns what to add to the queue for an event, which is nil if the queue is full and says so already.
//
// +checklocks:i.evMu
func (i *Inotify) admitLocked(event *Event) *Event {
	if i.queued == 0 {
		i.queued = i.events.Len() // The count is not saved.
	}
	if i.queued > maxQueuedEvents {
		return nil
	}
	if i.queued == maxQueuedEvents {
		event = overflowEvent()
		if event.equals(i.events.Back()) {
			return nil
		}
	}
	i.queued++
	return event
}

// NotifyOverflow tells the owner of each watch that events have been lost.
func (w *Watches) NotifyOverflow() {
	w.mu.RLock()
	defer w.mu.RUnlock()
	for _, watch := range w.ws {
		watch.owner.queueEvent(overflowEvent())
	}
}

// WatchingFilesystem is a FilesystemImpl whose files also change elsewhere, and that must therefore know of its watches.
type WatchingFilesystem interface {
	// AddWatch takes the place of Inotify.AddWatch.
	AddWatch(ctx context.Context, owner *Inotify, target *Dentry, mask uint32) (int32, error)
}

// AddWatchAt is AddWatch for a file of any file system.
func (i *Inotify) AddWatchAt(ctx context.Context, target VirtualDentry, mask uint32) (int32, error) {
	if fs, ok := target.mount.fs.impl.(WatchingFilesystem); ok {
		return fs.AddWatch(ctx, i, target.dentry, mask)
	}
	return i.AddWatch(target.dentry, mask), nil
}
