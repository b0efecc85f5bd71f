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
	runsc, err := filepath.Abs(runsc)
	if err != nil {
		return nil, nil, err
	}
	dir, err := os.MkdirTemp("/var/tmp", "ramet-stock-")
	if err != nil {
		return nil, nil, err
	}
	h := &Host{runsc: runsc, dir: dir}
	if err := writeBundle(dir, image, argv); err != nil {
		return nil, nil, errors.Join(err, h.Close())
	}
	first := h.newSandbox()
	if _, err := h.call(ctx, "run", "--detach", first.id); err != nil {
		return nil, nil, errors.Join(err, h.Close())
	}
	return h, first, nil
}

// writeBundle makes a directory into an OCI bundle.
func writeBundle(dir, image string, argv []string) error {
	spec, err := json.Marshal(map[string]any{
		"ociVersion": "1.0.0",
		"root":       map[string]any{"path": "rootfs"},
		"process":    map[string]any{"args": argv, "cwd": "/root", "env": []string{"PATH=/usr/bin:/bin"}},
		"annotations": map[string]string{
			"dev.gvisor.spec.rootfs.type":    "erofs",
			"dev.gvisor.spec.rootfs.source":  image,
			"dev.gvisor.spec.rootfs.overlay": "memory",
		},
	})
	if err != nil {
		return err
	}
	if err := os.Mkdir(filepath.Join(dir, "rootfs"), 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "config.json"), spec, 0o600)
}

// newSandbox gives all ids the same length, since runsc matches an id by its prefix.
func (h *Host) newSandbox() *Sandbox {
	s := &Sandbox{host: h, id: fmt.Sprintf("%s-%05d", filepath.Base(h.dir), len(h.made))}
	h.made = append(h.made, s)
	return s
}

// call takes the output through a file, since a detached sandbox would keep a pipe open.
func (h *Host) call(ctx context.Context, args ...string) (string, error) {
	log, err := os.CreateTemp(h.dir, "output-")
	if err != nil {
		return "", err
	}
	defer log.Close()
	command := exec.CommandContext(ctx, h.runsc, append([]string{"--root", h.dir + "/state", "--network=none", "--ignore-cgroups"}, args...)...)
	command.Dir = h.dir
	command.Stdout = log
	command.Stderr = log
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
	children := make([]*Sandbox, count)
	errs := make([]error, count)
	var all sync.WaitGroup
	for i := range children {
		children[i] = s.host.newSandbox()
		all.Go(func() {
			_, errs[i] = s.host.call(ctx, "restore", "--detach", "--image-path", checkpoint, children[i].id)
		})
	}
	all.Wait()
	return children, errors.Join(errs...)
}

// Delete does nothing the second time.
func (s *Sandbox) Delete() error {
	if s.id == "" {
		return nil
	}
	_, err := s.host.call(context.Background(), "delete", "--force", s.id)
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
