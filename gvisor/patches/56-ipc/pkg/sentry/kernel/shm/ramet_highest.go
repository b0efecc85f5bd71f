package shm

// HighestID is the result of IPC_INFO and SHM_INFO.
func (r *Registry) HighestID() uintptr { return uintptr(r.reg.HighestID()) }
