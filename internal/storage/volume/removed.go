package volume

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
)

func (f *folder) fileOf(id fileID) volumeFile { return volumeFile{volume: f.ID, id: id} }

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
			total += dataBytes(a)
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
	f.shared.markFile(id) // The file still has its name if the removal or the replacement has failed.
	defer f.shared.publish()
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
	f.used -= dataBytes(a)
	f.lastUsed.Store(f.used)
}

// releaseAll closes those of a machine's files that match.
func (s *Service) releaseAll(machine string, matches func(fileID) bool) {
	for _, file := range s.opened.filesOf(machine) {
		if !matches(file.id) {
			continue
		}
		f := s.folderByID(file.volume)
		if f == nil {
			s.opened.dropVolume(file.volume)
		} else {
			f.release(machine, file.id)
		}
	}
}

func anyFile(fileID) bool { return true }

// ReleaseAbandoned frees the removed files and the leases of the machines that have ended while no server ran.
func (s *Service) ReleaseAbandoned(isRunning func(machineID string) bool) {
	for _, machine := range s.opened.machines() {
		if !isRunning(machine) {
			s.releaseAll(machine, anyFile)
		}
	}
	for _, machine := range s.leases.machines() {
		if !isRunning(machine) {
			s.leases.dropMachine(machine, nil)
		}
	}
}
