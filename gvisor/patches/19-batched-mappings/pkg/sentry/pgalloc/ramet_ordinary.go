package pgalloc

// IsOrdinaryFile tells the platform that a MemoryFile is not a device.
func (f *MemoryFile) IsOrdinaryFile() {}
