package server

import (
	"context"
	"net"
	"os"
	"os/exec"
	"strings"
	"time"
)

func tellSystemdReady() {
	if systemd, err := net.Dial("unixgram", os.Getenv("NOTIFY_SOCKET")); err == nil {
		_, _ = systemd.Write([]byte("READY=1")) // It says so itself if this does not come.
		_ = systemd.Close()
	}
}

// isShuttingDown asks systemd about the host, if that has started the server.
func isShuttingDown(ctx context.Context) bool {
	if os.Getenv("INVOCATION_ID") == "" {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	state, _ := exec.CommandContext(ctx, "systemctl", "is-system-running").Output() // It fails unless all is well.
	return strings.TrimSpace(string(state)) == "stopping"
}
