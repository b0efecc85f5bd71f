// Package stock runs and forks sandboxes with unpatched gVisor, for Ramet's to be compared with.
package stock

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

// Host is a directory of sandboxes that share one image and one first process.
type Host struct {
	runsc, dir string
	made       []*Sandbox
}

// Sandbox is one container.
type Sandbox struct {
	host *Host
	id   string
}

// Start runs argv as root on an EROFS image.
func Start(ctx context.Context, runsc, image string, argv ...string) (*Host, *Sandbox, error) {
	h := new(Host)
	var dirErr, pathErr error
	h.runsc, pathErr = filepath.Abs(runsc)
	if h.dir, dirErr = os.MkdirTemp("/var/tmp", "ramet-stock-"); dirErr != nil {
		return nil, nil, dirErr
	}
	spec, _ := json.Marshal(map[string]any{ // Plain data always encodes.
		"ociVersion": "1.0.0", "root": map[string]any{"path": "rootfs"},
		"process": map[string]any{"args": argv, "cwd": "/root", "env": []string{"PATH=/usr/bin:/bin"}},
		"annotations": map[string]string{
			"dev.gvisor.spec.rootfs.type": "erofs", "dev.gvisor.spec.rootfs.source": image, "dev.gvisor.spec.rootfs.overlay": "memory",
		},
	})
	if err := errors.Join(pathErr, os.Mkdir(h.dir+"/rootfs", 0o755), os.WriteFile(h.dir+"/config.json", spec, 0o600)); err != nil {
		return nil, nil, errors.Join(err, h.Close())
	}
	first := h.name()
	if _, err := h.call(ctx, "run", "--detach", first.id); err != nil {
		return nil, nil, errors.Join(err, h.Close())
	}
	return h, first, nil
}

// name gives ids of one length, since runsc matches them by prefix.
func (h *Host) name() *Sandbox {
	h.made = append(h.made, &Sandbox{h, fmt.Sprintf("%s-%05d", filepath.Base(h.dir), len(h.made))})
	return h.made[len(h.made)-1]
}

// call takes the output through a file, since a detached sandbox would keep a pipe open.
func (h *Host) call(ctx context.Context, args ...string) (string, error) {
	log, err := os.CreateTemp(h.dir, "output-")
	if err != nil {
		return "", err
	}
	defer log.Close()
	command := exec.CommandContext(ctx, h.runsc, append([]string{"--root", h.dir + "/state", "--network=none", "--ignore-cgroups"}, args...)...)
	command.Dir, command.Stdout, command.Stderr = h.dir, log, log
	err = command.Run()
	output, _ := os.ReadFile(log.Name())
	if err != nil {
		return "", fmt.Errorf("runsc %s: %w: %.500s", args[0], err, output)
	}
	return string(output), nil
}

// Run returns what a shell line prints.
func (s *Sandbox) Run(ctx context.Context, line string) (string, error) {
	return s.host.call(ctx, "exec", s.id, "/bin/bash-static", "-c", line)
}

// Fork checkpoints the sandbox, which runs on, and restores it count times.
func (s *Sandbox) Fork(ctx context.Context, count int) ([]*Sandbox, error) {
	checkpoint := s.host.dir + "/checkpoint"
	defer os.RemoveAll(checkpoint) //nolint:errcheck // Close tries again.
	if _, err := s.host.call(ctx, "checkpoint", "--leave-running", "--image-path", checkpoint, s.id); err != nil {
		return nil, err
	}
	children, errs := make([]*Sandbox, count), make([]error, count)
	var all sync.WaitGroup
	for i := range children {
		children[i] = s.host.name()
		all.Go(func() {
			_, errs[i] = s.host.call(ctx, "restore", "--detach", "--image-path", checkpoint, children[i].id)
		})
	}
	all.Wait()
	return children, errors.Join(errs...)
}

// Delete does nothing the second time.
func (s *Sandbox) Delete() (err error) {
	if s.id != "" {
		_, err = s.host.call(context.Background(), "delete", "--force", s.id)
	}
	s.id = ""
	return err
}

// Close deletes every sandbox.
func (h *Host) Close() (err error) {
	for _, s := range h.made {
		err = errors.Join(err, s.Delete())
	}
	_ = unix.Unmount(h.dir+"/state/null-netns", unix.MNT_DETACH) // It may never have been made.
	return errors.Join(err, os.RemoveAll(h.dir))
}
