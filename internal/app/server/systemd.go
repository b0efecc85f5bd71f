package server

import (
	"net"
	"os"
)

func tellSystemdReady() {
	if systemd, err := net.Dial("unixgram", os.Getenv("NOTIFY_SOCKET")); err == nil {
		_, _ = systemd.Write([]byte("READY=1")) // It says so itself if this does not come.
		_ = systemd.Close()
	}
}
