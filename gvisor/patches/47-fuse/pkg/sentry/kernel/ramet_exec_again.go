package kernel

// again loads the program anew after a stop, which may have ended a wait for a FUSE daemon. A load that has failed has changed nothing.
func (r *runExecveAfterExecveCredsLock) again() taskRunState {
	if r.executable != nil {
		r.executable.IncRef() // The attempt that has failed drops its reference.
	}
	return r
}
