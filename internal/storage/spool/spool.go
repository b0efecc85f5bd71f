// Package spool gathers output that must be whole before it is sent. All but the beginning goes to a
// nameless file, so that it takes none of the server's memory, and need not be cut for lack of that.
package spool

import (
	"bytes"
	"io"
	"os"
	"sync"

	"ramet/internal/project/fairshare"
	"ramet/internal/sys/hostfile"
)

// mostInMemory is where a text goes on in a file.
const maxHeadBytes = 1 << 20

// Dir is the directory in which the nameless files are made. It counts their bytes by project.
type Dir struct {
	path string
	disk *fairshare.Disk

	mu   sync.Mutex
	held fairshare.Holders
}

// NewDir counts its files towards their projects' shares of the disk.
func NewDir(path string, disk *fairshare.Disk) *Dir {
	d := &Dir{path: path, disk: disk, held: make(fairshare.Holders)}
	disk.Count(d.diskHeldBy)
	return d
}

func (d *Dir) diskHeldBy(project string) (int64, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.held[project], nil
}

func (d *Dir) count(project string, bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.held[project] += bytes
	if d.held[project] == 0 {
		delete(d.held, project)
	}
}

// Text is bytes in three parts: the head in memory, a file, and in memory again what the disk had no room for.
type Text struct {
	dir     *Dir
	project string
	memory  *fairshare.Hold

	head, tail []byte
	file       *os.File
	inFile     int64
}

// NewText returns an empty Text, which must be closed.
func (d *Dir) NewText(project string, memory fairshare.Account) *Text {
	return &Text{dir: d, project: project, memory: memory.Hold()}
}

// Len returns the length of the text in bytes.
func (t *Text) Len() int { return len(t.head) + int(t.inFile) + len(t.tail) }

// Append adds all of data, or returns false if neither the disk nor the memory has room for it.
func (t *Text) Append(data []byte) bool {
	return t.appendToHead(data) || t.appendToFile(data) || t.appendToTail(data)
}

func (t *Text) appendToHead(data []byte) bool {
	if t.Len() > len(t.head) || len(t.head)+len(data) > maxHeadBytes {
		return false
	}
	if !t.memory.Take(int64(len(data))) {
		return false
	}
	t.head = append(t.head, data...)
	return true
}

func (t *Text) appendToTail(data []byte) bool {
	if !t.memory.Take(int64(len(data))) {
		return false
	}
	t.tail = append(t.tail, data...)
	return true
}

func (t *Text) appendToFile(data []byte) bool {
	if len(t.tail) > 0 || int64(len(data)) > t.dir.disk.Use(t.project).Room() {
		return false
	}
	if t.file == nil {
		file, err := hostfile.Nameless(t.dir.path)
		if err != nil {
			return false
		}
		t.file = file
	}
	if _, err := t.file.WriteAt(data, t.inFile); err != nil {
		return false
	}
	t.inFile += int64(len(data))
	t.dir.count(t.project, int64(len(data)))
	return true
}

// Reader reads the text from its beginning.
func (t *Text) Reader() io.Reader {
	return io.MultiReader(bytes.NewReader(t.head), io.NewSectionReader(t.file, 0, t.inFile), bytes.NewReader(t.tail))
}

// Close frees the text's memory and its file.
func (t *Text) Close() {
	t.memory.Release()
	if t.file != nil {
		_ = t.file.Close() // Nothing of it is to last.
		t.dir.count(t.project, -t.inFile)
	}
	*t = Text{dir: t.dir, project: t.project, memory: t.memory}
}
