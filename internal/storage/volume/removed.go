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

	"ramet/internal/storage/volume/calls"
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

// maxOpen bounds one machine's. Its further files go stale when they are removed.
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

// drop forgets that, and returns the machine's link if it has one, which the caller removes.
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
		o.byFile[file][machine] = unix.Linkat(dir, base, unix.AT_FDCWD, o.pathOf(machine, file), 0) == nil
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

// links counts those of a file that are no names on its volume.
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

func (f *folder) fileOf(id fileID) volumeFile { return volumeFile{f.ID, id} }

// keepIfOpenLocked comes before a name is removed or replaced. If that then fails, the links do no harm.
func (f *folder) keepIfOpenLocked(dir int, base string, a calls.Attributes) {
	if kindOf(a) == unix.S_IFREG && a.Links == 1 {
		f.opened.keep(f.fileOf(a.FileID), dir, base)
	}
}

// isHeldLocked reports whether a file would outlast its last name.
func (f *folder) isHeldLocked(id fileID) bool {
	return f.pins[id] != nil || f.opened.links(f.fileOf(id)) > 0
}

// removedBytes is the room of the files that are kept with no name.
func (f *folder) removedBytes() (total int64) {
	for _, link := range f.opened.keptIn(f.ID) {
		if a, err := f.attributesOfLink(link); err == nil && a.Links == 0 {
			total += dataOf(a)
		}
	}
	return total
}

func (f *folder) attributesOfLink(link string) (calls.Attributes, error) {
	file, err := os.OpenFile(link, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return calls.Attributes{}, err
	}
	defer file.Close()
	return f.attributesOf(file)
}

// openFor opens the file that a machine's call names, by its link if that is kept for it.
func (f *folder) openFor(machine string, request *calls.Request) (*os.File, calls.Attributes, error) {
	link := f.opened.linkOf(machine, f.fileOf(request.File))
	if link == "" {
		return f.openAny(request.Path, request.File)
	}
	file, err := os.OpenFile(link, os.O_RDWR|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, calls.Attributes{}, unix.ESTALE
	}
	a, err := f.attributesOf(file)
	if err != nil {
		return nil, a, errors.Join(err, file.Close())
	}
	return file, a, nil
}

// release follows a machine's last close of a file.
func (f *folder) release(machine string, id fileID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	link := f.opened.linkOf(machine, f.fileOf(id))
	if link == "" {
		f.opened.drop(machine, f.fileOf(id))
		return
	}
	a, err := f.attributesOfLink(link)
	f.opened.drop(machine, f.fileOf(id))
	_ = os.Remove(link) // The next start finds one that stays.
	if err == nil {
		f.closedLocked(a)
	}
}

// closedLocked gives back the room of a file that has no name, once nothing holds it.
func (f *folder) closedLocked(a calls.Attributes) {
	if a.Links > 0 || f.isHeldLocked(a.FileID) || f.used < 0 {
		return
	}
	f.used -= dataOf(a)
	f.lastUsed.Store(f.used)
}

// releaseAll closes those of a machine's files that match.
func (s *Service) releaseAll(machine string, matches func(fileID) bool) {
	for _, file := range s.opened.filesOf(machine) {
		if !matches(file.id) {
			continue
		}
		s.mu.Lock()
		f := s.folders[file.volume]
		s.mu.Unlock()
		if f == nil {
			s.opened.dropVolume(file.volume)
		} else {
			f.release(machine, file.id)
		}
	}
}

func anyFile(fileID) bool { return true }

// ReleaseAbandoned frees the removed files of the machines that have ended while no server ran.
func (s *Service) ReleaseAbandoned(isRunning func(machineID string) bool) {
	for _, machine := range s.opened.machines() {
		if !isRunning(machine) {
			s.releaseAll(machine, anyFile)
		}
	}
}
