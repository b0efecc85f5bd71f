package snapshot

import (
	"path/filepath"
	"sync"
)

// knownFiles are those that this process has read in full. While any snapshot has
// such a file, another can share it or load it without reading it again.
type knownFiles struct {
	mu         sync.Mutex
	byIdentity map[identity]*knownFile
	// byDir has the names in each snapshot's directory.
	byDir map[string]map[string]*knownFile
}

type knownFile struct {
	// copy identifies the file in the Directory. original is the same, or that of a file in memory.
	copy, original identity
	sum            checksum
	paths          map[string]bool
}

// stored is one name of a known file.
type knownName struct {
	path string
	// copy identifies the file at path.
	copy identity
	sum  checksum
}

func newKnownFiles() *knownFiles {
	return &knownFiles{byIdentity: make(map[identity]*knownFile), byDir: make(map[string]map[string]*knownFile)}
}

func (k *knownFiles) lookUp(id identity) (knownName, bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if file := k.byIdentity[id]; file != nil {
		for path := range file.paths {
			return knownName{path: path, copy: file.copy, sum: file.sum}, true
		}
	}
	return knownName{}, false
}

// remember notes a name of a file, which is or was copied from original.
func (k *knownFiles) remember(name knownName, original identity) {
	k.mu.Lock()
	defer k.mu.Unlock()
	dir := filepath.Dir(name.path)
	k.forgetPath(k.byDir[dir][name.path], name.path)
	file := k.byIdentity[name.copy]
	if file == nil {
		file = &knownFile{copy: name.copy, original: original, paths: make(map[string]bool)}
	}
	if original != name.copy {
		file.original = original
	}
	file.sum = name.sum
	file.paths[name.path] = true
	k.byIdentity[name.copy] = file
	k.byIdentity[original] = file
	if k.byDir[dir] == nil {
		k.byDir[dir] = make(map[string]*knownFile)
	}
	k.byDir[dir][name.path] = file
}

// forget notes that a snapshot's files are going.
func (k *knownFiles) forget(dir string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for path, file := range k.byDir[dir] {
		k.forgetPath(file, path)
	}
	delete(k.byDir, dir)
}

func (k *knownFiles) forgetPath(file *knownFile, path string) {
	if file == nil {
		return
	}
	delete(file.paths, path)
	if len(file.paths) > 0 {
		return
	}
	for _, id := range []identity{file.copy, file.original} {
		if k.byIdentity[id] == file {
			delete(k.byIdentity, id)
		}
	}
}
