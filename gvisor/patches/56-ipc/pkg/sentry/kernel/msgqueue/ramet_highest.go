package msgqueue

// HighestID is the result of IPC_INFO and MSG_INFO.
func (r *Registry) HighestID() uintptr { return uintptr(r.reg.HighestID()) }
