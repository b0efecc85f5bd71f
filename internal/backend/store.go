package backend

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"ramet/internal/backend/protocol"
	"ramet/internal/sandbox"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/safetar"
)

// SnapshotStore implements sandbox.SnapshotStore on the host's disk.
type SnapshotStore struct {
	dir        *snapshot.Directory
	images     imageDir
	scratchDir string
	// runtime finds the launcher that can run a snapshot's memory, and starts the helpers that read a microVM's disk.
	runtime *Runtime

	fetchImage ImageFetcher
	// rebuildImage may be nil.
	rebuildImage ImageRebuilder
	imagesOf     snapshotImages
}

// snapshotsDir is the snapshot directory's name in the data directory.
const snapshotsDir = "snapshots"

// These are the members of a stored snapshot, besides its layers.
const (
	manifestMember = "manifest"
	// stateMember exists if the description names a runtime.
	stateMember = "state"
	// imageMember exists if the description names no image.
	imageMember = "image"
)

func layerMember(index int) string { return fmt.Sprint("layer-", index) }

// description is what is stored of a snapshot besides its files.
type description struct {
	// Image is a name in the directory of images. If it is empty, the snapshot has an image of its own.
	Image string `json:"image"`
	// Isolation is empty for gVisor.
	Isolation    string           `json:"isolation,omitempty"`
	CPUs         int              `json:"cpus"`
	MemoryMiB    int              `json:"memory_mib"`
	DiskMiB      int              `json:"disk_mib"`
	MaxProcesses int              `json:"max_processes"`
	Layers       []protocol.Layer `json:"layers"`
	// Runtime and CPUFeatures are empty if only the files were stored.
	Runtime     string   `json:"runtime,omitempty"`
	CPUFeatures []string `json:"cpu_features,omitempty"`
}

func describe(resources sandbox.Resources) description {
	d := description{CPUs: resources.CPUs, MemoryMiB: resources.MemoryMiB, DiskMiB: resources.DiskMiB, MaxProcesses: resources.MaxProcesses}
	if resources.Isolation != sandbox.GVisor {
		d.Isolation = resources.Isolation
	}
	return d
}

func (d description) resources() sandbox.Resources {
	return sandbox.Resources{
		Isolation:    cmp.Or(d.Isolation, sandbox.GVisor),
		CPUs:         d.CPUs,
		MemoryMiB:    d.MemoryMiB,
		DiskMiB:      d.DiskMiB,
		MaxProcesses: d.MaxProcesses,
	}
}

func (d description) hasMemory() bool { return d.Runtime != "" }

func (d *description) dropMemory() {
	d.Runtime = ""
	d.CPUFeatures = nil
}

// addLayer describes one more layer, and puts its file among the members.
func (d *description) addLayer(members map[string]*os.File, layer protocol.Layer, file *os.File) {
	members[layerMember(len(d.Layers))] = file
	d.Layers = append(d.Layers, layer)
}

// Directory returns the directory in which the snapshots lie.
func (s *SnapshotStore) Directory() *snapshot.Directory { return s.dir }

// Put implements sandbox.SnapshotStore.
func (s *SnapshotStore) Put(name string, source sandbox.Snapshot, onlyFiles bool, room func(int64) error) error {
	saved := source.(*savedMachine)
	if saved.manifest == nil {
		return errDamagedManifest
	}
	if s.images.isEvicted(saved.image) {
		return errdefs.New(errdefs.BadSnapshot, "the sandbox's image has been removed from the server's disk")
	}
	d := describe(saved.resources)
	members := map[string]*os.File{manifestMember: saved.manifest}
	d.Image = s.images.nameOf(saved.image)
	if d.Image == "" {
		members[imageMember] = saved.image
	}
	scope := scopeOf(onlyFiles || !saved.HasMemory())
	if scope == filesAndMemory {
		d.Runtime = saved.launcher.id()
		d.CPUFeatures = CPUFeatures()
		members[stateMember] = saved.state
	}
	for i, layer := range saved.layout {
		if scope.includes(layer) {
			d.addLayer(members, layer, saved.layers[i])
		}
	}
	if err := room(s.dir.BytesToCopy(members)); err != nil {
		return err
	}
	return s.dir.Put(name, d, members)
}

// Load implements sandbox.SnapshotStore.
func (s *SnapshotStore) Load(name string, onlyFiles bool) (sandbox.Snapshot, error) {
	var d description
	stored, err := s.dir.Get(name, &d)
	if err != nil {
		return nil, err
	}
	if onlyFiles {
		d.dropMemory()
	}
	saved := &savedMachine{resources: d.resources()}
	if err := s.openToRun(saved, stored, d); err != nil {
		saved.close()
		return nil, err
	}
	return saved, nil
}

// openToRun fills saved with all that a machine needs to start from a stored snapshot.
func (s *SnapshotStore) openToRun(saved *savedMachine, stored *snapshot.Stored, d description) (err error) {
	if d.Image == "" {
		saved.image, err = stored.Open(imageMember)
	} else {
		saved.image, err = s.openImage(d.Image)
	}
	if err != nil {
		return err
	}
	launcher := s.runtime.current
	if d.hasMemory() {
		launcher, err = s.launcherFor(d)
		if err != nil {
			return err
		}
		saved.useLauncher(launcher)
		// This may copy a whole image, which is too slow for the time that a start is given.
		if _, err := s.runtime.prepareImageFor(launcher, saved.image); err != nil {
			return err
		}
	}
	saved.manifest, err = stored.Open(manifestMember)
	// A sentry's memory runs without the manifest, so damage to that alone need not lose the sandbox.
	needsManifest := !d.hasMemory() || d.Isolation != ""
	if err != nil && needsManifest {
		return err
	}
	if err := saved.openStateAndLayers(stored, d); err != nil {
		return err
	}
	saved.agent, err = os.Open(filepath.Join(launcher.dir, agentFile))
	return err
}

