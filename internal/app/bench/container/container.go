// Package container runs the files of a template under an OCI runtime, for sandboxes to be compared with.
package container

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/cgroup"
)

// Runtime starts containers of one EROFS image. Close deletes those that are left.
type Runtime struct {
	// program is the runtime's command, with the flags that all of its calls take.
	program []string
	dir     string
	// makeRoot gives a container its root file system, which is the bundle's folder rootfs.
	makeRoot   func(bundle string, s *spec) error
	containers []*Container
}

// Container is one running container, with a cgroup of its own.
type Container struct {
	runtime    *Runtime
	id, bundle string
	isDeleted  bool
	// Group holds all of the container's processes. Under runsc those include the sentry and its stubs.
	Group cgroup.Group
}

func newRuntime(program ...string) (*Runtime, error) {
	dir, err := os.MkdirTemp("/var/tmp", "ramet-bench-") // Not /tmp, which may be in memory.
	if err != nil {
		return nil, err
	}
	return &Runtime{program: append(program, "--root", filepath.Join(dir, "state")), dir: dir}, nil
}

// Start starts a container that waits for commands.
func (r *Runtime) Start(ctx context.Context, cpus int) (*Container, error) {
	// All ids have the same length, since runsc matches an id by its prefix.
	id := fmt.Sprintf("%s-%05d", filepath.Base(r.dir), len(r.containers))
	c := &Container{runtime: r, id: id, bundle: filepath.Join(r.dir, id)}
	r.containers = append(r.containers, c)
	if err := c.writeBundle(cpus); err != nil {
		return nil, err
	}
	pidFile := filepath.Join(c.bundle, "pid")
	if err := r.call(ctx, "run", "--detach", "--bundle", c.bundle, "--pid-file", pidFile, id); err != nil {
		return nil, err
	}
	pid, err := readPID(pidFile)
	if err != nil {
		return nil, err
	}
	c.Group, err = cgroup.Of(pid)
	return c, err
}

func (c *Container) writeBundle(cpus int) error {
	if err := os.MkdirAll(filepath.Join(c.bundle, "rootfs"), 0o755); err != nil {
		return err
	}
	s := newSpec(c.id, cpus)
	if err := c.runtime.makeRoot(c.bundle, s); err != nil {
		return err
	}
	return s.write(c.bundle)
}

func readPID(file string) (int, error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(content))
}

func (r *Runtime) command(ctx context.Context, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, r.program[0], r.program[1:]...)
	command.Args = append(command.Args, args...)
	return command
}

// call takes the output through a file, since a detached container would keep a pipe open.
func (r *Runtime) call(ctx context.Context, args ...string) error {
	log, err := os.CreateTemp(r.dir, "output-")
	if err != nil {
		return err
	}
	defer log.Close()
	command := r.command(ctx, args...)
	command.Stdout = log
	command.Stderr = log
	if err := command.Run(); err != nil {
		output, _ := os.ReadFile(log.Name()) // The error says enough without it.
		return fmt.Errorf("%s %s: %w: %.500s", filepath.Base(r.program[0]), args[0], err, output)
	}
	return nil
}

// Command returns a command that runs argv in the container. The user is given as UID:GID.
func (c *Container) Command(ctx context.Context, user string, argv ...string) *exec.Cmd {
	return c.runtime.command(ctx, append([]string{"exec", "--user", user, c.id}, argv...)...)
}

// Delete ends the container and removes its files. It does nothing the second time.
func (c *Container) Delete() error {
	if c.isDeleted {
		return nil
	}
	c.isDeleted = true
	deleteErr := c.runtime.call(context.Background(), "delete", "--force", c.id)
	unmount(filepath.Join(c.bundle, "rootfs"))
	removeErr := os.RemoveAll(c.bundle)
	return errors.Join(deleteErr, removeErr)
}

// Close deletes every container.
func (r *Runtime) Close() error {
	var errs []error
	for _, c := range r.containers {
		errs = append(errs, c.Delete())
	}
	unmount(filepath.Join(r.dir, imageDir))
	unmount(filepath.Join(r.dir, "state", "null-netns"))
	errs = append(errs, os.RemoveAll(r.dir))
	return errors.Join(errs...)
}

// unmount ignores errors, since each runtime has only some of the mounts.
func unmount(dir string) { _ = unix.Unmount(dir, unix.MNT_DETACH) }
