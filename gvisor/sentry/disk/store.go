package disk

import (
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/sentry/fsimpl/tmpfs"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"

	"ramet/internal/storage/diskmeta"
	"ramet/internal/storage/diskmeta/btree"
)

// store is the tmpfs.Store whose nodes are parked pages of the disk.
type store struct {
	committed
	pages *pgalloc.MemoryFile
	meta  *diskmeta.Store
	// changed is set by a change to a name or an inode, which stays in memory until a commit.
	changed atomic.Bool
}

// committed is all that a saved state needs of a store.
type committed struct {
	Root  btree.Pointer
	Nodes uint64
}

func openStore(pages *pgalloc.MemoryFile, from committed) *store {
	s := &store{committed: from, pages: pages}
	s.meta = diskmeta.Open(s, from.Root)
	return s
}

func (s *store) Inode(ino uint64) (tmpfs.StoredInode, error) {
	inode, err := s.meta.Inode(ino)
	return tmpfs.StoredInode(inode), err
}

func (s *store) PutInode(ino uint64, inode tmpfs.StoredInode) error {
	return s.meta.PutInode(ino, (*diskmeta.Inode)(&inode))
}

func (s *store) DeleteInode(ino uint64) error { return s.meta.DeleteInode(ino) }

func (s *store) Lookup(dir uint64, name string) (tmpfs.StoredEntry, bool, error) {
	entry, found, err := s.meta.Lookup(dir, name)
	return tmpfs.StoredEntry(entry), found, err
}

func (s *store) Link(dir uint64, entry tmpfs.StoredEntry) error {
	s.changed.Store(true)
	return s.meta.Link(dir, diskmeta.Entry(entry))
}

func (s *store) Unlink(dir uint64, entry tmpfs.StoredEntry) error {
	s.changed.Store(true)
	return s.meta.Unlink(dir, diskmeta.Entry(entry))
}

func (s *store) ListAfter(dir uint64, after string, visit func(tmpfs.StoredEntry) error) error {
	return s.meta.ListAfter(dir, after, func(entry diskmeta.Entry) error { return visit(tmpfs.StoredEntry(entry)) })
}

func (s *store) Commit() error {
	root, err := s.meta.Commit(s)
	if err != nil {
		return err
	}
	s.Root = root
	return nil
}

// NoteChange is on the path of every write, so it seldom writes.
func (s *store) NoteChange() {
	if !s.changed.Load() {
		s.changed.Store(true)
	}
}

func (s *store) Bytes() uint64 { return s.Nodes * btree.PageSize }

// ReadPage implements btree.Reader.
func (s *store) ReadPage(address uint64, page []byte) error { return s.pages.ReadPages(page, address) }

// WritePage implements btree.Writer. No snapshot has a page that is not frozen.
func (s *store) WritePage(old uint64, page []byte) (uint64, error) {
	if old != 0 && !s.pages.IsFrozen(old) {
		return old, s.pages.WriteLive(page, old)
	}
	written, err := s.pages.WriteNewPage(page)
	if err != nil {
		return 0, err
	}
	s.pages.Park(written)
	s.Nodes++
	if old != 0 {
		s.FreePage(old)
	}
	return written.Start, nil
}

// FreePage implements btree.Writer.
func (s *store) FreePage(address uint64) {
	page := memmap.FileRange{Start: address, End: address + btree.PageSize}
	s.pages.Unpark(page)
	s.pages.DecRef(page)
	s.Nodes--
}
