// Package gpu finds a host's NVIDIA GPUs and their driver's files, and gives each GPU to one machine at a time.
package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/rootless"
)

// Options are the operator's settings.
type Options struct {
	// Use is "all", "none", or the numbers of some /dev/nvidiaN with commas. The default is none, since a GPU opens the host's driver to its sandbox.
	Use string
	// Root has the driver's dev, proc and usr.
	Root string
}

// Host is the GPUs that sandboxes may have.
type Host struct {
	root string
	// dir has a link for each GPU that is taken, to the id of its machine, since that outlives the server.
	dir    string
	minors []int
	// Version and Parameters are the driver's.
	Version, Parameters string
	// Lacking says why there are none, if there are none.
	Lacking string

	mu sync.Mutex
	// packing is held while image is made.
	packing sync.Mutex
	image   *os.File
}

var (
	versionPattern = regexp.MustCompile(`NVRM version:.* ([0-9]+\.[0-9]+(?:\.[0-9]+)?) `)
	devicePattern  = regexp.MustCompile(`^nvidia([0-9]{1,3})$`)
)

// Open fails only if a GPU that the operator has named is missing.
func Open(options Options, dir string) (*Host, error) {
	h := &Host{root: cmp.Or(options.Root, "/"), dir: dir}
	h.Lacking = h.find()
	if options.Use == "all" {
		return h, nil
	}
	found := h.minors
	h.minors = nil
	if options.Use == "" || options.Use == "none" {
		h.Lacking = turnedOff(h.Lacking)
		return h, nil
	}
	for text := range strings.SplitSeq(options.Use, ",") {
		minor, err := strconv.Atoi(strings.TrimSpace(text))
		if err != nil || !slices.Contains(found, minor) || slices.Contains(h.minors, minor) {
			return nil, fmt.Errorf("--gpus: %q is not all, none, or each of some of this host's once, which are %v", options.Use, found)
		}
		h.minors = append(h.minors, minor)
	}
	return h, nil
}

// turnedOff also names what else is lacking, if anything is.
func turnedOff(lacking string) string {
	const remedy = "GPUs are off until the operator starts it with --gpus all, or with numbers such as --gpus 0,1"
	if lacking == "" {
		return remedy
	}
	return lacking + ", and " + remedy
}

// find looks for the driver and its GPUs. It returns why there are none, or "".
func (h *Host) find() (lacking string) {
	description, _ := os.ReadFile(filepath.Join(h.root, "proc/driver/nvidia/version"))
	parameters, _ := os.ReadFile(filepath.Join(h.root, "proc/driver/nvidia/params"))
	version := versionPattern.FindSubmatch(description)
	if version == nil {
		return "its host has no NVIDIA driver"
	}
	if rootless.Is() {
		return "it runs without root"
	}
	if _, err := h.Devices(nil); err != nil {
		return "its host lacks /dev/nvidiactl or /dev/nvidia-uvm, which nvidia-modprobe -u -c 0 makes"
	}
	h.Version = string(version[1])
	h.Parameters = string(parameters)
	entries, _ := os.ReadDir(filepath.Join(h.root, "dev"))
	for _, entry := range entries {
		if match := devicePattern.FindStringSubmatch(entry.Name()); match != nil {
			minor, _ := strconv.Atoi(match[1]) // It is digits.
			h.minors = append(h.minors, minor)
		}
	}
	if len(h.minors) == 0 {
		return "its host has no /dev/nvidia0"
	}
	slices.Sort(h.minors)
	return ""
}

// Count is how many there are.
func (h *Host) Count() int { return len(h.minors) }

// Devices returns the numbers of all that a machine with some GPUs must open, by name.
func (h *Host) Devices(minors []int) (map[string]uint64, error) {
	names := []string{"nvidiactl", "nvidia-uvm"}
	for _, minor := range minors {
		names = append(names, fmt.Sprint("nvidia", minor))
	}
	devices := make(map[string]uint64)
	for _, name := range names {
		var stat unix.Stat_t
		err := unix.Stat(filepath.Join(h.root, "dev", name), &stat)
		if err != nil || stat.Mode&unix.S_IFMT != unix.S_IFCHR {
			return nil, fmt.Errorf("/dev/%s is not a device", name)
		}
		devices[name] = stat.Rdev
	}
	return devices, nil
}

func (h *Host) link(minor int) string { return filepath.Join(h.dir, strconv.Itoa(minor)) }

// Take gives a machine some free GPUs: all that it asks for, or none.
func (h *Host) Take(machineID string, count int) ([]int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	minors, err := h.takeLocked(machineID, count)
	if err != nil {
		h.freeLocked(func(id string) bool { return id == machineID })
		return nil, err
	}
	return minors, nil
}

func (h *Host) takeLocked(machineID string, count int) ([]int, error) {
	if err := os.MkdirAll(h.dir, 0o700); err != nil {
		return nil, err
	}
	var minors []int
	for _, minor := range h.minors {
		if len(minors) == count {
			break
		}
		err := os.Symlink(machineID, h.link(minor))
		if errors.Is(err, fs.ErrExist) {
			continue // Another machine has it.
		}
		if err != nil {
			return nil, err
		}
		minors = append(minors, minor)
	}
	if len(minors) < count {
		return nil, errdefs.New(errdefs.Unavailable, "only %d of the host's GPUs are free", len(minors))
	}
	return minors, nil
}

// Free takes back the GPUs of the machines that are gone.
func (h *Host) Free(isGone func(machineID string) bool) {
	if h.Count() == 0 {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.freeLocked(isGone)
}

func (h *Host) freeLocked(isGone func(string) bool) {
	for _, minor := range h.minors {
		if id, err := os.Readlink(h.link(minor)); err == nil && isGone(id) {
			_ = os.Remove(h.link(minor)) // The next start tries again.
		}
	}
}
