package launcher

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// makeReadOnly is for sentries that run as the jail's owner. The launcher then has mounts of its own.
func (j *jail) makeReadOnly() error {
	var mounted unix.Statfs_t
	if err := unix.Statfs(j.root, &mounted); err != nil {
		return err
	}
	if err := unix.Mount(j.root, j.root, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	locked := uintptr(mounted.Flags) & (unix.MS_NOSUID | unix.MS_NODEV) // A user namespace may not clear them.
	return unix.Mount("", j.root, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|locked, "")
}

// cacheInHugePages reads a program that is not cached, as after a reboot, in a way that gives it huge pages.
// A new process then maps it with a few faults in place of hundreds. Where that fails, starts are only slower.
func cacheInHugePages(program string) {
	file, err := os.Open(program)
	if err != nil {
		return
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return
	}
	mapping, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return
	}
	_ = unix.Madvise(mapping, unix.MADV_HUGEPAGE)
	_ = unix.Madvise(mapping, unix.MADV_POPULATE_READ)
	_ = unix.Munmap(mapping)
}

// writeProcFiles writes the few files of /proc that a sentry reads as it starts.
func (j *jail) writeProcFiles() error {
	unix.Umask(0o022)
	minAddress, err := os.ReadFile("/proc/sys/vm/mmap_min_addr")
	if err != nil {
		return err
	}
	cpuInfo, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		return err
	}
	firstCPU, _, _ := strings.Cut(string(cpuInfo), "\n\n")
	auxv, err := hardwareAuxv()
	if err != nil {
		return err
	}
	contents := map[string][]byte{
		"sys/vm/mmap_min_addr": minAddress,
		"cpuinfo":              []byte(firstCPU + "\n"),
		"self/auxv":            auxv,
		"self/maps":            nil, // Systrap then tries another random address if its first is taken.
	}
	for name, content := range contents {
		name = filepath.Join(j.root, "proc", name)
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(name, content, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// hardwareAuxv encodes only the CPU's capabilities, since the other entries would give away the launcher's addresses.
func hardwareAuxv() ([]byte, error) {
	const atHWCap, atHWCap2 = 16, 26
	auxv, err := unix.Auxv()
	if err != nil {
		return nil, err
	}
	var encoded []byte
	for _, entry := range auxv {
		if entry[0] == atHWCap || entry[0] == atHWCap2 {
			encoded = binary.LittleEndian.AppendUint64(encoded, uint64(entry[0]))
			encoded = binary.LittleEndian.AppendUint64(encoded, uint64(entry[1]))
		}
	}
	return encoded, nil
}

// addDevices gives this thread, and so its child, a jail of its own with a /dev.
func (j *jail) addDevices(devices map[string]uint64, uid int) error {
	dir := filepath.Join(j.root, "dev")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return err
	}
	if err := unix.Mount("dev", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NOEXEC, "mode=0755,size=4k"); err != nil {
		return err
	}
	for name, number := range devices {
		name = filepath.Join(dir, filepath.Base(name))
		if err := unix.Mknod(name, unix.S_IFCHR|0o600, int(number)); err != nil {
			return err
		}
		if err := os.Chown(name, uid, uid); err != nil {
			return err
		}
	}
	return nil
}
