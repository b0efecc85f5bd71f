package agent

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"ramet/internal/guest/wire"
)

// dropSetuid has set-id bits and file capabilities count for nothing. Unlike no_new_privs, a mount's
// flag also holds for the processes that run already, which a command could have start sudo for it.
func dropSetuid(_ *struct{}, _ *wire.Stream) error {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(string(readSmall("/proc/self/mounts"))) {
		// The others are most often the kernel's own, on which no program lies, and some of those refuse.
		if fields := strings.Fields(line); len(fields) > 1 {
			_ = remountNosuid(unescape.Replace(fields[1]))
		}
	}
	if err := remountNosuid("/"); err != nil {
		return fmt.Errorf("mount / with nosuid: %w", err)
	}
	return nil
}

func remountNosuid(mountPoint string) error {
	var mount unix.Statfs_t
	if err := unix.Statfs(mountPoint, &mount); err != nil {
		return err
	}
	if mount.Flags&unix.ST_NOSUID != 0 {
		return nil
	}
	// These have the same numbers as mount's own flags.
	kept := uintptr(mount.Flags) & (unix.ST_RDONLY | unix.ST_NODEV | unix.ST_NOEXEC | unix.ST_NOATIME)
	return unix.Mount("", mountPoint, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_NOSUID|kept, "")
}
