package kernel

// OwnsRecordLocks implements lock.Process.
func (*FDTable) OwnsRecordLocks() {}
