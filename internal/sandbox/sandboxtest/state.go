package sandboxtest

import (
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"ramet/internal/guest"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

const (
	// homeDir is where commands run, and where relative paths begin.
	homeDir = "/home/user"
	// memoryDir holds the files that lie in memory, and that a boot on the files alone therefore loses.
	memoryDir = "/dev/shm"
)

// imageDirs is all that the fake image holds, each directory before what is in it.
var imageDirs = []string{"/dev", memoryDir, "/home", homeDir, "/tmp"}

// serials tells versions of files, and saves, apart. It is shared by all fake hosts, since snapshots travel.
var serials atomic.Uint64

// state is all that a save captures. Its fields are exported so that an export can encode them.
type state struct {
	Files     map[string]file
	Processes []process
	Identity  guest.Identity
	Setup     guest.Setup
	// DiskStamp changes at each save that follows a write to the disk.
	DiskStamp   uint64
	DiskWritten bool
}

// file is one version of a file or a directory. A write replaces it, so copies of a state can share it.
type file struct {
	Version uint64
	Mode    fs.FileMode
	// Data is the beginning of the content. The rest up to Size is zeros, which cost a test no memory.
	Data       []byte
	Size       int64
	ModifiedAt time.Time
}

func bootedState() *state {
	s := &state{Files: make(map[string]file), DiskStamp: serials.Add(1)}
	for _, dir := range imageDirs {
		s.Files[dir] = file{Mode: fs.ModeDir | 0o755}
	}
	return s
}

func (s *state) clone() *state {
	clone := *s
	clone.Files = maps.Clone(s.Files)
	clone.Processes = slices.Clone(s.Processes)
	return &clone
}

// diskOnly returns the state of a fresh boot on the same disk.
func (s *state) diskOnly() *state {
	files := maps.Clone(s.Files)
	maps.DeleteFunc(files, func(name string, _ file) bool { return isInMemory(name) })
	return &state{Files: files, DiskStamp: s.DiskStamp}
}

func isInMemory(name string) bool { return strings.HasPrefix(name, memoryDir+"/") }

func (s *state) diskUsage() sandbox.Usage {
	return s.usage(func(name string) bool { return !isInMemory(name) })
}

func (s *state) memoryUsage() sandbox.Usage { return s.usage(isInMemory) }

// usage gives a version the same key in every state that shares it, as the real layers have.
func (s *state) usage(counts func(name string) bool) sandbox.Usage {
	usage := make(sandbox.Usage)
	for name, f := range s.Files {
		if f.Size > 0 && counts(name) {
			usage[fmt.Sprint("file ", f.Version)] = f.Size
		}
	}
	return usage
}

func total(usage sandbox.Usage) int64 {
	var sum int64
	for _, bytes := range usage {
		sum += bytes
	}
	return sum
}

func absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(homeDir, name)
}

func (s *state) lookup(name string) (file, error) {
	f, found := s.Files[absolute(name)]
	if !found {
		return file{}, errdefs.New(errdefs.NotFound, "%s: no such file or directory", absolute(name))
	}
	return f, nil
}

// put replaces a file, and makes the directories above it.
func (s *state) put(name string, f file) {
	name = absolute(name)
	parent := path.Dir(name)
	if _, found := s.Files[parent]; !found && parent != "/" {
		s.put(parent, file{Mode: fs.ModeDir | 0o755})
	}
	f.Version = serials.Add(1)
	f.ModifiedAt = time.Now()
	s.Files[name] = f
	s.noteChange(name)
}

// appendZeros keeps the file's version, as a real layer keeps its key while it grows.
func (s *state) appendZeros(name string, count int64) error {
	f, err := s.lookup(name)
	if err != nil {
		return err
	}
	f.Size += count
	s.Files[absolute(name)] = f
	s.noteChange(absolute(name))
	return nil
}

// remove takes what is below a directory too.
func (s *state) remove(name string) {
	name = absolute(name)
	maps.DeleteFunc(s.Files, func(other string, _ file) bool { return strings.HasPrefix(other+"/", name+"/") })
	s.noteChange(name)
}

func (s *state) noteChange(name string) {
	if !isInMemory(name) {
		s.DiskWritten = true
	}
}

func regularFile(data []byte) file {
	return file{Mode: 0o644, Data: data, Size: int64(len(data))}
}

func (f file) content() []byte {
	content := make([]byte, f.Size)
	copy(content, f.Data)
	return content
}

func (f file) describe(name string) guest.FileInfo {
	info := guest.FileInfo{Path: absolute(name), Type: guest.Regular, Size: f.Size, Mode: uint32(f.Mode.Perm()), ModifiedAt: f.ModifiedAt}
	if f.Mode.IsDir() {
		info.Type = guest.Directory
	}
	return info
}
