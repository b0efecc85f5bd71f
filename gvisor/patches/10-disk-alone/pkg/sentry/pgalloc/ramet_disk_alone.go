package pgalloc

// Freeze does what a save would, and writes no state. It has the same preconditions.
func (f *MemoryFile) Freeze() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.freezeLocked()
}
