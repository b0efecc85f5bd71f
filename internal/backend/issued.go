package backend

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/protocol"
)

// role is what a machine is given a file for. The numbers are stored.
type role uint8

const (
	rootImageRole role = iota
	agentImageRole
	memoryRole
	diskRole
)

func (r role) String() string {
	return [...]string{"image", "agent", "layer of memory", "layer of the disk"}[r]
}

// rolesOf returns the roles of the files that a save hands back: the two images, and then the layers.
func rolesOf(layout []protocol.Layer) []role {
	roles := []role{rootImageRole, agentImageRole}
	for _, layer := range layout {
		if layer.Disk {
			roles = append(roles, diskRole)
		} else {
			roles = append(roles, memoryRole)
		}
	}
	return roles
}

// issuedFile identifies a file. Its layout is stored. It has the owner because a vmm can make memfds of its own, whose inode numbers may wrap around.
type issuedFile struct {
	Device, Inode uint64
	Owner         uint32
	Role          role
}

func (f issuedFile) is(stat *unix.Stat_t) bool { return f.Device == stat.Dev && f.Inode == stat.Ino }

func identifyAll(files []*os.File, roles []role) ([]issuedFile, error) {
	all := make([]issuedFile, len(files))
	for i, file := range files {
		var stat unix.Stat_t
		if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
			return nil, os.NewSyscallError("fstat", err)
		}
		all[i] = issuedFile{Device: stat.Dev, Inode: stat.Ino, Owner: stat.Uid, Role: roles[i]}
	}
	return all, nil
}

// issuedFiles lists what the server has given to one machine. A save may hand back nothing else, since
// the server opens those files anew with its own rights, and shares them with other sandboxes.
//
// The list is kept in an attribute of the machine's cgroup. So it lasts exactly as long as the machine,
// whatever becomes of the server and the launcher, and needs no room on the disk.
type issuedFiles struct {
	// dir is the cgroup's. It is empty on a server that runs without cgroups.
	dir   string
	files []issuedFile
	// incomplete is set while the machine may have files from a server that left no list.
	incomplete bool
}

const (
	issuedAttribute = "user.ramet.issued"
	issuedVersion   = 1
	// maxIssued is reached only after dozens of saves have failed in a row.
	maxIssued         = 160
	maxAttributeBytes = 64 << 10
)

type issuedHeader struct {
	Version    uint8
	Incomplete bool
}

func newIssuedFiles(cgroupDirs []string) issuedFiles {
	if len(cgroupDirs) == 0 {
		return issuedFiles{}
	}
	return issuedFiles{dir: cgroupDirs[0]}
}

// load reads what an earlier server has stored.
func (l *issuedFiles) load() {
	l.files = nil
	l.incomplete = true
	encoded := make([]byte, maxAttributeBytes)
	size, err := unix.Getxattr(l.dir, issuedAttribute, encoded)
	if err != nil {
		return
	}
	var header issuedHeader
	headerSize, err := binary.Decode(encoded[:size], binary.LittleEndian, &header)
	if err != nil || header.Version != issuedVersion {
		return
	}
	l.files = make([]issuedFile, (size-headerSize)/binary.Size(issuedFile{}))
	l.incomplete = header.Incomplete
	_, _ = binary.Decode(encoded[headerSize:size], binary.LittleEndian, l.files) // They were counted to fit.
}

func (l *issuedFiles) store() error {
	if l.dir == "" {
		return nil
	}
	encoded, _ := binary.Append(nil, binary.LittleEndian, issuedHeader{Version: issuedVersion, Incomplete: l.incomplete}) // Numbers always encode.
	encoded, _ = binary.Append(encoded, binary.LittleEndian, l.files)
	err := unix.Setxattr(l.dir, issuedAttribute, encoded, 0)
	if err == nil {
		return nil
	}
	// Where a host allows no attributes, the next server finds no list. An outdated one would have it refuse good saves.
	if _, missing := unix.Getxattr(l.dir, issuedAttribute, nil); missing != nil {
		return nil //nolint:nilerr // This server has the list in memory.
	}
	return fmt.Errorf("list a machine's files in its cgroup: %w", err)
}

// add lists some files, and must come before they are sent.
func (l *issuedFiles) add(files []*os.File, roles []role) error {
	added, err := identifyAll(files, roles)
	if err != nil {
		return err
	}
	// A closed file's inode is soon used again.
	l.files = slices.DeleteFunc(l.files, func(file issuedFile) bool { return slices.Contains(added, file) })
	l.files = append(l.files, added...)
	return l.store()
}

// dropClosed bounds the list. After a save that has failed, nobody knows which live files the machine has gone on with.
func (l *issuedFiles) dropClosed(openPaths func() []string) {
	if len(l.files) < maxIssued {
		return
	}
	var open []*unix.Stat_t
	for _, path := range openPaths() {
		stat := new(unix.Stat_t)
		if unix.Stat(path, stat) == nil {
			open = append(open, stat)
		}
	}
	if len(open) == 0 {
		return // The machine has ended.
	}
	// The newest files may still wait in the control socket, where /proc does not show them.
	const inFlight = 64
	older := l.files[:len(l.files)-inFlight]
	newer := l.files[len(l.files)-inFlight:]
	older = slices.DeleteFunc(older, func(file issuedFile) bool { return !slices.ContainsFunc(open, file.is) })
	l.files = slices.Concat(older, newer)
}

// check refuses the answer to a save unless all its files were issued for their roles. ownDirs are those in which servers keep such files.
func (l *issuedFiles) check(returned []issuedFile, ownDirs []string) error {
	for _, file := range returned {
		if slices.Contains(l.files, file) {
			continue
		}
		if l.incomplete && isFromAServer(file, ownDirs) {
			continue
		}
		return fmt.Errorf("the sandbox's kernel has handed back a file that it was not given as its %v; delete the sandbox", file.Role)
	}
	return nil
}

// isFromAServer stands in for the list. No machine can make a file on the disk, and a memfd that a vmm makes has its own user.
// A sentry's filter lets it make only memfds that cannot be sealed, and makeImmutable refuses those.
func isFromAServer(file issuedFile, ownDirs []string) bool {
	if file.Device == memoryDevice() {
		return file.Role == memoryRole && int(file.Owner) == os.Geteuid()
	}
	return slices.ContainsFunc(ownDirs, func(dir string) bool {
		var stat unix.Stat_t
		return unix.Stat(dir, &stat) == nil && stat.Dev == file.Device
	})
}

// settle follows a save that was accepted. The machine then has only what it has handed back, and the live files that were added last.
func (l *issuedFiles) settle(returned []issuedFile) error {
	const liveFiles = 2
	l.files = slices.Concat(returned, l.files[len(l.files)-liveFiles:])
	l.incomplete = false
	return l.store()
}

// addLive lists the files that fileSet.addLive has put first in a request.
func (l *issuedFiles) addLive(request []*os.File) error {
	return l.add([]*os.File{request[protocol.FileMemory], request[protocol.FileDisk]}, []role{memoryRole, diskRole})
}
