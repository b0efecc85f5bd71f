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

	"golang.org/x/sys/unix"

	"ramet/internal/backend/microvm/control"
)

// generator is opened at once, since the guest's root may remove its name.
var randomDevice *os.File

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

func setUpKernel() error {
	err := mountAll(
		mount{"proc", "/proc", "proc", noPrograms, ""},
		mount{"sysfs", "/sys", "sysfs", noPrograms, ""},
		mount{"cgroup2", "/sys/fs/cgroup", "cgroup2", noPrograms, ""},
		mount{"dev", "/dev", "devtmpfs", unix.MS_NOSUID, "mode=755,size=1m"},
	)
	if err != nil {
		return err
	}
	modules, _ := filepath.Glob("/modules/*")
	for _, name := range modules {
		if err := loadModule(name); err != nil {
			return err
		}
	}
	randomDevice, err = os.Open("/dev/urandom")
	return err
}

// loadModule also removes the module's file, which takes memory.
func loadModule(name string) error {
	module, err := os.ReadFile(name)
	if err != nil {
		return err
	}
	if err := os.Remove(name); err != nil {
		return err
	}
	err = unix.InitModule(module, "")
	// ENODEV means that the module is for another CPU.
	if err != nil && err != unix.ENODEV {
		return fmt.Errorf("load %s: %w", name, err)
	}
	return nil
}

// device waits until the kernel has found the one that has a name in one of its files in /sys.
func device(pattern, name string) (string, error) {
	deadline := time.Now().Add(time.Minute)
	for time.Now().Before(deadline) {
		files, _ := filepath.Glob(pattern)
		for _, file := range files {
			found, _ := os.ReadFile(file)
			if strings.TrimSpace(string(found)) == name {
				return "/dev/" + filepath.Base(filepath.Dir(file)), nil
			}
		}
		time.Sleep(2 * time.Millisecond)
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
	if err := mountDisk(control.ToolsDisk, "/lib", "erofs", unix.MS_RDONLY, ""); err != nil {
		return err
	}
	if err := write("/proc/sys/kernel/modprobe", "/lib/modprobe"); err != nil {
		return err
	}
	lists, _ := filepath.Glob("/lib/modules/*/modules.devname")
	for _, list := range lists {
		makeDevicesOf(list)
	}
	if err := os.Chmod("/dev/fuse", 0o666); err != nil {
		return err
	}
	return os.Chmod("/dev/net/tun", 0o666)
}

// makeDevicesOf makes the devices whose first use loads a module.
func makeDevicesOf(list string) {
	content, _ := os.ReadFile(list)
	for line := range strings.Lines(string(content)) {
		var module, name string
		var major, minor uint32
		if _, err := fmt.Sscanf(line, "%s %s c%d:%d", &module, &name, &major, &minor); err != nil {
			continue
		}
		_ = os.MkdirAll(filepath.Dir("/dev/"+name), 0o755)
		_ = unix.Mknod("/dev/"+name, unix.S_IFCHR|0o600, int(unix.Mkdev(major, minor))) // It exists if its module is loaded.
	}
}

func setLimits() error {
	const manyFiles = 65536
	return errors.Join(
		// Memory that is only reserved costs nothing, as under gVisor.
		write("/proc/sys/vm/overcommit_memory", "1"),
		// Past this limit, pipes would shrink to two pages. They count as memory.
		write("/proc/sys/fs/pipe-user-pages-soft", "0"),
		write("/proc/sys/kernel/threads-max", "65536"),
		write("/proc/sys/net/ipv4/ping_group_range", "0 2147483647"),
		syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: manyFiles, Max: manyFiles}),
		// Cgroups count the processes.
		syscall.Setrlimit(unix.RLIMIT_NPROC, &syscall.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}),
	)
}

// write and read take fewer system calls than package os, which would also try to poll the file.
func write(name, value string) error {
	fd, err := unix.Open(name, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "write", Path: name, Err: err}
	}
	defer unix.Close(fd)
	if _, err := unix.Write(fd, []byte(value)); err != nil {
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