// openStateAndLayers opens only the disk's layers unless the description has memory.
func (s *savedMachine) openStateAndLayers(stored *snapshot.Stored, d description) (err error) {
	scope := filesOnly
	if d.hasMemory() {
		scope = filesAndMemory
		s.state, err = stored.Open(stateMember)
		if err != nil {
			return err
		}
	}
	for i, layer := range d.Layers {
		if !scope.includes(layer) {
			continue
		}
		file, err := stored.Open(layerMember(i))
		if err != nil {
			return err
		}
		s.addLayer(layer, file)
	}
	return nil
}

// launcherFor returns the launcher of the runtime that saved a snapshot's memory, or says why that memory cannot run here.
func (s *SnapshotStore) launcherFor(d description) (*launcherClient, error) {
	const remedy = "; it can be resumed with its files only"
	if slices.Contains(s.runtime.revoked, d.Runtime) {
		return nil, errdefs.New(errdefs.BadSnapshot, "the operator has revoked the snapshot's runtime, %s%s", d.Runtime, remedy)
	}
	if missing := missingCPUFeatures(d.CPUFeatures); len(missing) > 0 {
		return nil, errdefs.New(errdefs.BadSnapshot, "the snapshot's programs may use CPU features that this host lacks (%s)%s", strings.Join(missing, " "), remedy)
	}
	for _, launcher := range s.runtime.allLaunchers() {
		if launcher.id() == d.Runtime && launcher.runsMicroVMs() == (d.Isolation == sandbox.MicroVM) {
			return launcher, nil
		}
	}
	return nil, errdefs.New(errdefs.BadSnapshot, "the snapshot's runtime, %s, is not on this server%s", d.Runtime, remedy)
}

// List implements sandbox.SnapshotStore.
func (s *SnapshotStore) List() ([]string, error) { return s.dir.Names() }

// Bytes implements sandbox.SnapshotStore.
func (s *SnapshotStore) Bytes(names ...string) int64 { return s.dir.Bytes(names...) }

// Files implements sandbox.SnapshotStore.
func (s *SnapshotStore) Files(name string) sandbox.Usage {
	files := s.dir.Files(name)
	if len(files) <= 1 {
		return nil // A snapshot that is in a bucket has only its description here.
	}
	return files
}

// Delete implements sandbox.SnapshotStore.
func (s *SnapshotStore) Delete(name string) error { return s.dir.Remove(name) }

// ImagesInUse returns the names of the images that stored snapshots need. sure is false if a snapshot cannot be read.
func (s *SnapshotStore) ImagesInUse() (images []string, sure bool) {
	snapshots, err := s.ByImage()
	return slices.Collect(maps.Keys(snapshots)), err == nil
}

// runtimesInUse returns the ids of the runtimes that stored snapshots need. sure is false if a snapshot cannot be read.
func (s *SnapshotStore) runtimesInUse() (runtimes []string, sure bool) {
	names, err := s.dir.Names()
	// A snapshot that is being written has a saved machine, and after a crash it is never loaded.
	names = slices.DeleteFunc(names, s.dir.IsHalfMade)
	runtimes, sure = s.collect(names, func(d description) string { return d.Runtime })
	return runtimes, sure && err == nil
}

// collect returns one field of each snapshot's description, and whether all could be read.
func (s *SnapshotStore) collect(names []string, field func(description) string) (values []string, complete bool) {
	complete = true
	for _, name := range names {
		var d description
		if _, err := s.dir.Get(name, &d); err != nil {
			complete = false
		}
		values = append(values, field(d))
	}
	return values, complete
}

// Needs reads a stored snapshot's description.
func (s *SnapshotStore) Needs(name string) (*snapshot.Stored, snapshot.Needs, error) {
	var d description
	stored, err := s.dir.Get(name, &d)
	return stored, snapshot.Needs{Image: d.Image, Runtime: d.Runtime, CPUFeatures: d.CPUFeatures}, err
}

// PackRuntime writes a runtime's directory as tar, for another host that needs it to load a snapshot.
func (s *SnapshotStore) PackRuntime(id string, w io.Writer) error {
	return safetar.Pack(w, filepath.Join(s.runtime.runtimesDir, id))
}

// AddRuntime unpacks what PackRuntime has written, unless the runtime is here.
// The runtime's programs run as root, so the source must be trusted.
func (s *SnapshotStore) AddRuntime(id string, open func() (io.Reader, error)) error {
	dir := filepath.Join(s.runtime.runtimesDir, filepath.Base(id))
	err := makeRuntimeDir(dir, func(partial string) error {
		packed, err := open()
		if err != nil {
			return err
		}
		return safetar.Unpack(packed, partial)
	})
	if err != nil {
		return err
	}
	s.runtime.launcherAt(dir)
	return nil
}
