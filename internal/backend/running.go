package backend

import "ramet/internal/backend/protocol"

// IsRunning reports whether a machine's process lives. Recover must have been called.
func (b *Runtime) IsRunning(machineID string) bool {
	for _, launcher := range b.allLaunchers() {
		if launcher.isRunning(machineID) {
			return true
		}
	}
	return false
}

func (l *launcherClient) isRunning(id string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	files := l.held[id]
	return files != nil && !exited(uintptr(files[protocol.HeldProcess]))
}
