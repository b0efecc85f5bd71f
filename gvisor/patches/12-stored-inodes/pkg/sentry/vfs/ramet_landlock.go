package vfs

// IsEmpty reports whether no Landlock rule names the slot's file.
func (s *LandlockFileSlot) IsEmpty() bool { return s.lookup() == nil }
