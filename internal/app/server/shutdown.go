package server

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"time"
)

// hostIsGoingDown reports whether the sandboxes' processes are about to end with the server's, however that was started.
func hostIsGoingDown(ctx context.Context) bool {
	if os.Getpid() == 1 { // A container ends with its first process.
		return true
	}
	if outputOf(ctx, "systemctl", "is-system-running") == "stopping" {
		return true
	}
	// Without systemd, the run level to halt is 0, and the one to reboot is 6.
	levels := outputOf(ctx, "runlevel")
	return strings.HasSuffix(levels, " 0") || strings.HasSuffix(levels, " 6")
}

// outputOf is empty if the host lacks the program.
func outputOf(ctx context.Context, program string, args ...string) string {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	output, _ := exec.CommandContext(ctx, program, args...).Output() // systemctl fails unless all is well.
	return strings.TrimSpace(string(output))
}
