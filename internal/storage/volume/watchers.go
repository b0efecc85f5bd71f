package volume

import (
	"slices"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
)

// watcher is one mount of one machine in which programs have inotify watches.
type watcher struct {
	session *session
	key     string
	folder  *folder
	feed    *feed
	// inodes is guarded by folder.mu.
	inodes calls.InodeSet
}

// listen carries out Listen. A machine has only one socket at a time, which bounds the descriptors that it can leave unread.
func (c *session) listen(reply *calls.Reply) error {
	if c.feed != nil && !c.feed.isAbandoned() {
		return unix.EEXIST
	}
	c.stopListening()
	feed, guestEnd, err := newFeed()
	if err != nil {
		return err
	}
	c.feed = feed
	c.watchers = make(map[string]*watcher)
	reply.Descriptors = []int{guestEnd}
	return nil
}

func (c *session) stopListening() {
	if c.feed == nil {
		return
	}
	for _, w := range c.watchers {
		c.dropWatcher(w)
	}
	c.feed.close()
	c.feed = nil
}

// watch carries out Watch. A watcher stays until the machine closes its socket, or loses the mount.
func (c *session) watch(f *folder, request *calls.Request, reply *calls.Reply) (err error) {
	if c.feed == nil {
		return unix.ENOTCONN
	}
	for _, w := range c.watchers {
		if !w.isMounted() {
			c.dropWatcher(w)
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	w := c.watchers[request.Mount]
	if w == nil {
		w = &watcher{session: c, key: request.Mount, folder: f, feed: c.feed}
		c.watchers[w.key] = w
		f.notices.watchers = append(f.notices.watchers, w)
	}
	w.inodes.AddEncoded(request.Data)
	reply.Offset = f.notices.lastChange
	reply.Attributes, err = f.stat("")
	return err
}

func (c *session) dropWatcher(w *watcher) {
	delete(c.watchers, w.key)
	w.folder.mu.Lock()
	defer w.folder.mu.Unlock()
	notices := &w.folder.notices
	notices.watchers = slices.DeleteFunc(notices.watchers, func(each *watcher) bool { return each == w })
}

func (w *watcher) isMounted() bool {
	f, _ := w.session.folderOf(w.key)
	return f == w.folder
}

// tell sends those events of one change that the mount may have a watch for.
func (w *watcher) tell(events []calls.Event, change int64) {
	var wanted []calls.Event
	for _, event := range events {
		if w.inodes.MayHave(event.Target.Inode) {
			event.Mount = w.key
			wanted = append(wanted, event)
		}
	}
	if len(wanted) == 0 || !w.isMounted() {
		return
	}
	wanted[len(wanted)-1].Change = change
	for i := range wanted {
		w.feed.add(&wanted[i])
	}
}
