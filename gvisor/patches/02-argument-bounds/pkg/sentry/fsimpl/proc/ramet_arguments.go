package proc

import (
	"fmt"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
)

// argumentBounds returns the four fields of /proc/PID/stat that say where a
// task's arguments and environment lie. As on Linux, they are zero for a
// reader that may not trace the task.
func argumentBounds(ctx context.Context, t *kernel.Task) string {
	mm := getMM(t)
	if mm == nil || !kernel.ContextCanTrace(ctx, t, false) {
		return "0 0 0 0"
	}
	return fmt.Sprintf("%d %d %d %d", mm.ArgvStart(), mm.ArgvEnd(), mm.EnvvStart(), mm.EnvvEnd())
}
