package gpu

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"ramet/internal/image/builtin"
	"ramet/internal/sys/errdefs"
)

// libraries are those of the driver's that computing needs, with the names that programs load them by. One without those is loaded by its version.
var libraries = map[string][]string{
	"libcuda":                  {".so", ".so.1"},
	"libcudadebugger":          {".so.1"},
	"libnvidia-allocator":      {".so.1"},
	"libnvidia-cfg":            {".so.1"},
	"libnvidia-gpucomp":        nil,
	"libnvidia-ml":             {".so", ".so.1"},
	"libnvidia-nvvm":           {".so.4"},
	"libnvidia-opencl":         {".so.1"},
	"libnvidia-ptxjitcompiler": {".so.1"},
}

// These are the patterns of the directories in which a host may have the driver's files.
var (
	libraryDirs = []string{"usr/lib64", "usr/lib/[xa]*-linux-gnu", "usr/lib/[xa]*-linux-gnu/nvidia/*", "usr/local/nvidia/lib64", "usr/lib"}
	// Where a host has both, usr/bin may hold only a script that calls the other.
	programDirs = []string{"usr/local/nvidia/bin", "usr/bin"}
)

// findFile returns the path of a name in the first directory that has it, or "".
func (h *Host) findFile(dirs []string, name string) string {
	for _, dir := range dirs {
		found, _ := filepath.Glob(filepath.Join(h.root, dir, name))
		if len(found) > 0 {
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
	mkfs := exec.CommandContext(ctx, "mkfs.erofs", "--quiet", "-x-1", "-Enoinline_data", "--all-root", work+"/image", work+"/files")
	if output, err := mkfs.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("pack the GPUs' driver with mkfs.erofs: %w %s", err, output)
	}
	h.image, err = os.Open(work + "/image")
	return h.image, err
}

// gather lays the driver's files out in a new directory, as a guest will see them.
func (h *Host) gather(dir string) error {
	for _, each := range []string{dir, dir + "/lib64", dir + "/bin"} {
		if err := os.Mkdir(each, 0o755); err != nil {
			return err
		}
		// The umask must not keep the guest's users out.
		if err := os.Chmod(each, 0o755); err != nil {
			return err
		}
	}
	for library, suffixes := range libraries {
		if err := h.addLibrary(dir+"/lib64", library, suffixes); err != nil {
			return err
		}
	}
	source := h.findFile(programDirs, "nvidia-smi")
	if source == "" {
		return nil
	}
	return install(source, dir+"/bin/nvidia-smi")
}

// addLibrary passes over any missing library but CUDA's own.
func (h *Host) addLibrary(dir, library string, suffixes []string) error {
	name := library + ".so." + h.Version
	source := h.findFile(libraryDirs, name)
	if source == "" && library == "libcuda" {
		return errdefs.Field("gpus", "the host lacks its driver's %s", name)
	}
	if source == "" {
		return nil
	}
	if err := install(source, filepath.Join(dir, name)); err != nil {
		return err
	}
	for _, suffix := range suffixes {
		if err := os.Symlink(name, filepath.Join(dir, library+suffix)); err != nil {
			return err
		}
	}
	return nil
}

func install(source, target string) error {
	resolved, err := filepath.EvalSymlinks(source)
	if err != nil {
		return err
	}
	installed, err := builtin.Install(resolved, filepath.Dir(target))
	if err != nil {
		return err
	}
	return os.Rename(installed, target)
}

// Close frees the image.
func (h *Host) Close() { _ = h.image.Close() } // It may be nil.
