package inner

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/microvm/control"
	"ramet/internal/guest"
)

// generator is opened at once, since the guest's root may remove its name.
var generator *os.File

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		_ = os.MkdirAll(m.target, 0o755) // The mount says so.
		if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
			return &os.PathError{Op: "mount", Path: m.target, Err: err}
		}
	}
	return nil
}

const noPrograms = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

func setUpKernel() (err error) {
	err = mountAll(mount{"proc", "/proc", "proc", noPrograms, ""}, mount{"sysfs", "/sys", "sysfs", noPrograms, ""},
		mount{"cgroup2", "/sys/fs/cgroup", "cgroup2", noPrograms, ""}, mount{"dev", "/dev", "devtmpfs", unix.MS_NOSUID, "mode=755,size=1m"})
	if err != nil {
		return err
	}
	modules, _ := filepath.Glob("/modules/*")
	for _, name := range modules {
		module, err := os.ReadFile(name)
		if err := errors.Join(err, os.Remove(name)); err != nil {
			return err
		} else if err := unix.InitModule(module, ""); err != nil && err != unix.ENODEV { // That is for another CPU.
			return fmt.Errorf("load %s: %w", name, err)
		}
	}
	generator, err = os.Open("/dev/urandom")
	return err
}

// device waits until the kernel has found the one that has a name in one of its files in /sys.
func device(pattern, name string) (string, error) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		files, _ := filepath.Glob(pattern)
		for _, file := range files {
			if found, _ := os.ReadFile(file); strings.TrimSpace(string(found)) == name {
				return "/dev/" + filepath.Base(filepath.Dir(file)), nil
			}
		}
	}
	return "", fmt.Errorf("found no device named %s", name)
}

func openPort(name string, flags int) (*os.File, error) {
	path, err := device("/sys/class/virtio-ports/*/name", name)
	if err != nil {
		return nil, err
	}
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC|flags, 0)
	return os.NewFile(uintptr(fd), name), os.NewSyscallError("open", err)
}

func mountDisk(name, target, kind string, flags uintptr, options string) error {
	path, err := device("/sys/block/*/serial", name)
	if err != nil {
		return err
	}
	return mountAll(mount{path, target, kind, flags, options})
}

// offerModules lets the kernel load one when a program needs it, as udev and modprobe would.
func offerModules() error {
	err := errors.Join(mountDisk(control.ToolsDisk, "/lib", "erofs", unix.MS_RDONLY, ""), write("/proc/sys/kernel/modprobe", "/lib/modprobe"))
	lists, _ := filepath.Glob("/lib/modules/*/modules.devname")
	for _, list := range lists {
		content, _ := os.ReadFile(list)
		for line := range strings.Lines(string(content)) {
			var module, name string
			var major, minor uint32
			if _, err := fmt.Sscanf(line, "%s %s c%d:%d", &module, &name, &major, &minor); err == nil {
				_ = os.MkdirAll(filepath.Dir("/dev/"+name), 0o755)
				_ = unix.Mknod("/dev/"+name, unix.S_IFCHR|0o600, int(unix.Mkdev(major, minor))) // It exists if its module is loaded.
			}
		}
	}
	return errors.Join(err, os.Chmod("/dev/fuse", 0o666), os.Chmod("/dev/net/tun", 0o666))
}

func setLimits() error {
	const manyFiles = 65536
	return errors.Join(
		write("/proc/sys/vm/overcommit_memory", "1"),    // Memory that is only reserved costs nothing, as under gVisor.
		write("/proc/sys/fs/pipe-user-pages-soft", "0"), // Past it, pipes would shrink to two pages. They count as memory.
		write("/proc/sys/kernel/threads-max", "65536"), write("/proc/sys/net/ipv4/ping_group_range", "0 2147483647"),
		syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: manyFiles, Max: manyFiles}),
		syscall.Setrlimit(unix.RLIMIT_NPROC, &syscall.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}), // Cgroups count them.
	)
}

// setUpNetwork needs no ARP, since the vmm takes every frame.
func setUpNetwork() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(socket), "network")
	defer file.Close()
	set := func(name string, request uint, fill func(*unix.Ifreq)) error {
		ifreq, _ := unix.NewIfreq(name) // The names are short.
		fill(ifreq)
		return unix.IoctlIfreq(socket, request, ifreq)
	}
	address := func(bytes []byte) func(*unix.Ifreq) {
		return func(ifreq *unix.Ifreq) { _ = ifreq.SetInet4Addr(bytes) } // It has four bytes.
	}
	anywhere := unix.RawSockaddrInet4{Family: unix.AF_INET}
	route := struct { // an rtentry
		_                          uint64
		destination, gateway, mask unix.RawSockaddrInet4
		flags                      uint16
		_                          [62]byte
	}{destination: anywhere, gateway: unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: guest.GatewayAddress}, mask: anywhere, flags: unix.RTF_UP | unix.RTF_GATEWAY}
	return errors.Join(
		write("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", "1"),
		set("lo", unix.SIOCSIFFLAGS, func(ifreq *unix.Ifreq) { ifreq.SetUint16(unix.IFF_UP) }),
		set("eth0", unix.SIOCSIFADDR, address(guest.Address[:])),
		set("eth0", unix.SIOCSIFNETMASK, address([]byte{255, 255, 255, 256 - 1<<(32-guest.PrefixLength)})),
		set("eth0", unix.SIOCSIFFLAGS, func(ifreq *unix.Ifreq) { ifreq.SetUint16(unix.IFF_UP | unix.IFF_NOARP) }),
		ioctl(file, unix.SIOCADDRT, unsafe.Pointer(&route)),
	)
}

// These two take fewer system calls than package os, which would also try to poll the file.

func write(name, value string) error {
	fd, err := unix.Open(name, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(value))
		_ = unix.Close(fd)
	}
	if err != nil {
		return &os.PathError{Op: "write", Path: name, Err: err}
	}
	return nil
}

// read returns the first page of a file, or nothing.
func read(name string) string {
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var content [4096]byte
	n, _ := unix.Read(fd, content[:])
	return string(content[:max(n, 0)])
}

// numbersIn reads a file of "key number" lines.
func numbersIn(name string) map[string]uint64 {
	numbers := make(map[string]uint64)
	for line := range strings.Lines(read(name)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		numbers[key], _ = strconv.ParseUint(value, 10, 64)
	}
	return numbers
}
