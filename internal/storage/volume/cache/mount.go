package cache

import (
	"time"

	"ramet/internal/storage/volume/calls"
)

// Mount is one volume as a guest has mounted it. Its paths are those of package calls.
type Mount struct {
	cache *Cache
	key   string

	// tables is nil while the mount has none.
	tables *tables
	// refusedOn is the connection on which the server has refused tables, or zero.
	refusedOn uint64
	// epoch is part of every stamp and key, so a new one voids all that is cached. No two mounts have the same.
	epoch uint64

	listingCredit, contentCredit credit
}

// tables is the memory that one server shares for one mount. Both pointers are nil once it has been unmapped.
type tables struct {
	changes *calls.ChangeTable
	opens   *calls.OpenTable
	// connection is the number of that server's socket.
	connection uint64
	leaseEnd   time.Time
}

// Stamp says when something was asked of the server. Its zero value is never current.
type Stamp struct {
	epoch uint64
	// change is the number of the volume's last change.
	change uint64
}

// File is what a path led to, as of a stamp.
type File struct {
	calls.Attributes
	Stamp Stamp
}

// lock takes the cache's lock, and reports whether the mount has tables that can be trusted.
// If it does not, the lock is not held.
func (m *Mount) lock(task Task) bool {
	m.cache.mu.Lock()
	if m.hasTablesLocked() && time.Until(m.tables.leaseEnd) > 0 {
		return true
	}
	isRefused := m.refusedOn != 0 && m.refusedOn == m.cache.link.Connections()
	m.unlock()
	if isRefused || !m.connect(task) {
		return false
	}
	// The server has answered since the caller began, so the tables are good for it even if the lease is over again.
	m.cache.mu.Lock()
	if m.hasTablesLocked() {
		return true
	}
	m.unlock()
	return false
}

func (m *Mount) unlock() { m.cache.mu.Unlock() }

// hasTablesLocked unmaps tables that no server keeps up any more.
func (m *Mount) hasTablesLocked() bool {
	t := m.tables
	if t == nil {
		return false
	}
	if t.connection == m.cache.link.Connections() && !t.opens.IsWithdrawn() {
		return true
	}
	t.changes.Unmap()
	t.opens.Unmap()
	*t = tables{}
	m.tables = nil
	return false
}

// connect renews the lease of the mount's tables, or gets new ones.
func (m *Mount) connect(task Task) (isConnected bool) {
	m.cache.connecting.Lock()
	defer m.cache.connecting.Unlock()
	m.cache.mu.Lock()
	hasTables := m.hasTablesLocked()
	m.unlock()
	if hasTables {
		return m.renew(task)
	}
	return m.attach(task)
}

// renew makes sure that the server is there, and still lets this guest have the mount.
func (m *Mount) renew(task Task) (isRenewed bool) {
	leaseEnd := time.Now().Add(calls.TableLease)
	reply := m.call(task, calls.Stat, "", nil, nil)
	m.cache.mu.Lock()
	defer m.unlock()
	if reply.Errno != 0 || !m.hasTablesLocked() {
		return false
	}
	m.tables.leaseEnd = leaseEnd
	return true
}

func (m *Mount) attach(task Task) (isAttached bool) {
	connection := m.cache.link.Connections()
	leaseEnd := time.Now().Add(calls.TableLease)
	reply := m.call(task, calls.Attach, "", nil, nil)
	defer reply.CloseDescriptors()
	t := mapTables(reply.Descriptors)
	m.cache.mu.Lock()
	defer m.unlock()
	if t == nil {
		m.refusedOn = connection
		return false
	}
	t.connection = reply.Connection
	t.leaseEnd = leaseEnd
	m.tables = t
	m.forgetLocked()
	return true
}

// mapTables returns nil if it cannot.
func mapTables(descriptors []int) *tables {
	if len(descriptors) != 2 {
		return nil
	}
	changes, err := calls.MapChangeTable(descriptors[0])
	if err != nil {
		return nil
	}
	opens, err := calls.MapOpenTable(descriptors[1])
	if err != nil {
		changes.Unmap()
		return nil
	}
	return &tables{changes: changes, opens: opens}
}

func (m *Mount) expireLocked() {
	m.refusedOn = 0
	if m.hasTablesLocked() {
		m.tables.leaseEnd = time.Time{}
	}
}

// Forget voids all stamps that have been given out.
func (m *Mount) Forget() {
	m.cache.mu.Lock()
	defer m.unlock()
	m.forgetLocked()
}

func (m *Mount) forgetLocked() {
	m.cache.epochs++
	m.epoch = m.cache.epochs
}

// Now returns the stamp for the answer to a call that is about to be made, and that finds its file by path alone.
func (m *Mount) Now(task Task) Stamp {
	if !m.lock(task) {
		return Stamp{}
	}
	defer m.unlock()
	return m.nowLocked()
}

func (m *Mount) nowLocked() Stamp { return Stamp{epoch: m.epoch, change: m.tables.changes.Last()} }

// IsCurrent reports whether a file's path still leads to it, and nothing about it has changed.
func (m *Mount) IsCurrent(task Task, file *File) bool {
	if !m.lock(task) {
		return false
	}
	defer m.unlock()
	return m.isCurrentLocked(file)
}

// IsInPlace is IsCurrent, but allows that a directory's entries have changed. That is enough for a path through it.
func (m *Mount) IsInPlace(task Task, file *File) bool {
	if !m.lock(task) {
		return false
	}
	defer m.unlock()
	return m.isInPlaceLocked(file.Inode, file.Stamp)
}

func (m *Mount) isInPlaceLocked(inode uint64, stamp Stamp) bool {
	if stamp.epoch != m.epoch {
		return false
	}
	changes := m.tables.changes
	return !changes.ChangedAfter(calls.AllPaths, stamp.change) && !changes.ChangedAfter(calls.FileCounter(inode), stamp.change)
}

func (m *Mount) isCurrentLocked(file *File) bool {
	if !m.isInPlaceLocked(file.Inode, file.Stamp) {
		return false
	}
	return !isDirectory(&file.Attributes) || !m.tables.changes.ChangedAfter(calls.EntriesCounter(file.Inode), file.Stamp.change)
}

func (m *Mount) call(task Task, op calls.Op, path string, data, into []byte) calls.Reply {
	request := calls.Request{Arguments: calls.Arguments{Op: op}, Mount: m.key, Path: path, Data: data}
	return m.cache.call(task, &request, into)
}
