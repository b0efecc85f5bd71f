package backend

import "ramet/internal/sandbox"

// MayBeSandbox reports whether a recovered machine is alive, and lacks the idle priority of a pool's.
func MayBeSandbox(recovered sandbox.Machine) bool {
	m, isWhole := recovered.(*machine)
	return isWhole && m.alive() && !m.group.IsIdle()
}
