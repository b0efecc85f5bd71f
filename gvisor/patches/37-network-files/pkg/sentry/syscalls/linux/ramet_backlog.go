package linux

import "gvisor.dev/gvisor/pkg/sentry/kernel"

// maxBacklog returns net.core.somaxconn of the task's namespace.
func maxBacklog(t *kernel.Task) uint32 {
	if stack, ok := t.NetworkContext().(interface{ MaxBacklog() uint32 }); ok {
		return stack.MaxBacklog()
	}
	return maxListenBacklog
}
