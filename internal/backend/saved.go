package backend

import (
	"bufio"
	"io"
	"os"
	"slices"

	"ramet/internal/backend/protocol"
	"ramet/internal/sandbox"
	"ramet/internal/storage/diskmeta"
	"ramet/internal/storage/snapshot"
)

// savedMachine is the open, immutable files that a machine starts from. It implements sandbox.Snapshot.
type savedMachine struct {
	resources sandbox.Resources
	// launcher belongs to the runtime that can load state.
	launcher *launcherClient
	// releaseLauncher is nil unless useLauncher has set launcher.
	releaseLauncher func()
	image           *os.File
	agent           *os.File
	// state is nil if no memory was saved. The current runtime then boots the machine.
	state *os.File
	// manifest is nil if the disk is empty.
	manifest *os.File
	// layout describes layers, in the same order.
	layout []protocol.Layer
	layers []*os.File
	// extra are the files that were opened to read the snapshot, such as the parts of its image.
	extra fileSet
	// isHelper marks a microVM without an agent. See helper.go.
	isHelper bool
}

// savedImages is how many files come before the layers in the reply to a Save: the root image and the agent's.
const savedImages = 2

// scope says how much of a saved machine to take.
type scope int

const (
	filesAndMemory scope = iota
	filesOnly
)

func scopeOf(onlyFiles bool) scope {
	if onlyFiles {
		return filesOnly
	}
	return filesAndMemory
}

func (s scope) includes(layer protocol.Layer) bool { return layer.Disk || s == filesAndMemory }

func (s *savedMachine) Resources() sandbox.Resources { return s.resources }

func (s *savedMachine) HasMemory() bool { return s.state != nil }

func (s *savedMachine) isMicroVM() bool { return s.resources.Isolation == sandbox.MicroVM }

func (s *savedMachine) DiskStamp() uint64 {
	if s.manifest == nil {
		return 0
	}
	manifest, err := diskmeta.ReadManifest(s.manifest, len(s.diskLayers()))
	if err != nil {
		return 0 // A manifest of format 1 has no stamp.
	}
	return manifest.Root.Stamp
}

func (s *savedMachine) Clone(onlyFiles bool) (sandbox.Snapshot, error) {
	clone, err := s.clone(scopeOf(onlyFiles))
	if err != nil {
		return nil, err
	}
	return clone, nil
}

func (s *savedMachine) clone(scope scope) (*savedMachine, error) {
	var files fileSet
	reopenIfSet := func(file *os.File) *os.File {
		if file == nil {
			return nil
		}
		return files.addReadOnly(file)
	}
	clone := &savedMachine{
		resources: s.resources,
		image:     reopenIfSet(s.image),
		agent:     reopenIfSet(s.agent),
		manifest:  reopenIfSet(s.manifest),
	}
	clone.useLauncher(s.launcher)
	pinImage(clone.image)
	if scope == filesAndMemory {
		clone.state = reopenIfSet(s.state)
	}
	for i, layer := range s.layout {
		if scope.includes(layer) {
			clone.addLayer(layer, reopenIfSet(s.layers[i]))
		}
	}
	if files.err != nil {
		clone.close()
		return nil, files.err
	}
	return clone, nil
}

func (s *savedMachine) Close() error {
	s.close()
	return nil
}

func (s *savedMachine) close() {
	if s.releaseLauncher != nil {
		s.releaseLauncher()
	}
	s.extra.close()
	for _, file := range append(s.imagesAndLayers(), s.state, s.manifest) {
		_ = file.Close() // The file may be nil, and was only read.
	}
}

func (s *savedMachine) addLayer(layer protocol.Layer, file *os.File) {
	s.layout = append(s.layout, layer)
	s.layers = append(s.layers, file)
}

// imagesAndLayers returns the files that a machine keeps open, in the order of rolesOf.
func (s *savedMachine) imagesAndLayers() []*os.File {
	return slices.Concat([]*os.File{s.image, s.agent}, s.layers)
}

// layerIndexes returns the places in layers of the memory's and of the disk's. A state numbers the former, and a manifest the latter.
func (s *savedMachine) layerIndexes() (memory, disk []int) {
	for i, layer := range s.layout {
		if layer.Disk {
			disk = append(disk, i)
		} else {
			memory = append(memory, i)
		}
	}
	return memory, disk
}

// diskLayers returns the layers that hold files, as a manifest numbers them.
func (s *savedMachine) diskLayers() []*os.File {
	var files []*os.File
	for i, layer := range s.layout {
		if layer.Disk {
			files = append(files, s.layers[i])
		}
	}
	return files
}

func (s *savedMachine) diskBytes() uint64 { return uint64(s.resources.DiskMiB) << 20 }

// openDisk reads a manifest of format 2.
func (s *savedMachine) openDisk() (*diskmeta.Disk, error) {
	disk, err := diskmeta.OpenDisk(s.manifest, readersOf(s.diskLayers()))
	if err != nil {
		return nil, snapshot.DamagedDisk(err)
	}
	return disk, nil
}

func readersOf(files []*os.File) []io.ReaderAt {
	var readers []io.ReaderAt
	for _, file := range files {
		readers = append(readers, file)
	}
	return readers
}

// readFromStart leaves the file's own offset alone, which a machine may share.
func readFromStart(file *os.File) *bufio.Reader {
	return bufio.NewReaderSize(io.NewSectionReader(file, 0, 1<<62), 64<<10)
}
