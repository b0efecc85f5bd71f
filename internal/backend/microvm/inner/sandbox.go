package inner

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/microvm/control"
	"ramet/internal/guest"
)

const blockSize = 4096

// boot lays the disk over the image, and starts the agent there.
func (m *machine) boot(memoryBytes uint64) error {
	for _, step := range []func() error{offerModules, setLimits, setUpNetwork, mountRoot} {
		if err := step(); err != nil {
			return err
		}
	}
	return m.startAgent(memoryBytes)
}

func mountRoot() error {
	if err := mountDisk(control.AgentDisk, "/agent", "erofs", unix.MS_RDONLY, ""); err != nil {
		return err
	}
	if err := mountDisk(control.ImageDisk, "/image", "erofs", unix.MS_RDONLY, ""); err != nil {
		return err
	}
	if err := mountDisk(control.OwnDisk, diskDir, "ext4", unix.MS_NOATIME, "discard"); err != nil {
		return fmt.Errorf("mounts: manifest: %w", err)
	}
	const workDir = diskDir + "/work"
	for _, dir := range []string{upperDir, workDir} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	// With these three features off, the upper directory alone says what has changed.
	const options = "lowerdir=/image,upperdir=" + upperDir + ",workdir=" + workDir + ",redirect_dir=off,metacopy=off,index=off,xino=on"
	return mountAll(mount{"root", rootDir, "overlay", unix.MS_NOATIME, options})
}

func (m *machine) startAgent(memoryBytes uint64) error {
	channel, err := openPort(control.ChannelPort, unix.O_NONBLOCK)
	if err != nil {
		return err
	}
	defer channel.Close()
	imageFailures, err := relayImageFailures()
	if err != nil {
		return err
	}
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer null.Close()
	if err := enableControllers("/sys/fs/cgroup"); err != nil {
		return err
	}
	if err := os.Mkdir(sandboxCgroup, 0o755); err != nil {
		return err
	}
	group, err := os.Open(sandboxCgroup)
	if err != nil {
		return err
	}
	defer group.Close()
	m.agent, err = os.StartProcess("/init", []string{"/init", enterArgument, strconv.FormatUint(memoryBytes, 10)}, &os.ProcAttr{
		Env:   []string{},
		Files: []*os.File{null, null, os.Stderr, guest.ChannelInFD: channel, guest.ChannelOutFD: channel, guest.ImageFailuresFD: imageFailures},
		Sys: &syscall.SysProcAttr{
			Cloneflags:   unix.CLONE_NEWPID,
			Unshareflags: unix.CLONE_NEWNS | unix.CLONE_NEWCGROUP,
			UseCgroupFD:  true,
			CgroupFD:     int(group.Fd()),
			Setsid:       true,
		},
	})
	if err != nil {
		return err
	}
	go func() {
		ended, _ := m.agent.Wait()
		Stop(fmt.Errorf("the agent ended with %v", ended))
	}()
	return nil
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
