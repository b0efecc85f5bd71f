package gpu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"ramet/internal/image/builtin"
	"ramet/internal/sys/errdefs"
)

// libraries are those of the driver's that computing needs, with the names that programs load them by. One without those is loaded by its version.
var libraries = map[string][]string{
	"libcuda": {".so", ".so.1"}, "libnvidia-ml": {".so", ".so.1"}, "libcudadebugger": {".so.1"}, "libnvidia-cfg": {".so.1"}, "libnvidia-opencl": {".so.1"},
	"libnvidia-ptxjitcompiler": {".so.1"}, "libnvidia-nvvm": {".so.4"}, "libnvidia-allocator": {".so.1"}, "libnvidia-gpucomp": nil,
}

func (h *Host) first(patterns ...string) string {
	for _, pattern := range patterns {
		if found, _ := filepath.Glob(filepath.Join(h.root, pattern)); len(found) > 0 {
			return found[0]
		}
	}
	return ""
}

// Image returns an EROFS image of the driver's libraries and nvidia-smi, which must match the host's kernel. It lasts until Close.
func (h *Host) Image(ctx context.Context, scratch string) (*os.File, error) {
	h.packing.Lock()
	defer h.packing.Unlock()
	if h.image != nil {
		return h.image, nil
	}
	work, err := os.MkdirTemp(scratch, "driver-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(work) //nolint:errcheck // The next start empties the directory.
	if err := h.gather(work + "/files"); err != nil {
		return nil, err
	}
	if output, err := exec.CommandContext(ctx, "mkfs.erofs", "--quiet", "-x-1", "-Enoinline_data", "--all-root", work+"/image", work+"/files").CombinedOutput(); err != nil {
		return nil, fmt.Errorf("pack the GPUs' driver with mkfs.erofs: %w %s", err, output)
	}
	h.image, err = os.Open(work + "/image")
	return h.image, err
}

func (h *Host) gather(dir string) (err error) {
	for _, each := range []string{dir, dir + "/lib64", dir + "/bin"} {
		err = errors.Join(err, os.Mkdir(each, 0o755), os.Chmod(each, 0o755))
	}
	add := func(source, target string) {
		if source, err = filepath.EvalSymlinks(source); err == nil {
			source, err = builtin.Install(source, filepath.Dir(target))
		}
		if err == nil {
			err = os.Rename(source, target)
		}
	}
	for library, links := range libraries {
		name := library + ".so." + h.Version
		source := h.first("usr/lib64/"+name, "usr/lib/[xa]*-linux-gnu/"+name, "usr/lib/[xa]*-linux-gnu/nvidia/*/"+name, "usr/local/nvidia/lib64/"+name, "usr/lib/"+name)
		if source == "" && library == "libcuda" {
			return errdefs.Field("gpus", "the host lacks its driver's %s", name)
		} else if source == "" || err != nil {
			continue
		}
		add(source, dir+"/lib64/"+name)
		for _, link := range links {
			err = errors.Join(err, os.Symlink(name, dir+"/lib64/"+library+link))
		}
	}
	if source := h.first("usr/bin/nvidia-smi", "usr/local/nvidia/bin/nvidia-smi"); source != "" && err == nil {
		add(source, dir+"/bin/nvidia-smi")
	}
	return err
}

// Close frees the image.
func (h *Host) Close() { _ = h.image.Close() } // It may be nil.
