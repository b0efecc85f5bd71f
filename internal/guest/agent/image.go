package agent

import (
	"os"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
)

// Most distributions' login shells set PATH anew. This script sets it back.
const (
	keptPath      = "RAMET_PATH"
	keepingScript = "/etc/profile.d/00-ramet-path.sh"
)

func hasOwnPath(env map[string]string) bool {
	return env["PATH"] != "" && env["PATH"] != guest.DefaultPath
}

// prepareImage makes what an image may lack. If the disk is full, the sandbox starts without those things.
func prepareImage(accounts *accounts) {
	if err := unix.Mkdir("/tmp", 0); err == nil {
		_ = unix.Chmod("/tmp", 0o1777)
	}
	who, err := accounts.lookup("") // The empty name stands for the default user.
	if err != nil {
		return // Each command will say that the user is missing, and can name another.
	}
	if dir := accounts.defaults.Dir; dir != "" && !exists(dir) {
		if err := os.MkdirAll(dir, 0o755); err == nil {
			_ = os.Chown(dir, int(who.uid), int(who.gid))
		}
	}
	if hasOwnPath(accounts.defaults.Env) && !exists(keepingScript) {
		_ = os.WriteFile(keepingScript, []byte(`PATH=${`+keptPath+`:-$PATH}`+"\n"), 0o644)
	}
}
