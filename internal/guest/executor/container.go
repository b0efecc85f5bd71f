package executor

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// containerArgument has this program read a container from its standard input, and become that container's command.
const containerArgument = "container"

// container is a command with all that it needs looked up.
type container struct {
	Root      string
	Mounts    []mount
	Hostname  string
	Argv, Env []string
	Dir       string
	Who       identity
}

// becomeCommand runs in the command's new namespaces. It returns only with an error.
func becomeCommand() error {
	var c container
	if err := gob.NewDecoder(os.Stdin).Decode(&c); err != nil {
		return err
	}
	if err := c.connectStandardFiles(); err != nil {
		return err
	}
	if err := unix.Sethostname([]byte(c.Hostname)); err != nil {
		return fmt.Errorf("the host's name: %w", err)
	}
	if err := c.mountAll(); err != nil {
		return err
	}
	if err := c.switchRoot(); err != nil {
		return fmt.Errorf("switch the root: %w", err)
	}
	if err := os.Chdir(c.Dir); err != nil {
		return err
	}
	if err := c.switchUser(); err != nil {
		return fmt.Errorf("become user %d: %w", c.Who.UID, err)
	}
	program, err := c.findProgram()
	if err != nil {
		return err
	}
	err = syscall.Exec(program, c.Argv, c.Env)
	return &os.PathError{Op: "exec", Path: program, Err: err}
}

func (c *container) connectStandardFiles() error {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer null.Close()
	if err := unix.Dup3(int(null.Fd()), unix.Stdin, 0); err != nil {
		return err
	}
	return os.Stdout.Chown(c.Who.UID, c.Who.GID) // Otherwise the user could not open /dev/stdout.
}

func (c *container) mountAll() error {
	if err := unix.Mount("", "/", "", unix.MS_PRIVATE|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("make the mounts private: %w", err)
	}
	// Only a mount can become the root.
	if err := unix.Mount(c.Root, c.Root, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("mount the root: %w", err)
	}
	for _, m := range c.Mounts {
		if err := m.attach(c.Root); err != nil {
			return fmt.Errorf("the mount at %s: %w", m.Target, err)
		}
	}
	return nil
}

// switchRoot does not use chroot, after which the command could make no user namespace.
func (c *container) switchRoot() error {
	if err := unix.Chdir(c.Root); err != nil {
		return err
	}
	// This leaves the old root on top of the new one.
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	return unix.Unmount(".", unix.MNT_DETACH)
}

func (c *container) switchUser() error {
	if err := syscall.Setgroups(c.Who.Groups); err != nil {
		return err
	}
	if err := syscall.Setgid(c.Who.GID); err != nil {
		return err
	}
	return syscall.Setuid(c.Who.UID)
}

// findProgram searches the command's own PATH, which may have relative entries.
func (c *container) findProgram() (string, error) {
	for _, entry := range c.Env {
		searchPath, isPath := strings.CutPrefix(entry, "PATH=")
		if !isPath {
			continue
		}
		if err := os.Setenv("PATH", searchPath); err != nil {
			return "", err
		}
	}
	program, err := exec.LookPath(c.Argv[0])
	if errors.Is(err, exec.ErrDot) {
		return program, nil
	}
	return program, err
}
