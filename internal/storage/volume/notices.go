package volume

import (
	"path"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
)

// notices turns a folder's changes into inotify's events, for the machines that watch it. It is guarded by folder.mu.
type notices struct {
	// stat is the folder's.
	stat     func(name string) (calls.Attributes, error)
	watchers []*watcher
	// lastChange begins at the time of the server's start. By it a restored guest learns whether it has missed anything.
	lastChange int64
	// author makes the change that is under way, and reports it to its own watches. It is zero for the API.
	author author
	// hasChanged is set and events are collected while a change is under way.
	hasChanged bool
	events     []calls.Event
}

// author is one mount of one machine.
type author struct {
	session *session
	key     string
}

// maxCollected bounds the events of a change that has very many, such as the removal of a tree.
const maxCollected = 256

// isWatched notes a change, and reports whether its events are needed.
func (n *notices) isWatched() bool {
	n.hasChanged = true
	return len(n.watchers) > 0
}

func (n *notices) add(target fileID, name string, mask, cookie uint32) {
	if len(n.events) >= maxCollected {
		n.send()
	}
	numbers := calls.EventNumbers{Target: target, Mask: mask, Cookie: cookie}
	n.events = append(n.events, calls.Event{EventNumbers: numbers, Name: name})
}

// publish follows a change.
func (n *notices) publish() {
	if n.hasChanged {
		n.send()
	}
	n.hasChanged = false
	n.author = author{}
}

func (n *notices) send() {
	n.lastChange++
	for _, w := range n.watchers {
		if n.author != (author{w.session, w.key}) {
			w.tell(n.events, n.lastChange)
		}
	}
	n.events = nil
}

func withKind(mask uint32, file calls.Attributes) uint32 {
	if kindOf(file) == unix.S_IFDIR {
		return mask | unix.IN_ISDIR
	}
	return mask
}

// addEntry tells the watches of a name's directory.
func (n *notices) addEntry(name string, mask, cookie uint32) {
	if !n.isWatched() || name == "" {
		return
	}
	if parent, err := n.stat(parentOf(name)); err == nil {
		n.add(parent.FileID, path.Base(name), mask, cookie)
	}
}

// addSelf tells a file's own watches.
func (n *notices) addSelf(id fileID, mask uint32) {
	if n.isWatched() {
		n.add(id, "", mask, 0)
	}
}

// addFile tells a file's own watches, and those of its directory if it still has the name.
func (n *notices) addFile(name string, id fileID, mask uint32) {
	if !n.isWatched() {
		return
	}
	if named, err := n.stat(name); err == nil && named.FileID == id {
		n.addEntry(name, mask, 0)
	}
	n.addSelf(id, mask)
}

// addUnlinked tells the watches of a file that has lost a name.
func (n *notices) addUnlinked(before calls.Attributes) {
	isDir := kindOf(before) == unix.S_IFDIR
	if !isDir {
		n.addSelf(before.FileID, unix.IN_ATTRIB)
	}
	if isDir || before.Links == 1 {
		n.addSelf(before.FileID, unix.IN_DELETE_SELF)
	}
}

func (n *notices) addRename(from, to string, moved calls.Attributes) {
	// A guest counts the cookies of its own renames from 1.
	cookie := 1<<31 | uint32(n.lastChange)
	n.addEntry(from, withKind(unix.IN_MOVED_FROM, moved), cookie)
	n.addEntry(to, withKind(unix.IN_MOVED_TO, moved), cookie)
	n.addSelf(moved.FileID, unix.IN_MOVE_SELF)
}

// noticeClosedWriter follows the close of a descriptor that was open for writing.
func (c *session) noticeClosedWriter(f *folder, request *calls.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.notices.author = author{c, request.Mount}
	f.notices.addFile(request.Path, request.File, unix.IN_CLOSE_WRITE)
	f.notices.publish()
}

// maskOfChanges returns the event that Linux has for a change of some attributes.
func maskOfChanges(changes uint32) (mask uint32) {
	if changes&(calls.SetMode|calls.SetUID|calls.SetGID) != 0 {
		mask = unix.IN_ATTRIB
	}
	switch changes & (calls.SetAccessed | calls.SetModified) {
	case calls.SetAccessed | calls.SetModified:
		mask |= unix.IN_ATTRIB
	case calls.SetAccessed:
		mask |= unix.IN_ACCESS
	case calls.SetModified:
		mask |= unix.IN_MODIFY
	}
	if changes&calls.SetLength != 0 {
		mask |= unix.IN_MODIFY
	}
	return mask
}
