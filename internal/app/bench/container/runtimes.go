package container

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// imageDir is where the containers of runc find the image's files, within the runtime's directory.
const imageDir = "image"

// Runc runs containers on the host's kernel. As under Docker, each has an overlay on the host's disk.
func Runc(ctx context.Context, image string) (*Runtime, error) {
	r, err := newRuntime("runc")
	if err != nil {
		return nil, err
	}
	lower := filepath.Join(r.dir, imageDir)
	if err := exposeImage(ctx, image, lower); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	r.makeRoot = func(bundle string, _ *spec) error { return mountOverlay(lower, bundle) }
	return r, nil
}

// exposeImage mounts an image, or unpacks it if the host's kernel has no EROFS.
func exposeImage(ctx context.Context, image, dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	if err := exec.CommandContext(ctx, "mount", "-t", "erofs", "-o", "loop,ro", image, dir).Run(); err == nil {
		return nil
	}
	output, err := exec.CommandContext(ctx, "fsck.erofs", "--extract="+dir, "--preserve", image).CombinedOutput()
	if err != nil {
		return fmt.Errorf("fsck.erofs: %w: %.500s", err, output)
	}
	return nil
}

func mountOverlay(lower, bundle string) error {
	upper := filepath.Join(bundle, "upper")
	work := filepath.Join(bundle, "work")
	for _, dir := range []string{upper, work} {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", lower, upper, work)
	if err := unix.Mount("overlay", filepath.Join(bundle, "rootfs"), "overlay", 0, options); err != nil {
		return fmt.Errorf("mounting an overlay: %w", err)
	}
	return nil
}

// Runsc runs containers under unpatched gVisor. Their changed files are in memory, which is its fastest setting.
func Runsc(runsc, image string) (*Runtime, error) {
	runsc, err := filepath.Abs(runsc)
	if err != nil {
		return nil, err
	}
	r, err := newRuntime(runsc, "--network=none", "--cpu-num-from-quota")
	if err != nil {
		return nil, err
	}
	r.makeRoot = func(_ string, s *spec) error {
		s.annotations = map[string]string{
			"dev.gvisor.spec.rootfs.type":    "erofs",
			"dev.gvisor.spec.rootfs.source":  image,
			"dev.gvisor.spec.rootfs.overlay": "memory",
		}
		return nil
	}
	return r, nil
}
