package gvisor

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"ramet/internal/backend/gvisor/protocol"
	"ramet/internal/fault"
	"ramet/internal/sandbox"
)

// kept describes a snapshot on the shelf. Its files are "manifest", "state" if
// it has a runtime, and "layer-N" for each layer.
type kept struct {
	// Image is a file's name in the directory of images. If empty, the snapshot has an "image" of its own.
	Image        string           `json:"image"`
	CPUs         int              `json:"cpus"`
	MemoryMiB    int              `json:"memory_mib"`
	DiskMiB      int              `json:"disk_mib"`
	MaxProcesses int              `json:"max_processes"`
	Layers       []protocol.Layer `json:"layers"`
	// These are empty if only the files were kept.
	Runtime     string   `json:"runtime,omitempty"`
	CPUFeatures []string `json:"cpu_features,omitempty"`
}

const imageMember = "image"

func (k kept) shape() sandbox.Shape {
	return sandbox.Shape{CPUs: k.CPUs, MemoryMiB: k.MemoryMiB, DiskMiB: k.DiskMiB, MaxProcesses: k.MaxProcesses}
}

func (k kept) members() []string {
	members := []string{"manifest"}
	if k.Runtime != "" {
		members = append(members, "state")
	}
	if k.Image == "" {
		members = append(members, imageMember)
	}
	for i := range k.Layers {
		members = append(members, layerName(i))
	}
	return members
}

func layerName(index int) string { return fmt.Sprint("layer-", index) }

var errDamagedManifest = fault.New(fault.BadSnapshot, "the snapshot's manifest is damaged")

// Keep implements sandbox.Backend.
func (b *Backend) Keep(name string, saved sandbox.Snapshot, filesOnly bool, room func(int64) error) error {
	s := saved.(*snapshot)
	if s.manifest == nil {
		return errDamagedManifest
	} else if b.isEvicted(s.image) {
		return fault.New(fault.BadSnapshot, "the sandbox's image has been removed from the server's disk")
	}
	k := kept{CPUs: s.shape.CPUs, MemoryMiB: s.shape.MemoryMiB, DiskMiB: s.shape.DiskMiB, MaxProcesses: s.shape.MaxProcesses}
	files := map[string]*os.File{"manifest": s.manifest}
	if k.Image = b.nameOfImage(s.image); k.Image == "" {
		files[imageMember] = s.image
	}
	if filesOnly = filesOnly || s.state == nil; !filesOnly {
		k.Runtime, k.CPUFeatures, files["state"] = filepath.Base(s.launcher.dir), cpuFeatures(), s.state
	}
	for i, layer := range s.layout {
		if layer.Disk || !filesOnly {
			files[layerName(len(k.Layers))] = s.layers[i]
			k.Layers = append(k.Layers, layer)
		}
	}
	if err := room(b.shelf.BytesToCopy(files)); err != nil {
		return err
	}
	return b.shelf.Put(name, k, files)
}

// Load implements sandbox.Backend.
func (b *Backend) Load(name string, filesOnly bool) (_ sandbox.Snapshot, err error) {
	var k kept
	stored, err := b.shelf.Get(name, &k)
	if err != nil {
		return nil, err
	}
	s := &snapshot{shape: k.shape(), launcher: b.current}
	defer func() {
		if err != nil {
			_ = s.Close()
		}
	}()
	if k.Image == "" {
		s.image, err = stored.Open(imageMember)
	} else {
		s.image, err = b.openImage(k.Image)
	}
	if err != nil {
		return nil, err
	}
	if filesOnly = filesOnly || k.Runtime == ""; filesOnly {
		s.manifest, err = stored.Open("manifest")
	} else if s.launcher, err = b.launcherFor(k); err == nil {
		s.manifest, _ = stored.Open("manifest") // Memory runs without it.
		s.state, err = stored.Open("state")
	}
	if err != nil {
		return nil, err
	}
	for i, layer := range k.Layers {
		if layer.Disk || !filesOnly {
			file, err := stored.Open(layerName(i))
			if err != nil {
				return nil, err
			}
			s.layers, s.layout = append(s.layers, file), append(s.layout, layer)
		}
	}
	if s.agent, err = os.Open(filepath.Join(s.launcher.dir, agentFile)); err != nil {
		return nil, err
	}
	return s, nil
}

func (b *Backend) launcherFor(k kept) (*launcherClient, error) {
	const remedy = "; it can be resumed with its files only"
	if missing := slices.DeleteFunc(k.CPUFeatures, func(name string) bool { return slices.Contains(cpuFeatures(), name) }); len(missing) > 0 {
		return nil, fault.New(fault.BadSnapshot, "the snapshot's programs may use CPU features that this host lacks (%s)%s", strings.Join(missing, " "), remedy)
	}
	for _, launcher := range append([]*launcherClient{b.current}, b.older...) {
		if filepath.Base(launcher.dir) == k.Runtime {
			return launcher, nil
		}
	}
	return nil, fault.New(fault.BadSnapshot, "the snapshot's runtime, %s, is not on this server%s", k.Runtime, remedy)
}

// cpuFeatures leaves out the many flags that no program chooses its instructions
// by, and that come and go with the kernel and the microcode.
var cpuFeatures = sync.OnceValue(func() []string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	for line := range strings.Lines(string(info)) {
		if key, flags, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "flags" || strings.TrimSpace(key) == "Features" {
			return append(slices.DeleteFunc(strings.Fields(flags), func(flag string) bool {
				return !slices.ContainsFunc(instructionSets, func(prefix string) bool { return strings.HasPrefix(flag, prefix) })
			}), runtime.GOARCH)
		}
	}
	return []string{runtime.GOARCH}
})

var instructionSets = strings.Fields("abm adx aes amx asimd atomics avx bmi crc32 f16c fma gfni movbe pclmul popcnt rdrand rdseed sha sse ssse sve vaes vpclmul xsave")

// Kept implements sandbox.Backend.
func (b *Backend) Kept() ([]string, error) { return b.shelf.Names() }

// KeptBytes implements sandbox.Backend.
func (b *Backend) KeptBytes(names ...string) int64 { return b.shelf.Bytes(names...) }

// Discard implements sandbox.Backend.
func (b *Backend) Discard(name string) error { return b.shelf.Remove(name) }

// runtimesInUse returns those that kept snapshots need.
func (b *Backend) runtimesInUse() (runtimes []string, sure bool) {
	names, err := b.shelf.Names()
	runtimes, sure = b.neededBy(names, func(k kept) string { return k.Runtime })
	return runtimes, sure && err == nil
}

// neededBy returns one thing of each of some snapshots. It is not sure if one cannot be read.
func (b *Backend) neededBy(names []string, thing func(kept) string) (things []string, sure bool) {
	sure = true
	for _, name := range names {
		var k kept
		_, err := b.shelf.Get(name, &k)
		things, sure = append(things, thing(k)), sure && err == nil
	}
	return things, sure
}
