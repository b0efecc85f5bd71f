package kernfs

// HasLandlockRule reports whether a rule names the inode, which must then not be replaced by a new one for the same file.
func (i *InodeWatches) HasLandlockRule() bool { return !i.landlock.IsEmpty() }
