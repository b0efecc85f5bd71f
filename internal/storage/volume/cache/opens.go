package cache

// Claim is a file that the guest has open without having called the server. Its zero value is none.
type Claim struct {
	tables *tables
	slot   int
}

// Claim does what a call to Open would, if the file is current and the mount's calls.OpenTable has room.
// The caller passes the result to Release, whether or not the file is open.
func (m *Mount) Claim(task Task, path string, file *File) (claim Claim, isOpen bool) {
	if !m.IsCurrent(task, file) {
		return Claim{}, false
	}
	// A Close that the server has yet to read would undo its adoption of the same file.
	if m.cache.link.HasUnconfirmedClose() && !m.connect(task) {
		return Claim{}, false
	}
	if !m.lock(task) {
		return Claim{}, false
	}
	defer m.unlock()
	slot, isAdded := m.tables.opens.Add(file.FileID, path)
	if !isAdded {
		return Claim{}, false
	}
	// This check must come after the Add, as calls.OpenTable explains.
	return Claim{tables: m.tables, slot: slot}, m.isCurrentLocked(file)
}

// Release ends a claim. If the server may have adopted the file, the caller sends it a calls.Close.
func (m *Mount) Release(claim Claim) (mayBeAdopted bool) {
	if claim == (Claim{}) {
		return false
	}
	m.cache.mu.Lock()
	defer m.unlock()
	if claim.tables.opens == nil {
		return true
	}
	return claim.tables.opens.Remove(claim.slot)
}
