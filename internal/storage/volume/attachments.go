package volume

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
)

// attachment is the memory that one machine shares with the server for one of its mounts, so that it can cache the volume.
type attachment struct {
	session *session
	key     string
	folder  *folder
	// opens is guarded by folder.mu, and nil once it has been withdrawn.
	opens *calls.OpenTable
}

// maxAttachments bounds the server's mappings, and its descriptors of change tables, which get the same share as pins.
// Further mounts work without a cache.
func maxAttachments() int64 { return min(8192, maxServerPins()) }

// sharedTables is what a folder shares with the machines that cache it. It is guarded by folder.mu.
type sharedTables struct {
	attachments []*attachment
	// changes is nil while there are no attachments.
	changes   *calls.ChangeTable
	changesFD int
	// marked are the counters of the change that is under way.
	marked []calls.Counter
}

// attach carries out Attach. Each mount gets its descriptors once, which bounds those that a guest can leave unread.
func (c *session) attach(f *folder, key string, reply *calls.Reply) error {
	c.detachUnmounted()
	if c.attachments[key] != nil {
		return unix.EEXIST
	}
	if c.service.attachments.Add(1) > maxAttachments() {
		c.service.attachments.Add(-1)
		return unix.ENOMEM
	}
	a := &attachment{session: c, key: key, folder: f}
	descriptors, err := a.share()
	if err != nil {
		c.service.attachments.Add(-1)
		return err
	}
	if c.attachments == nil {
		c.attachments = make(map[string]*attachment)
	}
	c.attachments[key] = a
	reply.Descriptors = descriptors
	return nil
}

func (a *attachment) isMounted() bool {
	f, _ := a.session.folderOf(a.key)
	return f == a.folder
}

func (c *session) detachUnmounted() {
	for _, a := range c.attachments {
		if !a.isMounted() {
			c.detach(a)
		}
	}
}

func (c *session) detach(a *attachment) {
	delete(c.attachments, a.key)
	c.service.attachments.Add(-1)
	a.folder.mu.Lock()
	defer a.folder.mu.Unlock()
	a.folder.shared.withdraw(a)
}

// share gives the attachment its tables. It returns their descriptors, which the caller closes.
func (a *attachment) share() ([]int, error) {
	f := a.folder
	if f.Host {
		return nil, unix.EOPNOTSUPP // Others change a host folder unseen.
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.gone {
		return nil, unix.ESTALE
	}
	opens, opensFD, err := calls.NewOpenTable()
	if err != nil {
		return nil, err
	}
	a.opens = opens
	f.shared.attachments = append(f.shared.attachments, a)
	changesFD, err := f.shared.openChanges()
	if err != nil {
		f.shared.withdraw(a)
		_ = unix.Close(opensFD) // It is memory.
		return nil, err
	}
	return []int{changesFD, opensFD}, nil
}

// openChanges returns a new descriptor of the change table, and makes the table if there is none.
func (s *sharedTables) openChanges() (fd int, err error) {
	if s.changes == nil {
		s.changes, s.changesFD, err = calls.NewChangeTable()
	}
	if err != nil {
		return -1, err
	}
	return unix.FcntlInt(uintptr(s.changesFD), unix.F_DUPFD_CLOEXEC, 0)
}

func (s *sharedTables) withdraw(a *attachment) {
	if a.opens == nil {
		return
	}
	a.opens.Withdraw()
	a.opens.Unmap()
	a.opens = nil
	s.attachments = slices.DeleteFunc(s.attachments, func(each *attachment) bool { return each == a })
	if len(s.attachments) > 0 || s.changes == nil {
		return
	}
	s.changes.Unmap()
	_ = unix.Close(s.changesFD) // It is memory.
	s.changes = nil
}

func (s *sharedTables) withdrawAll() {
	for len(s.attachments) > 0 {
		s.withdraw(s.attachments[0])
	}
}

// mark comes before a change, and makes guests ask the server about all that a counter covers.
func (s *sharedTables) mark(counter calls.Counter) {
	if s.changes != nil && s.changes.Begin(counter) {
		s.marked = append(s.marked, counter)
	}
}

func (s *sharedTables) markFile(id fileID) { s.mark(calls.FileCounter(id.Inode)) }

// publish comes after a change, and lets guests cache its results.
func (s *sharedTables) publish() {
	if len(s.marked) > 0 {
		s.changes.Finish(s.marked)
		s.marked = s.marked[:0]
	}
}

// beforeNameGoes prepares for the removal, the replacement or the rename of a file.
func (s *sharedTables) beforeNameGoes(file calls.Attributes) {
	s.markFile(file.FileID)
	if kindOf(file) == unix.S_IFREG {
		s.adopt(func(open calls.OpenFile) bool { return open.ID == file.FileID })
	}
}

// beforeDirectoryMoves prepares for the rename of a directory, which changes the paths of all that is in it.
func (s *sharedTables) beforeDirectoryMoves(name string) {
	s.mark(calls.AllPaths)
	prefix := name + "/"
	s.adopt(func(open calls.OpenFile) bool { return strings.HasPrefix(open.Path, prefix) })
}

// adopt opens files for the machines that list them in their open tables, while their paths still lead to them.
// The caller has marked the change.
func (s *sharedTables) adopt(isWanted func(calls.OpenFile) bool) {
	for _, a := range s.attachments {
		for _, open := range a.opens.Adopt(isWanted) {
			if !isClean(open.Path) || !a.isMounted() {
				continue
			}
			request := &calls.Request{Arguments: calls.Arguments{File: open.ID}, Path: open.Path}
			_ = a.session.pinLocked(a.folder, request) // The machine's next use of the file reports it as stale.
		}
	}
}
