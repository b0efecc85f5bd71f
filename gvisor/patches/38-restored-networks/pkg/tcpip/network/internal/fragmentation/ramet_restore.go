package fragmentation

import "gvisor.dev/gvisor/pkg/tcpip"

// Restore follows a load, which leaves the job without its lock and its function. It may be called more than once.
func (f *Fragmentation) Restore() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.releaseJob.Cancel()
	f.releaseJob = tcpip.NewJob(f.clock, &f.mu, f.releaseReassemblersLocked)
	if !f.rList.Empty() {
		f.releaseJob.Schedule(f.timeout)
	}
}
