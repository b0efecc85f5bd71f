package backend

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"ramet/internal/backend/protocol"
	"ramet/internal/sandbox"
	shelf "ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// kept describes a snapshot on the shelf. Its files are "manifest", "state" if
// it has a runtime, and "layer-N" for each layer.
type kept struct {
	// Image is a file's name in the directory of images. If empty, the snapshot has an "image" of its own.
	Image string `json:"image"`
	// Isolation is empty for gVisor.
	Isolation    string           `json:"isolation,omitempty"`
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

func (k kept) shape() sandbox.Resources {
	return sandbox.Resources{Isolation: cmp.Or(k.Isolation, sandbox.GVisor), CPUs: k.CPUs, MemoryMiB: k.MemoryMiB, DiskMiB: k.DiskMiB, MaxProcesses: k.MaxProcesses}
}

func layerName(index int) string { return fmt.Sprint("layer-", index) }

// Put implements sandbox.SnapshotStore.
func (b *SnapshotStore) Put(name string, saved sandbox.Snapshot, filesOnly bool, room func(int64) error) error {
	s := saved.(*snapshot)
	if s.manifest == nil {
		return errDamagedManifest
	} else if b.runtime.isEvicted(s.image) {
		return errdefs.New(errdefs.BadSnapshot, "the sandbox's image has been removed from the server's disk")
	}
	k := kept{CPUs: s.shape.CPUs, MemoryMiB: s.shape.MemoryMiB, DiskMiB: s.shape.DiskMiB, MaxProcesses: s.shape.MaxProcesses}
	if s.shape.Isolation != sandbox.GVisor {
		k.Isolation = s.shape.Isolation
	}
	files := map[string]*os.File{"manifest": s.manifest}
	if k.Image = b.runtime.nameOfImage(s.image); k.Image == "" {
		files[imageMember] = s.image
	}
	if filesOnly = filesOnly || s.state == nil; !filesOnly {
		k.Runtime, k.CPUFeatures, files["state"] = s.launcher.id(), cpuFeatures(), s.state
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

// Load implements sandbox.SnapshotStore.
func (b *SnapshotStore) Load(name string, filesOnly bool) (_ sandbox.Snapshot, err error) {
	var k kept
	stored, err := b.shelf.Get(name, &k)
	if err != nil {
		return nil, err
	}
	s := &snapshot{shape: k.shape()}
	defer func() {
		if err != nil {
			_ = s.Close()
		}
	}()
	if k.Image == "" {
		s.image, err = stored.Open(imageMember)
	} else {
		s.image, err = b.runtime.openImage(k.Image)
	}
	if err != nil {
		return nil, err
	}
	if filesOnly = filesOnly || k.Runtime == ""; filesOnly {
		s.manifest, err = stored.Open("manifest")
	} else if s.launcher, err = b.runtime.launcherFor(k); err == nil {
		if s.manifest, err = stored.Open("manifest"); err == nil || k.Isolation == "" { // A sentry's memory runs without it.
			s.state, err = stored.Open("state")
		}
	}
	if err == nil {
		err = s.openLayers(stored, k.Layers, filesOnly)
	}
	if err == nil {
		s.agent, err = os.Open(filepath.Join(cmp.Or(s.launcher, b.runtime.current).dir, agentFile))
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (s *snapshot) openLayers(stored *shelf.Stored, layout []protocol.Layer, filesOnly bool) error {
	for i, layer := range layout {
		if layer.Disk || !filesOnly {
			file, err := stored.Open(layerName(i))
			if err != nil {
				return err
			}
			s.layers, s.layout = append(s.layers, file), append(s.layout, layer)
		}
	}
	return nil
}

func (b *Runtime) launcherFor(k kept) (*launcherClient, error) {
	const remedy = "; it can be resumed with its files only"
	if slices.Contains(b.revoked, k.Runtime) {
		return nil, errdefs.New(errdefs.BadSnapshot, "the operator has revoked the snapshot's runtime, %s%s", k.Runtime, remedy)
	} else if missing := slices.DeleteFunc(k.CPUFeatures, func(name string) bool { return slices.Contains(cpuFeatures(), name) }); len(missing) > 0 {
		return nil, errdefs.New(errdefs.BadSnapshot, "the snapshot's programs may use CPU features that this host lacks (%s)%s", strings.Join(missing, " "), remedy)
	}
	for _, launcher := range b.allLaunchers() {
		if launcher.id() == k.Runtime && strings.HasPrefix(k.Runtime, vmPrefix) == (k.Isolation == sandbox.MicroVM) {
			return launcher, nil
		}
	}
	return nil, errdefs.New(errdefs.BadSnapshot, "the snapshot's runtime, %s, is not on this server%s", k.Runtime, remedy)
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

// List implements sandbox.SnapshotStore.
func (b *SnapshotStore) List() ([]string, error) { return b.shelf.Names() }

// Bytes implements sandbox.SnapshotStore.
func (b *SnapshotStore) Bytes(names ...string) int64 { return b.shelf.Bytes(names...) }

// Files implements sandbox.SnapshotStore.
func (b *SnapshotStore) Files(name string) sandbox.Usage {
	files := b.shelf.Files(name)
	if len(files) <= 1 { // A hollow one has only its description.
		return nil
	}
	return files
}

// Delete implements sandbox.SnapshotStore.
func (b *SnapshotStore) Delete(name string) error { return b.shelf.Remove(name) }

// runtimesInUse returns those that kept snapshots need.
func (b *Runtime) runtimesInUse() (runtimes []string, sure bool) {
	names, err := b.shelf.Names()
	runtimes, sure = b.neededBy(names, func(k kept) string { return k.Runtime })
	return runtimes, sure && err == nil
}

// neededBy returns one thing of each of some snapshots. It is not sure if one cannot be read.
func (b *Runtime) neededBy(names []string, thing func(kept) string) (things []string, sure bool) {
	sure = true
	for _, name := range names {
		var k kept
		_, err := b.shelf.Get(name, &k)
		things, sure = append(things, thing(k)), sure && err == nil
	}
	return things, sure
}
