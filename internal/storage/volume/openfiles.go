package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// openFiles knows which machines have which files open, and keeps a file for them when it loses its last name.
// It does so with a hard link for each machine, which unlike a descriptor outlasts the server.
//
// Its lock comes after folder.mu.
type openFiles struct {
	// dir has the links, each named VOLUME.INODE.BIRTH.MACHINE.
	dir string

	mu sync.Mutex
	// byFile says for each machine that has a file open whether it has a link.
	byFile    map[volumeFile]map[string]bool
	byMachine map[string]map[volumeFile]bool
}

type volumeFile struct {
	volume string
	id     fileID
}

// maxOpen bounds the open files that are tracked for one machine. Its further files go stale when they are removed.
const maxOpen = 8192

// loadOpenFiles finds the links that an earlier server has made.
func loadOpenFiles(dir string) (*openFiles, error) {
	o := &openFiles{dir: dir, byFile: make(map[volumeFile]map[string]bool), byMachine: make(map[string]map[volumeFile]bool)}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		var file volumeFile
		var machine string
		_, err := fmt.Sscan(strings.ReplaceAll(entry.Name(), ".", " "), &file.volume, &file.id.Inode, &file.id.Born, &machine)
		if err == nil {
			o.add(machine, file)
			o.byFile[file][machine] = true
		}
	}
	return o, nil
}

func (o *openFiles) pathOf(machine string, file volumeFile) string {
	return filepath.Join(o.dir, fmt.Sprintf("%s.%d.%d.%s", file.volume, file.id.Inode, file.id.Born, machine))
}

// add notes that a machine has a file open.
func (o *openFiles) add(machine string, file volumeFile) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byMachine[machine][file] || len(o.byMachine[machine]) >= maxOpen {
		return
	}
	if o.byMachine[machine] == nil {
		o.byMachine[machine] = make(map[volumeFile]bool)
	}
	if o.byFile[file] == nil {
		o.byFile[file] = make(map[string]bool)
	}
	o.byMachine[machine][file] = true
	o.byFile[file][machine] = false
}

// drop forgets that a machine has a file open. It returns the machine's link if it has one, which the caller removes.
func (o *openFiles) drop(machine string, file volumeFile) (link string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byFile[file][machine] {
		link = o.pathOf(machine, file)
	}
	delete(o.byFile[file], machine)
	if len(o.byFile[file]) == 0 {
		delete(o.byFile, file)
	}
	delete(o.byMachine[machine], file)
	if len(o.byMachine[machine]) == 0 {
		delete(o.byMachine, machine)
	}
	return link
}

// keep links a name in a directory for each machine that has its file open.
// Where that fails, as on a full disk, the file lasts only as long as the server has a descriptor of it.
func (o *openFiles) keep(file volumeFile, dir int, base string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for machine, isLinked := range o.byFile[file] {
		if isLinked {
			continue
		}
		_ = os.Mkdir(o.dir, 0o700) // It is mostly there.
		err := unix.Linkat(dir, base, unix.AT_FDCWD, o.pathOf(machine, file), 0)
		o.byFile[file][machine] = err == nil
	}
}

// linkOf returns nothing unless the file is kept for the machine.
func (o *openFiles) linkOf(machine string, file volumeFile) string {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.byFile[file][machine] {
		return ""
	}
	return o.pathOf(machine, file)
}

// links counts the links that keep a file for machines.
func (o *openFiles) links(file volumeFile) (count uint32) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, isLinked := range o.byFile[file] {
		if isLinked {
			count++
		}
	}
	return count
}

// keptIn returns one link of each of a volume's files that has any.
func (o *openFiles) keptIn(volume string) (links []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for file, machines := range o.byFile {
		for machine, isLinked := range machines {
			if file.volume == volume && isLinked {
				links = append(links, o.pathOf(machine, file))
				break
			}
		}
	}
	return links
}

func (o *openFiles) machines() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Collect(maps.Keys(o.byMachine))
}

func (o *openFiles) filesOf(machine string) []volumeFile {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Collect(maps.Keys(o.byMachine[machine]))
}

// dropVolume frees all that is kept of a volume that has gone.
func (o *openFiles) dropVolume(volume string) {
	for _, machine := range o.machines() {
		for _, file := range o.filesOf(machine) {
			if file.volume == volume {
				_ = os.Remove(o.drop(machine, file)) // It may have no link.
			}
		}
	}
}
