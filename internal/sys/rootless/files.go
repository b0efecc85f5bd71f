package rootless

import "golang.org/x/sys/unix"

// VolumeOwner is the built-in templates' user, and the first of most images.
const VolumeOwner = 1000

// GuestOwner returns whose a volume's file is to a guest. Without root no file can be given away, so all are VolumeOwner's.
func GuestOwner(uid, gid uint32) (uint32, uint32) {
	if Is() && uid == uint32(ownUID) {
		return VolumeOwner, VolumeOwner
	}
	return uid, gid
}

// HostOwner returns what to pass to chown, which without root is to change nothing.
func HostOwner(uid, gid int) (int, int) {
	if Is() {
		return -1, -1
	}
	return uid, gid
}

// HostMode returns the mode to give a volume's file on the host, so that a server without root does not lock itself out.
// kind is the file's S_IFMT bits.
func HostMode(mode, kind uint32) uint32 {
	if !Is() {
		return mode
	}
	if kind == unix.S_IFDIR {
		return mode | 0o700
	}
	return mode | 0o600
}
