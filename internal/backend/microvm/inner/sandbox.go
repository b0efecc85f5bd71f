package inner

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/microvm/control"
	"ramet/internal/guest"
)

// enterArgument has this program finish the agent's namespaces from inside, and then become the agent.
const enterArgument = "enter"

const blockSize = 4096

// boot lays the disk over the image, and starts the agent there.
func (m *machine) boot(memoryBytes uint64) error {
	err := errors.Join(offerModules(), setLimits(), setUpNetwork(), mountDisk(control.AgentDisk, "/agent", "erofs", unix.MS_RDONLY, ""),
		mountDisk(control.ImageDisk, "/image", "erofs", unix.MS_RDONLY, ""))
	if err != nil {
		return err
	} else if err := mountDisk(control.OwnDisk, diskDir, "ext4", unix.MS_NOATIME, "discard"); err != nil {
		return fmt.Errorf("mounts: manifest: %w", err)
	}
	// Without these three, the upper directory alone says what has changed.
	const layers = "lowerdir=/image,upperdir=" + upperDir + ",workdir=" + diskDir + "/work,redirect_dir=off,metacopy=off,index=off,xino=on"
	if err := cmp.Or(os.MkdirAll(upperDir, 0o755), os.MkdirAll(diskDir+"/work", 0o755), mountAll(mount{"root", rootDir, "overlay", unix.MS_NOATIME, layers})); err != nil {
		return err
	}
	channel, channelErr := openPort(control.ChannelPort, unix.O_NONBLOCK)
	null, nullErr := os.Open(os.DevNull)
	if err := errors.Join(channelErr, nullErr, enableControllers("/sys/fs/cgroup"), os.Mkdir(sandboxCgroup, 0o755)); err != nil {
		return err
	}
	group, err := os.Open(sandboxCgroup)
	if err != nil {
		return err
	}
	m.agent, err = os.StartProcess("/init", []string{"/init", enterArgument, strconv.FormatUint(memoryBytes, 10)}, &os.ProcAttr{
		Env:   []string{},
		Files: []*os.File{null, null, os.Stderr, guest.ChannelInFD: channel, guest.ChannelOutFD: channel},
		Sys:   &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Unshareflags: unix.CLONE_NEWNS | unix.CLONE_NEWCGROUP, UseCgroupFD: true, CgroupFD: int(group.Fd()), Setsid: true},
	})
	if err != nil {
		return err
	}
	go func() {
		ended, _ := m.agent.Wait()
		Stop(fmt.Errorf("the agent ended with %v", ended))
	}()
	return errors.Join(channel.Close(), null.Close(), group.Close())
}

// Stop ends the machine.
func Stop(reason error) {
	fmt.Fprintln(os.Stderr, "init:", reason)
	if os.Getpid() == 1 {
		_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART) // QEMU then exits.
	}
	os.Exit(1)
}

func enableControllers(group string) error {
	return write(group+"/cgroup.subtree_control", "+"+strings.Join(strings.Fields(read(group+"/cgroup.controllers")), " +"))
}

func enterSandbox() error {
	memoryBytes, err := strconv.ParseUint(os.Args[2], 10, 64)
	agent, agentErr := unix.Open("/agent/ramet-guest", unix.O_PATH|unix.O_CLOEXEC, 0) // No path in the sandbox leads to it.
	if err := errors.Join(err, agentErr); err != nil {
		return err
	}
	_ = os.Mkdir(diskDir+"/docker", 0o710) // Docker cannot keep its overlays on another, so it gets a part of the disk itself.
	lent := make(map[string]int)
	for target, source := range map[string]string{"/var/lib/docker": diskDir + "/docker", "/lib/modules": "/lib/modules"} {
		lent[target], _ = unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	}
	if err := errors.Join(unix.Chdir(rootDir), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), unix.Chdir("/")); err != nil {
		return err
	}
	for target, tree := range lent {
		if own, err := os.ReadDir(target); err == nil && len(own) == 0 { // Nothing of the sandbox's may be covered.
			_ = unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS) // Only Docker would miss it.
		}
	}
	err = mountAll(
		mount{"proc", "/proc", "proc", noPrograms, ""}, mount{"sysfs", "/sys", "sysfs", noPrograms, ""},
		mount{"cgroup2", "/sys/fs/cgroup", "cgroup2", noPrograms, ""}, mount{"dev", "/dev", "devtmpfs", unix.MS_NOSUID, "size=1m"},
		mount{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "newinstance,ptmxmode=0666"},
		mount{"shm", "/dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, fmt.Sprint("mode=1777,size=", memoryBytes/2)},
	)
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		err = cmp.Or(err, os.Symlink("/proc/self/fd"+target, "/dev/"+name))
	}
	if err := cmp.Or(err, arrangeCgroups(memoryBytes), unix.SetNonblock(guest.ChannelInFD, true)); err != nil {
		return err
	}
	return syscall.Exec(fmt.Sprint("/proc/self/fd/", agent), []string{"ramet-guest"}, nil)
}

// arrangeCgroups holds the commands to the sandbox's memory, so that the kernel and the agent always have the rest.
func arrangeCgroups(memoryBytes uint64) error {
	const root = "/sys/fs/cgroup"
	return errors.Join(
		os.Mkdir(root+agentCgroup, 0o755), write(root+agentCgroup+"/cgroup.procs", "0"), enableControllers(root),
		os.Mkdir(root+commandsCgroup, 0o755), write(root+commandsCgroup+"/memory.max", strconv.FormatUint(memoryBytes, 10)),
		write("/proc/sys/kernel/shmall", strconv.FormatUint(memoryBytes/2/blockSize, 10)),
	)
}
