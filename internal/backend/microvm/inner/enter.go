package inner

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
)

// enterArgument has this program finish the agent's namespaces from inside, and then become the agent.
const enterArgument = "enter"

// enterSandbox runs in the agent's new namespaces. It returns only with an error.
func enterSandbox() error {
	memoryBytes, err := strconv.ParseUint(os.Args[2], 10, 64)
	if err != nil {
		return err
	}
	// No path in the sandbox leads to the agent's program.
	agent, err := unix.Open("/agent/ramet-guest", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	trees := cloneTreesForDocker()
	if err := switchRoot(); err != nil {
		return err
	}
	attachTrees(trees)
	if err := mountSystemDirs(memoryBytes); err != nil {
		return err
	}
	if err := arrangeCgroups(memoryBytes); err != nil {
		return err
	}
	if err := unix.SetNonblock(guest.ChannelInFD, true); err != nil {
		return err
	}
	return syscall.Exec(fmt.Sprint("/proc/self/fd/", agent), []string{"ramet-guest"}, nil)
}

// cloneTreesForDocker returns detached mounts by their places in the sandbox. Only Docker would miss them, so there is no error.
func cloneTreesForDocker() map[string]int {
	// Docker cannot keep its overlays on another overlay, so it gets a part of the disk itself.
	_ = os.Mkdir(diskDir+"/docker", 0o710)
	sources := map[string]string{"/var/lib/docker": diskDir + "/docker", "/lib/modules": "/lib/modules"}
	trees := make(map[string]int)
	for target, source := range sources {
		trees[target], _ = unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	}
	return trees
}

// attachTrees mounts only over empty directories, since nothing of the sandbox's may be covered.
func attachTrees(trees map[string]int) {
	for target, tree := range trees {
		entries, err := os.ReadDir(target)
		if err == nil && len(entries) == 0 {
			_ = unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
		}
	}
}

func switchRoot() error {
	if err := unix.Chdir(rootDir); err != nil {
		return err
	}
	if err := unix.Mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return err
	}
	if err := unix.Chroot("."); err != nil {
		return err
	}
	return unix.Chdir("/")
}

func mountSystemDirs(memoryBytes uint64) error {
	err := mountAll(
		mount{"proc", "/proc", "proc", noPrograms, ""},
		mount{"sysfs", "/sys", "sysfs", noPrograms, ""},
		mount{"cgroup2", "/sys/fs/cgroup", "cgroup2", noPrograms, ""},
		mount{"dev", "/dev", "devtmpfs", unix.MS_NOSUID, "size=1m"},
		mount{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "newinstance,ptmxmode=0666"},
		mount{"shm", "/dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, fmt.Sprint("mode=1777,size=", memoryBytes/2)},
	)
	if err != nil {
		return err
	}
	return errors.Join(
		os.Symlink("/proc/self/fd", "/dev/fd"),
		os.Symlink("/proc/self/fd/0", "/dev/stdin"),
		os.Symlink("/proc/self/fd/1", "/dev/stdout"),
		os.Symlink("/proc/self/fd/2", "/dev/stderr"),
	)
}

// arrangeCgroups holds the commands to the sandbox's memory, so that the kernel and the agent always have the rest.
func arrangeCgroups(memoryBytes uint64) error {
	const root = "/sys/fs/cgroup"
	// A cgroup can have controllers for its children only once it has no process itself.
	if err := os.Mkdir(root+agentCgroup, 0o755); err != nil {
		return err
	}
	if err := write(root+agentCgroup+"/cgroup.procs", "0"); err != nil {
		return err
	}
	if err := enableControllers(root); err != nil {
		return err
	}
	if err := os.Mkdir(root+commandsCgroup, 0o755); err != nil {
		return err
	}
	if err := write(root+commandsCgroup+"/memory.max", strconv.FormatUint(memoryBytes, 10)); err != nil {
		return err
	}
	return write("/proc/sys/kernel/shmall", strconv.FormatUint(memoryBytes/2/blockSize, 10))
}
